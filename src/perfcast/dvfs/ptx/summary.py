"""What the functions of a PTX file hold."""

from collections import Counter
from collections.abc import Mapping, Sequence
from operator import itemgetter
from typing import Literal

from msgspec import Struct

from perfcast.core.collection import collector_paused
from perfcast.core.files import StrPath
from perfcast.dvfs.ptx.dataflow import Dependencies, trace_registers
from perfcast.dvfs.ptx.kernel_files import write_kernel_files
from perfcast.dvfs.ptx.loops import Loop, weigh
from perfcast.dvfs.ptx.module import Function, Module
from perfcast.dvfs.ptx.opcodes import UNKNOWN, instruction_class
from perfcast.dvfs.ptx.source import load_module


class FunctionSummary(Struct, frozen=True):
    """Counts are static. `executed` ones are for one thread, weighted by loops, without the callees."""

    name: str
    kind: Literal["kernel", "device"]
    line: int
    parameters: int
    instructions: int
    guarded: int
    opcodes: Mapping[str, int]
    mix: Mapping[str, int]
    executed_instructions: int
    executed_opcodes: Mapping[str, int]
    executed_mix: Mapping[str, int]
    loops: tuple[Loop, ...]
    dependencies: Dependencies
    calls: tuple[str, ...]


class PtxSummary(Struct, frozen=True):
    source: str
    version: str | None
    target: str | None
    instructions: int
    functions: tuple[FunctionSummary, ...]
    unknown_opcodes: Mapping[str, int]
    notices: tuple[str, ...]


def parse_ptx(
    path: StrPath,
    *,
    nvcc_flags: Sequence[str] = (),
    kernel_files: StrPath | None = None,
    overwrite: bool = False,
) -> PtxSummary:
    """Return the kernels and device functions of a `.ptx` or `.cu` file.

    gpuPTXModel's three kinds of file are written to the folder `kernel_files`, if one is given.
    """
    module = load_module(path, nvcc_flags)
    if kernel_files is not None:
        write_kernel_files(module, kernel_files, overwrite=overwrite)
    return summarise(module)


def summarise(module: Module) -> PtxSummary:
    """Return the counts of every function in `module`."""
    with collector_paused():
        functions = tuple(map(_summarise, module.functions))
    unknown, notices = unknown_opcodes(module)
    if not functions:
        notices += (f"{module.source} defines no function.",)
    total = sum(function.instructions for function in functions)
    return PtxSummary(module.source, module.version, module.target, total, functions, unknown, notices)


def unknown_opcodes(module: Module) -> tuple[dict[str, int], tuple[str, ...]]:
    """Return how often each unknown mnemonic occurs, and the notice that says so."""
    found = [
        one
        for function in module.functions
        for one in function.body
        if instruction_class(one.opcode) == UNKNOWN
    ]
    counts = dict(Counter(one.mnemonic for one in found).most_common())
    if not found:
        return counts, ()
    listed = ", ".join(f"{name[:40]} ({times})" for name, times in list(counts.items())[:10])
    return counts, (f"{module.source}: unknown opcodes, from line {found[0].line} on, were kept: {listed}.",)


def _summarise(function: Function) -> FunctionSummary:
    written, dependencies = trace_registers(function.body)
    weights, loops = weigh(function, written)
    opcodes = [one.opcode for one in function.body]
    static = executed = _totals(Counter(opcodes))
    if any(loop.trips is not None for loop in loops):
        weighted = dict.fromkeys(opcodes, 0)
        for opcode, weight in zip(opcodes, weights, strict=True):
            weighted[opcode] += weight
        executed = _totals(weighted)
    guarded = len([one for one in function.body if one.guard])
    about = function.name, function.kind, function.line, function.parameters
    return FunctionSummary(
        *about,
        len(opcodes),
        guarded,
        *static,
        sum(weights),
        *executed,
        loops,
        dependencies,
        function.callees(),
    )


def _totals(counts: Mapping[str, int]) -> tuple[dict[str, int], dict[str, int]]:
    """Return the counts by mnemonic and by class, the largest first."""
    by_mnemonic: dict[str, int] = {}
    by_class: dict[str, int] = {}
    for opcode, times in counts.items():
        mnemonic, group = opcode.partition(".")[0], instruction_class(opcode)
        by_mnemonic[mnemonic] = by_mnemonic.get(mnemonic, 0) + times
        by_class[group] = by_class.get(group, 0) + times
    return _ranked(by_mnemonic), _ranked(by_class)


def _ranked(totals: Mapping[str, int]) -> dict[str, int]:
    return dict(sorted(totals.items(), key=itemgetter(1), reverse=True))
