"""A graph on a pool of equal accelerators and CPUs, as dnn-partitioning defines it.

Stages follow one another, each on a device of its own. An accelerator also pays, once, for each tensor
that enters or leaves its stage; a CPU pays for none and has no memory limit.
"""

import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from msgspec import Struct

from perfcast.core.errors import InputError
from perfcast.core.units import format_bytes, plural
from perfcast.learn.linear import Floats
from perfcast.split.search.ordering import Predecessors
from perfcast.split.values import Split, Stage, assemble

Assignment: TypeAlias = Sequence[tuple[bool, Sequence[int]]]
"""For each stage, whether it is on an accelerator, and its units."""


class Pool(Struct, frozen=True, eq=False):
    """Units in running order, and the devices that they can use."""

    source: str
    units: Sequence[tuple[str, ...]]
    predecessors: Predecessors
    accelerator_s: Floats
    cpu_s: Floats
    size_bytes: Floats
    unsupported: Floats
    """Above 0 for a unit that only a CPU runs."""
    tensors: Sequence[tuple[tuple[int, ...], float]]
    """The units that make or read each tensor, and the time to move it."""
    accelerators: int
    cpus: int
    memory_bytes: float

    def split(self, assignment: Assignment) -> Split:
        """Return the stages and totals of `assignment`. Transfers are part of a stage's time."""
        stages: list[Stage] = []
        for position, (accelerated, units) in enumerate(assignment):
            held = set(units)
            times_s = (self.accelerator_s if accelerated else self.cpu_s)[list(units)].tolist()
            if accelerated:
                times_s += [
                    time_s for users, time_s in self.tensors if 0 < len(held.intersection(users)) < len(users)
                ]
            number = sum(kind == accelerated for kind, _ in assignment[: position + 1])
            stages.append(
                Stage(
                    f"{'accelerator' if accelerated else 'cpu'} {number}",
                    position,
                    tuple(name for unit in units for name in self.units[unit]),
                    math.fsum(times_s),
                    "given",
                    int(self.size_bytes[list(units)].sum()),
                )
            )
        return assemble(plural(len(stages), "stage"), stages, ())

    def most_on_a_cpu_s(self, load_s: float) -> float:
        """Return the most accelerator time that one CPU can take over within `load_s`: a knapsack's bound."""
        order = np.argsort(self.cpu_s / np.maximum(self.accelerator_s, 1e-30))
        cpu_s, saved_s = (
            np.concatenate([[0], np.cumsum(s[order])]) for s in (self.cpu_s, self.accelerator_s)
        )
        return float(np.interp(load_s, cpu_s, saved_s)) if load_s > 0 else float(saved_s[cpu_s <= 0].max())

    def nothing_fits(self) -> InputError:
        """Return the error that says why, without a CPU, there is no split."""
        if self.unsupported.any():
            what = f"node {self.units[int(self.unsupported.argmax())][0]!r} runs only on a CPU"
            return InputError(f"{self.source}: nothing fits: {what}. Set maxCPUs to 1 or more.")
        unit = int(self.size_bytes.argmax())
        missing, what = self.size_bytes[unit] - self.memory_bytes, "is too large alone"
        if missing <= 0:
            start, totals = 0, np.concatenate([[0], np.cumsum(self.size_bytes)])
            unit = 0
            for _ in range(self.accelerators):
                start, unit = (
                    unit,
                    int(np.searchsorted(totals, totals[unit] + self.memory_bytes, "right")) - 1,
                )
            missing, what = totals[-1] - totals[start] - self.memory_bytes, "is the first without room"
        return InputError(
            f"{self.source}: nothing fits: node {self.units[min(unit, len(self.units) - 1)][0]!r} {what}; "
            f"{format_bytes(missing)} is missing. Raise maxSizePerFPGA, or add a device."
        )
