"""Events added up by name and by run."""

import numpy as np

from perfcast.latency.traces.events import US_PER_S, Activity, Events, Times
from perfcast.latency.traces.results import Run, TimedKernel


def total_s(events: Events) -> float:
    """Return the sum of the durations."""
    return float(events.duration_us.sum()) / US_PER_S


class Runs:
    """The runs that launched kernels. Each owns the events that start before the next run does."""

    def __init__(self, activity: Activity) -> None:
        starts_us = activity.run_starts_us
        limits_us = np.append(starts_us[1:], np.inf)[: len(starts_us)]
        firsts, lasts = (np.searchsorted(activity.kernels.start_us, at) for at in (starts_us, limits_us))
        used = lasts > firsts
        self.starts_us: Times = starts_us[used]
        self.ends_us: Times = activity.run_ends_us[used]
        self.limits_us: Times = limits_us[used]
        self._kernels = activity.kernels

    def events_of(self, run: int, events: Events) -> Events:
        """Return those of `events` that belong to `run`."""
        return events.between(self.starts_us[run], self.limits_us[run])

    def typical(self) -> int:
        """Return the run of median length, leaving out the first, which warms up, if there are others."""
        warm = np.argsort((self.ends_us - self.starts_us)[1:], kind="stable")
        return int(warm[(len(warm) - 1) // 2]) + 1 if len(warm) else 0

    def listed(self) -> tuple[Run, ...]:
        """Return each run's totals."""
        kernels = (self.events_of(run, self._kernels) for run in range(len(self.starts_us)))
        return tuple(
            Run(start_us / US_PER_S, (end_us - start_us) / US_PER_S, len(own), total_s(own))
            for start_us, end_us, own in zip(self.starts_us.data, self.ends_us.data, kernels, strict=True)
        )

    def by_name(self, events: Events) -> tuple[TimedKernel, ...]:
        """Return the calls of each name added up, slowest first."""
        names: dict[tuple[str, str], int] = {}
        name_of = np.zeros(len(events.labels), np.int32)
        for at in np.unique(events.label_at):
            label = events.labels[at]
            name_of[at] = names.setdefault((label.name, label.op), len(names))

        def times_s(part: Events) -> list[float]:
            sums_us = np.bincount(name_of[part.label_at], part.duration_us, len(names))
            return [float(sum_us) / US_PER_S for sum_us in sums_us]

        counts, all_s = np.bincount(name_of[events.label_at]), times_s(events)
        warm_runs = len(self.starts_us) - 1
        warm_s = times_s(events.between(self.starts_us[1], np.inf)) if warm_runs > 0 else None
        totals = (
            TimedKernel(
                name, op or None, int(counts[at]), all_s[at], warm_s[at] / warm_runs if warm_s else None
            )
            for (name, op), at in names.items()
        )
        return tuple(sorted(totals, key=lambda total: (-total.time_s, total.name)))
