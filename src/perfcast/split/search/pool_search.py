"""The best split on a pool: a quick answer along one order, which then prunes the search of every cut."""

import math
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from perfcast.core.errors import InputError
from perfcast.learn.linear import Floats
from perfcast.split.search.lattice import Lattice
from perfcast.split.search.limits import TOLERANCE, Clock, TimeUpError
from perfcast.split.search.ordering import depth_first
from perfcast.split.search.pool import Assignment, Pool
from perfcast.split.values import Objective, Split

_MOST_STATES = 30_000_000
_MOST_COUNTS = 100_000_000


class _Table:
    """The best way to each cut, for each number of accelerators and of CPUs used so far."""

    def __init__(self, pool: Pool, lattice: Lattice) -> None:
        self.pool, self.lattice = pool, lattice
        self.accelerator_s, self.cpu_s = lattice.sums(pool.accelerator_s), lattice.sums(pool.cpu_s)
        self._size_bytes, self._unsupported = lattice.sums(pool.size_bytes), lattice.sums(pool.unsupported)
        self._limited = pool.size_bytes.sum() > pool.memory_bytes or pool.unsupported.any()
        self._move_s = np.array([time_s for _, time_s in pool.tensors])
        users = [len(users) for users, _ in pool.tensors]
        self._users = np.array(users, np.min_scalar_type(max(users, default=0)))
        self._held = np.zeros((len(users), len(lattice)), self._users.dtype)
        """How many of each tensor's users each cut holds."""
        self._crossing_s = np.zeros(len(lattice))
        for held, (units, time_s) in zip(self._held, pool.tensors, strict=True):
            held[:] = lattice.holds[list(units)].sum(axis=0)
            self._crossing_s += time_s * ((held > 0) & (held < len(units)))

    def _accelerated_s(self, starts: NDArray[np.intp], end: int) -> Floats:
        # A tensor that crosses the start is paid for unless it passes by; the loop settles those that
        # cross the end, which are few.
        loads_s: Floats = self.accelerator_s[end] - self.accelerator_s[starts] + self._crossing_s[starts]
        at_end = self._held[:, end]
        for tensor in np.flatnonzero((at_end > 0) & (at_end < self._users)).tolist():
            held = self._held[tensor].take(starts)
            loads_s += self._move_s[tensor] * (
                (held < at_end[tensor]).view(np.int8) - (held > 0).view(np.int8)
            )
        if self._limited:
            too_large = self._size_bytes[end] - self._size_bytes[starts] > self.pool.memory_bytes
            loads_s[too_large | (self._unsupported[starts] != self._unsupported[end])] = math.inf
        return loads_s

    def best(
        self, objective: Objective, clock: Clock, ceiling_s: float, slowest_s: float
    ) -> Assignment | None:
        """Return the best assignment that costs less than `ceiling_s`, with no stage over `slowest_s`."""
        pool, count, work_s = self.pool, len(self.lattice), self.accelerator_s
        join = np.maximum if objective == "bottleneck" else np.add
        slowest_s = min(slowest_s, ceiling_s, 1e200)
        on_cpu_s = pool.most_on_a_cpu_s(slowest_s) if pool.cpus else 0.0
        accelerators, cpus = np.divmod(np.arange((pool.accelerators + 1) * (pool.cpus + 1)), pool.cpus + 1)
        slack_s = TOLERANCE * work_s[-1]
        most_done_s = accelerators * slowest_s + cpus * on_cpu_s + slack_s
        least_done_s = work_s[-1] - most_done_s[::-1]
        quickest_s = self.lattice.sums(np.minimum(pool.accelerator_s, pool.cpu_s))
        rest_s = np.zeros(count) if objective == "bottleneck" else quickest_s[-1] - quickest_s
        # Only a lattice in order of work has a window; running totals are in order in any case.
        firsts = np.searchsorted(np.maximum.accumulate(work_s), work_s - max(slowest_s, on_cpu_s) - slack_s)
        costs_s = np.full((len(cpus), count), math.inf)
        costs_s[0, 0] = 0
        starts_of = np.zeros(costs_s.shape, np.int32)
        accelerated = np.zeros(costs_s.shape, np.bool_)
        alive = np.arange(count) == 0
        for end, first in enumerate(firsts.tolist()):
            possible = (least_done_s <= work_s[end]) & (work_s[end] <= most_done_s)
            if not end or not possible.any():
                continue
            clock.check()
            near = first + np.flatnonzero(self.lattice.inside(end, first) & alive[first : end + 1])
            for on_accelerator, used, step in ((True, accelerators, pool.cpus + 1), (False, cpus, 1)):
                states = np.flatnonzero(possible & (used > 0))
                if not len(states) or not len(near):
                    continue
                loads_s = (
                    self._accelerated_s(near, end) if on_accelerator else self.cpu_s[end] - self.cpu_s[near]
                )
                if not (within := loads_s <= slowest_s).any():
                    continue
                starts = near[within]
                totals_s = join(costs_s.take((states - step)[:, None] * count + starts), loads_s[within])
                least_s = totals_s.min(axis=1)
                better = (least_s < costs_s[states, end]) & (least_s + rest_s[end] < ceiling_s)
                if better.any():
                    improved = states[better]
                    costs_s[improved, end], accelerated[improved, end] = least_s[better], on_accelerator
                    starts_of[improved, end] = starts[totals_s[better].argmin(axis=1)]
                    alive[end] = True
        if not alive[-1]:
            return None
        stages: list[tuple[bool, list[int]]] = []
        state, end = int(costs_s[:, -1].argmin()), count - 1
        while end:
            start, kind = int(starts_of[state, end]), bool(accelerated[state, end])
            held = self.lattice.holds[:, end] & ~self.lattice.holds[:, start]
            stages.insert(0, (kind, np.flatnonzero(held).tolist()))
            state, end = state - (pool.cpus + 1 if kind else 1), start
        return stages


def _too_large(pool: Pool, cuts: int) -> bool:
    states = (pool.accelerators + 1) * (pool.cpus + 1)
    return cuts * states > _MOST_STATES or cuts * len(pool.tensors) > _MOST_COUNTS + cuts


def _lower_bound_s(pool: Pool, objective: Objective, ceiling_s: float) -> float:
    quickest_s = np.minimum(pool.accelerator_s, pool.cpu_s) if pool.cpus else pool.accelerator_s
    if objective != "bottleneck":
        return float(quickest_s.sum())
    left_s = pool.accelerator_s.sum() - pool.cpus * pool.most_on_a_cpu_s(ceiling_s)
    shared_s = left_s / pool.accelerators if pool.accelerators else pool.cpu_s.sum() / pool.cpus
    return float(max(quickest_s.max(), shared_s))


def search_pool(
    pool: Pool, objective: Objective, clock: Clock, front_points: int
) -> tuple[list[Split], bool, float]:
    """Return the best split and some that trade it for the other cost, whether it is proved, and a bound."""
    if _too_large(pool, len(pool.units) + 1):
        raise InputError(
            f"{pool.source}: it has too many devices for so many nodes. Lower maxFPGAs or maxCPUs."
        )
    along = _Table(pool, Lattice.along(depth_first(pool.predecessors)))
    first = along.best(objective, Clock(), math.inf, math.inf)
    splits, optimal = [pool.split(first)] if first else [], False
    with suppress(TimeUpError):
        lattice = Lattice.whole(pool.predecessors, pool.accelerator_s, clock)
        if lattice and not _too_large(pool, len(lattice)):
            ceiling_s = splits[0].costs(objective)[0] * (1 - TOLERANCE) if splits else math.inf
            if better := _Table(pool, lattice).best(objective, clock, ceiling_s, math.inf):
                splits = [pool.split(better)]
            optimal = True
    if not splits:
        raise pool.nothing_fits()
    cost_s = splits[0].costs(objective)[0]
    with suppress(TimeUpError):
        other = along.best(
            "latency" if objective == "bottleneck" else "bottleneck", clock, math.inf, math.inf
        )
        splits += [pool.split(other)] if other else []
        ends_s = sorted(split.bottleneck_s for split in splits)
        for slowest_s in np.linspace(ends_s[0], ends_s[-1], front_points, endpoint=False):
            found = along.best("latency", clock, math.inf, slowest_s * (1 + TOLERANCE))
            splits += [pool.split(found)] if found else []
    return splits, optimal, cost_s if optimal else min(cost_s, _lower_bound_s(pool, objective, cost_s))
