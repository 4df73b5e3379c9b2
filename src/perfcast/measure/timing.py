"""Repeated timings, and what they say about the machine's noise."""

import time
from collections.abc import Callable
from functools import cache
from statistics import median

from msgspec import Struct

_BUSY_RATIO = 1.10
_NOISY_RATIO = 1.15
_FINEST_TICK_NEEDED_S = 1e-4


class Samples(Struct, frozen=True):
    """The time of each run. `cpu_s` is None unless all work is on one thread with a fine clock."""

    wall_s: tuple[float, ...]
    cpu_s: tuple[float, ...] | None = None

    def __add__(self, other: "Samples") -> "Samples":
        cpu_s = None if self.cpu_s is None or other.cpu_s is None else self.cpu_s + other.cpu_s
        return Samples(self.wall_s + other.wall_s, cpu_s)

    @property
    def best_s(self) -> float:
        """The time of an undisturbed run: the least wall time, or CPU time if every run had to wait."""
        if self.cpu_s is not None and min(self.wall_s) > 1.02 * median(self.cpu_s):
            return min(self.cpu_s)
        return min(self.wall_s)

    @property
    def wall_per_cpu(self) -> float | None:
        """Above 1, the runs waited for a processor."""
        return None if self.cpu_s is None else sum(self.wall_s) / max(sum(self.cpu_s), 1e-9)

    def doubts(self) -> list[str]:
        """Return the reasons, if any, not to trust these timings."""
        found = []
        if (ratio := self.wall_per_cpu) is not None and ratio > _BUSY_RATIO:
            found.append(f"The machine is busy: runs took {ratio:.1f} times their CPU time.")
        elif (spread := median(self.wall_s) / self.best_s) > _NOISY_RATIO:
            found.append(f"The machine is noisy: the median run was {spread - 1:.0%} slower than the best.")
        return [f"{doubt} Close other programs, or measure for longer." for doubt in found]


@cache
def _cpu_clock_is_fine() -> bool:
    """Windows and some sandboxes count CPU time in ticks of 10 ms or more."""
    ticks = []
    for _ in range(3):
        start = time.thread_time()
        while (now := time.thread_time()) == start:
            pass
        ticks.append(now - start)
    return min(ticks) < _FINEST_TICK_NEEDED_S


def time_runs(
    run: Callable[[], object], *, on_this_thread: bool, least: int, most: int, duration_s: float = 0.0
) -> Samples:
    """Return the times of at least `least` runs, going on for `duration_s` but to no more than `most`."""
    wall_s: list[float] = []
    cpu_s: list[float] = []
    deadline = time.perf_counter() + duration_s
    while len(wall_s) < least or (len(wall_s) < most and time.perf_counter() < deadline):
        cpu_start, wall_start = time.thread_time(), time.perf_counter()
        run()
        wall_s.append(time.perf_counter() - wall_start)
        cpu_s.append(time.thread_time() - cpu_start)
    return Samples(tuple(wall_s), tuple(cpu_s) if on_this_thread and _cpu_clock_is_fine() else None)
