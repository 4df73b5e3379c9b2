"""When a comparison of counters first comes true."""

import operator
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import TypeAlias

Scaling: TypeAlias = tuple[str, int, int]
"""`shl`, `shr` or `mul`; by how much; and the register's bits."""

_TESTS = {"eq": operator.eq, "ne": operator.ne, "lt": operator.lt, "le": operator.le}
_TESTS |= {"gt": operator.gt, "ge": operator.ge}
_UNSIGNED = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}
_COMPARISON = re.compile(r"setp\.(eq|ne|lt|le|gt|ge|lo|ls|hi|hs)\.([sub])(16|32|64)")
_INTEGER = re.compile(
    r"(-?)(?:0[xX]([0-9a-fA-F]{1,16})|0[bB]([01]{1,64})|(0[0-7]{0,22})|([1-9][0-9]{0,19}))U?"
)


@lru_cache(4096)
def integer_literal(text: str) -> int | None:
    """Return the value of a PTX integer: decimal, hexadecimal, binary or octal."""
    if (match := _INTEGER.fullmatch(text)) is None:
        return None
    digits, base = next(pair for pair in zip(match.groups()[1:], (16, 2, 8, 10), strict=True) if pair[0])
    return int(match[1] + digits, base)


def first_pass(
    opcode: str, outcome: bool, left: tuple[int, int], right: tuple[int, int], *, relative: bool
) -> int | None:
    """Return the first pass, from 0, in which the `setp` gives `outcome`; None if it is not plain when.

    Each side is a first value and a step. `relative` values are offsets from one unknown base.
    """
    if (match := _COMPARISON.fullmatch(opcode)) is None:
        return None
    name, span = _UNSIGNED.get(match[1], match[1]), 1 << int(match[3])
    lowest = -span // 2 if match[2] == "s" or relative else 0

    def wrapped(value: int, low: int = lowest) -> int:
        return (value - low) % span + low

    sides = [(wrapped(first), wrapped(step, -span // 2)) for first, step in (left, right)]
    gap, closing = sides[1][0] - sides[0][0], sides[0][1] - sides[1][1]
    if name in ("eq", "ne"):  # equality survives wrapping around
        gap = gap % span if closing > 0 else -(-gap % span)
    crossing = max(gap // closing, 0) if closing else 0
    candidates = {0, 1, crossing, crossing + 1}
    room = [(lowest + (span - 1) * (step > 0) - first) // step for first, step in sides if step]
    if room and name not in ("eq", "ne"):  # the pass that wraps around is the last that is plain
        last = min(room) + (not relative)
        candidates = {passes for passes in (*candidates, last) if passes <= last}
    for passes in sorted(candidates):
        values = [first + passes * step for first, step in sides]
        if _TESTS[name](*map(wrapped, values)) == outcome:
            return passes
    return None


def first_scaled_pass(
    opcode: str, outcome: bool, sides: Sequence[tuple[int | None, int]], first: int, scaling: Scaling
) -> int | None:
    """Return the same for a counter that starts at `first` and is scaled in each pass.

    A side is the counter so many passes ahead, or None for zero, and an offset from that.
    """
    mnemonic, amount, bits = scaling
    if amount < 1 or (mnemonic != "mul" and amount >= bits):
        return None
    factor, value = amount if mnemonic == "mul" else 1 << amount, first
    for passes in range(bits + 1):
        course = (value, value // factor if mnemonic == "shr" else value * factor)
        if not 0 <= value < 1 << bits - 1:  # then the sign would matter
            return None
        left, right = ((offset + (0 if ahead is None else course[ahead]), 0) for ahead, offset in sides)
        if first_pass(opcode, outcome, left, right, relative=False) == 0:
            return passes
        value = course[1]
    return None
