"""The course of a few jobs, thinned for drawing."""

import heapq
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from msgspec import Struct

from perfcast.core.errors import InputError
from perfcast.jobs import job
from perfcast.jobs.job import Floats, Identity, Recording, Series, present_mean
from perfcast.jobs.plausibility import UNITS, plausible
from perfcast.jobs.readers.entry import Entry
from perfcast.jobs.source import Selection

_JOBS, _POINTS = 4, 120
_DRAWN = (job.GPU_PERCENT, job.FLOPS, job.BANDWIDTH, job.LOAD, job.CPU_PERCENT, job.CPU_SHARE)


class Course(Struct, frozen=True):
    """One metric in even steps: its lowest node or GPU, their mean, and the highest. None is a gap."""

    metric: str
    unit: str
    step_s: float | None
    lowest: tuple[float | None, ...]
    mean: tuple[float | None, ...]
    highest: tuple[float | None, ...]


class Timeline(Identity, frozen=True):
    """Up to three metrics of one job."""

    courses: tuple[Course, ...]


class Leaders:
    """Keeps the entries that weigh most, to read them again for their timelines."""

    def __init__(self) -> None:
        self._heap: list[tuple[float, int, Entry]] = []
        self._offered = 0

    def offer(self, entry: Entry, weight: float) -> None:
        self._offered += 1
        push = heapq.heappush if len(self._heap) < _JOBS else heapq.heappushpop
        push(self._heap, (weight, -self._offered, entry))

    def timelines(self, roof_tolerance: float = 0.0) -> tuple[Timeline, ...]:
        """Return those that have series, the heaviest first."""
        found = []
        for *_, entry in sorted(self._heap, reverse=True):
            with suppress(InputError):  # it has changed since it was read
                recording = entry.read(Selection(), _DRAWN)
                if recording and (courses := tuple(_courses(plausible(recording, roof_tolerance)[0]))[:3]):
                    found.append(Timeline(*recording.job.key, courses))
        return tuple(found)


def _courses(recording: Recording) -> Iterator[Course]:
    for metric in _DRAWN:
        series = (metric == job.GPU_PERCENT and recording.gpu_series) or recording.series.get(metric)
        if series and series.values.shape[1] > 1 and np.isfinite(series.values).any():
            every = -(-series.values.shape[1] // _POINTS)
            coarse = Series(np.empty((0, -(-series.values.shape[1] // every))), series.lengths, every)
            values = Series(series.values, series.lengths, 1).resampled(coarse)
            lines = np.fmin.reduce(values), present_mean(values, 0), np.fmax.reduce(values)
            step_s = series.step_s and series.step_s * every
            yield Course(metric, UNITS[metric].strip(), step_s, *map(_rounded, lines))


def _rounded(line: Floats) -> tuple[float | None, ...]:
    return tuple(float(f"{value:.4g}") if np.isfinite(value) else None for value in line)
