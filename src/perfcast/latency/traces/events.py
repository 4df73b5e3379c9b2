"""A trace's timed events, held as columns so that millions of them fit in memory."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

Mask: TypeAlias = NDArray[np.bool_]
Times: TypeAlias = NDArray[np.float64]
Identifier: TypeAlias = int | str | None

US_PER_S = 1e6


class Label(Struct, frozen=True, gc=False):
    """What events that differ only in their times share."""

    process: Identifier
    thread: Identifier
    category: str
    name: str
    op: str


class Events(Struct, frozen=True):
    """Complete events in the order of their starts. Times count from the trace's earliest time stamp."""

    lanes: Mapping[Identifier, str]
    """The name of each process that has one."""
    labels: Sequence[Label]
    label_at: NDArray[np.int32]
    start_us: Times
    duration_us: Times

    @property
    def end_us(self) -> Times:
        return self.start_us + self.duration_us

    def where(self, test: Callable[[Label], object]) -> Mask:
        """Return which events have a label that passes `test`."""
        return np.fromiter(map(bool, map(test, self.labels)), bool, len(self.labels))[self.label_at]

    def part(self, chosen: Mask | slice) -> "Events":
        """Return the `chosen` events."""
        return Events(
            self.lanes, self.labels, self.label_at[chosen], self.start_us[chosen], self.duration_us[chosen]
        )

    def between(self, start_us: float, end_us: float) -> "Events":
        """Return the events that start from `start_us` and before `end_us`."""
        return self.part(slice(*np.searchsorted(self.start_us, [start_us, end_us])))

    def __len__(self) -> int:
        return len(self.label_at)


class Activity(Struct, frozen=True):
    """What a profiler's events mean, whichever profiler wrote them."""

    kernels: Events
    copies: Events
    host_ops: Events
    """With their own times: what nests inside an operator is taken off it."""
    run_starts_us: Times
    run_ends_us: Times
    notices: tuple[str, ...] = ()
