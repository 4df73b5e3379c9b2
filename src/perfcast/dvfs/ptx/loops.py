"""How often each instruction runs in a thread, where the bounds of its loops are constant.

One pass over the body tracks each integer register as an unknown plus an offset. A register that comes
round a loop as itself plus a constant is a counter, and the comparison that leaves the loop gives its trips.
So is one that comes round shifted or multiplied by a constant, as in a reduction.
"""

import heapq
import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from itertools import count
from typing import TypeAlias

from msgspec import Struct

from perfcast.dvfs.ptx.dataflow import Registers
from perfcast.dvfs.ptx.module import Function, Instruction
from perfcast.dvfs.ptx.rotation import upright
from perfcast.dvfs.ptx.trips import Scaling, first_pass, first_scaled_pass, integer_literal

DEEPEST_LOOP = 32
_MOST_RUNS = 10**18
_CONSTANT = 0
_TRACKED = re.compile(r"(mov|add|sub|shl|shr|mul\.lo)\.[sub](16|32|64)|(not|mov)\.pred|setp\.\w+\.\w+")

_Value: TypeAlias = tuple[int, int]
"""An unknown and an offset from it."""


class Loop(Struct, frozen=True):
    """`trips` is None unless the bounds are constant."""

    line: int
    instructions: int
    trips: int | None


class _Test(Struct, frozen=True):
    opcode: str
    left: _Value
    right: _Value
    negated: bool = False


class _Span(Struct):
    start: int
    end: int
    is_plain: bool
    counters: dict[str, tuple[int, _Value]] = {}
    """The unknown that stands for each register at the top of the loop, and its value on entry."""
    exits: list[tuple[int, _Test]] = []
    leaves_at: tuple[int, int] | None = None
    """The pass, from 0, and the instruction."""


def weigh(function: Function, written: Sequence[Registers]) -> tuple[list[int], tuple[Loop, ...]]:
    """Return how often each instruction runs if every branch's code does, and the loops.

    A loop whose trips are unknown counts once.
    """
    function, moved, entries = upright(function)
    spans = _spans(function)
    weights, loops = [1] * len(function.body), []
    if spans:
        _Walk(function, [written[moved.get(at, at)] for at in range(len(written))] if moved else written).run(
            spans
        )
    for span in spans:
        trips = None
        if span.leaves_at is not None:
            passes, last = span.leaves_at
            for at in range(span.start, span.end + (span.end not in entries)):
                weights[at] = min(weights[at] * (passes + (at <= last)), _MOST_RUNS)
            trips = passes + (last >= span.end - 1)
        loops.append(
            Loop(function.body[span.start].line, span.end - span.start + (span.end not in entries), trips)
        )
    for origin, weight in [(origin, weights[at]) for at, origin in moved.items()]:
        weights[origin] = weight
    return weights, tuple(loops)


def _spans(function: Function) -> list[_Span]:
    """Return the stretches that a branch leads back over, outer ones first."""
    ends: dict[int, list[int]] = {}
    for source, target in function.jumps.items():
        if target <= source:
            ends.setdefault(target, []).append(source)
    spans: list[_Span] = []
    around: list[_Span] = []
    for start, sources in sorted(ends.items()):
        around = [span for span in around if span.end >= start]
        tangled = [span for span in around if span.end < max(sources)]
        for span in tangled:  # control comes back into it from outside
            span.is_plain = False
        spans.append(_Span(start, max(sources), len(sources) == 1 and not tangled))
        if len(around) < DEEPEST_LOOP:
            around.append(spans[-1])
        else:
            return [_Span(first, max(last), False) for first, last in sorted(ends.items())]
    return spans


@lru_cache(4096)
def _tracked_mnemonic(opcode: str) -> str | None:
    return opcode.partition(".")[0] if _TRACKED.fullmatch(opcode) else None


class _Walk:
    def __init__(self, function: Function, written: Sequence[Registers]) -> None:
        self._function, self._written = function, written
        writes = Counter(name for names in written for name in names)
        self._rewritten = {name for name, times in writes.items() if times > 1}
        self._unknowns = count(_CONSTANT + 1)
        self._known: dict[str, tuple[_Value | _Test, int]] = {}
        """Each register's value, and the position from which a branch may have gone round its write."""
        self._scaled: dict[int, tuple[_Value, Scaling]] = {}
        """The unknowns that are a value shifted or multiplied by a constant."""
        self._joins = [len(function.body) + 1]
        self._at = 0

    def run(self, spans: Sequence[_Span]) -> None:
        if not any(span.is_plain for span in spans):
            return
        starts = {span.start: span for span in spans}
        inside: list[_Span] = []
        for at, one in enumerate(self._function.body[: max(span.end for span in spans) + 1]):
            self._at = at
            while self._joins[0] <= self._at:
                heapq.heappop(self._joins)
            if self._at in starts:
                inside.append(self._enter(starts[self._at]))
            if at not in self._function.jumps:
                self._execute(one)
                continue
            self._branch(one, self._function.jumps[at], inside)
            for span in [span for span in inside if span.end == self._at]:
                inside.remove(span)
                self._solve(span)

    def _read(self, operand: str) -> _Value | _Test:
        value, until = self._known.get(operand, (None, 0))
        if value is not None and self._at < until:
            return value
        if (literal := integer_literal(operand)) is not None:
            return _CONSTANT, literal
        return self._write(operand, (next(self._unknowns), 0))

    def _number(self, operand: str) -> _Value:
        value = self._read(operand)
        return (next(self._unknowns), 0) if isinstance(value, _Test) else value

    def _write(self, name: str, value: _Value | _Test) -> _Value | _Test:
        self._known[name] = value, self._joins[0]
        return value

    def _enter(self, span: _Span) -> _Span:
        span.is_plain &= self._joins[0] > span.end  # or a branch leads into its middle
        names = {name for names in self._written[span.start : span.end + 1] for name in names}
        for name in names & self._rewritten:
            span.counters[name] = next(self._unknowns), self._number(name)
            self._write(name, (span.counters[name][0], 0))
        return span

    def _branch(self, one: Instruction, target: int, inside: Sequence[_Span]) -> None:
        test = self._read(one.guard.lstrip("!")) if one.guard else None
        # Only a test that every pass reaches says when the loop ends.
        if inside and isinstance(test, _Test) and self._joins[0] > inside[-1].end:
            span, repeats = inside[-1], self._at == inside[-1].end
            if repeats or not span.start <= target <= span.end:
                negated = test.negated ^ one.guard.startswith("!") ^ repeats
                span.exits.append((self._at, _Test(test.opcode, test.left, test.right, negated)))
        if target > self._at:
            heapq.heappush(self._joins, target)

    def _execute(self, one: Instruction) -> None:
        written = self._written[self._at]
        tracked = _tracked_mnemonic(one.opcode)
        value = self._result(one, tracked) if tracked and len(written) == 1 and not one.guard else None
        for name in written:
            if value is None:
                self._known.pop(name, None)
            else:
                self._write(name, value)

    def _result(self, one: Instruction, mnemonic: str) -> _Value | _Test | None:
        sources = [operand.strip() for operand in one.operands.split(",")[1:]]
        if "{" in one.operands or len(sources) != (1 if mnemonic in ("mov", "not") else 2):
            return None
        if mnemonic == "mov":
            return self._read(sources[0])
        if mnemonic == "not":
            test = self._read(sources[0])
            return (
                _Test(test.opcode, test.left, test.right, not test.negated)
                if isinstance(test, _Test)
                else None
            )
        left, right = map(self._number, sources)
        if mnemonic == "setp":
            return _Test(one.opcode, left, right)
        if mnemonic in ("shl", "shr", "mul"):
            if right[0] != _CONSTANT:
                return None
            self._scaled[unknown := next(self._unknowns)] = left, (mnemonic, right[1], int(one.opcode[-2:]))
            return unknown, 0
        if mnemonic == "sub":
            return (left[0], left[1] - right[1]) if right[0] == _CONSTANT else None
        return (left[0] + right[0], left[1] + right[1]) if _CONSTANT in (left[0], right[0]) else None

    def _solve(self, span: _Span) -> None:
        courses: dict[int, tuple[_Value, int]] = {}
        endings: list[tuple[int, int]] = []
        for name, (unknown, entry) in span.counters.items():
            if (now := self._number(name))[0] == unknown:
                courses[unknown] = entry, now[1]
            elif span.is_plain and entry[0] == _CONSTANT and now[1] == 0 and now[0] in self._scaled:
                source, scaling = self._scaled[now[0]]
                if source == (unknown, 0):
                    endings += _scaled_endings(
                        span, {unknown: 0, now[0]: 1, _CONSTANT: None}, entry[1], scaling
                    )
        for at, test in span.exits if span.is_plain else ():
            bases, sides = [], []
            for unknown, offset in (test.left, test.right):
                (base, first), step = courses.get(unknown, ((unknown, 0), 0))
                bases.append(base)
                sides.append((first + offset, step))
            if bases[0] == bases[1]:
                passes = first_pass(test.opcode, not test.negated, *sides, relative=bases[0] != _CONSTANT)
                endings += [] if passes is None else [(passes, at)]
        span.leaves_at = min(endings, default=None)


def _scaled_endings(
    span: _Span, ahead: dict[int, int | None], first: int, scaling: Scaling
) -> list[tuple[int, int]]:
    """Return the pass and the place of each exit that compares only constants and one scaled counter."""
    endings = []
    for at, test in span.exits:
        if test.left[0] in ahead and test.right[0] in ahead:
            sides = [(ahead[unknown], offset) for unknown, offset in (test.left, test.right)]
            passes = first_scaled_pass(test.opcode, not test.negated, sides, first, scaling)
            endings += [] if passes is None else [(passes, at)]
    return endings
