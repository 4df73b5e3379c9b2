"""Which registers an instruction writes and reads, and how far each is from what it waits for."""

import re
from collections.abc import Sequence
from typing import TypeAlias

from msgspec import Struct

from perfcast.dvfs.ptx.module import NAME, Instruction
from perfcast.dvfs.ptx.opcodes import has_result, instruction_class

Registers: TypeAlias = Sequence[str]

_WINDOW = 9
_NAMES = re.compile(rf"(?<![\w.]){NAME}")
_LOADS = frozenset({"global_load", "shared", "local", "const", "param", "texture", "atomic"})


class Dependencies(Struct, frozen=True):
    """How instructions wait for each other, in the order of the text."""

    by_distance: tuple[int, ...]
    """How many read a register that was written 1, 2, ... 9 instructions earlier, and none more recently."""
    on_loads: int
    """How many of those wait for a load."""
    longest_chain: int


def _results_end(opcode: str, operands: str) -> int:
    """Return where the written operands end."""
    if not operands or operands[0] == "[" or not has_result(opcode):
        return 0
    if opcode.startswith("call"):
        return operands.find(")") + 1 if operands[0] == "(" else 0
    end = operands.find("}" if operands[0] == "{" else ",")
    return len(operands) if end < 0 else end


def trace_registers(body: Sequence[Instruction]) -> tuple[list[Registers], Dependencies]:
    """Return what each instruction writes, and the dependencies through registers, addresses and guards."""
    by_distance, on_loads = [0] * _WINDOW, 0
    writers: dict[str, int] = {}
    depths: list[int] = []
    written: list[Registers] = []
    for at, one in enumerate(body):
        end = _results_end(one.opcode, one.operands)
        read = _NAMES.findall(one.operands, end)
        if one.guard:
            read.append(one.guard.lstrip("!"))
        nearest, depth = -1, 0
        for name in read:
            if (producer := writers.get(name, -1)) > nearest:
                nearest = producer
            if producer >= 0 and depths[producer] > depth:
                depth = depths[producer]
        depths.append(depth + 1)
        if nearest >= 0 and at - nearest <= _WINDOW:
            by_distance[at - nearest - 1] += 1
            on_loads += instruction_class(body[nearest].opcode) in _LOADS
        written.append(results := _NAMES.findall(one.operands, 0, end))
        for name in results:
            writers[name] = at
    return written, Dependencies(tuple(by_distance), on_loads, max(depths, default=0))
