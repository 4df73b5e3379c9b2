"""The best schedule of a workload on an accelerator."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from perfcast.core.errors import InputError
from perfcast.core.pools import Pool
from perfcast.core.values import Progress
from perfcast.fusion.breakdown import break_down, stack_plan
from perfcast.fusion.choices import (
    SCORES,
    Objective,
    checked_grid,
    checked_objective,
    checked_overlaps,
    checked_sizes,
)
from perfcast.fusion.evaluation import Job
from perfcast.fusion.hardware.loading import HardwareLike, load_hardware
from perfcast.fusion.model import LOOP_FACTORS, Model, prepare
from perfcast.fusion.quirks import Quirks
from perfcast.fusion.results import JOULES_PER_PJ, Cost, Plan
from perfcast.fusion.searching.exploration import MOST_WORK, Exploration
from perfcast.fusion.searching.fronts import Front
from perfcast.fusion.searching.space import Space
from perfcast.fusion.sweeping import GridPoint, grid, grid_jobs, grid_points
from perfcast.fusion.tiling.cuts import all_spans
from perfcast.fusion.tiling.stack import OVERLAPS, Span
from perfcast.fusion.workload.layers import Workload
from perfcast.fusion.workload.loading import WorkloadLike, load_workload

MOST_FRONT_POINTS = 100
MOST_EFFORT = 100
_MOST_STACKED_LAYERS = MOST_WORK // 10


class Baseline(Plan, frozen=True):
    """A schedule to compare with, and how many times less energy and time the best one takes."""

    energy_gain: float
    latency_gain: float


class Search(Struct, frozen=True):
    """What a search found."""

    objective: Objective
    best: Cost
    front: tuple[Plan, ...]
    """Schedules that no other beats on both energy and latency, by rising energy; a hundred at most."""
    layer_by_layer: Baseline | None
    """Every layer whole, with its input and output in DRAM."""
    greedy: Baseline | None
    """The greedy rule's cuts, with the best point of `grid`."""
    grid: tuple[GridPoint, ...]
    exhaustive: bool
    """Whether every stack was costed under every tiling on offer."""
    stacks_considered: int
    tilings_costed: int


def search(
    workload: WorkloadLike,
    hardware: HardwareLike,
    *,
    objective: str = "energy",
    tiles_x: Sequence[int] | None = None,
    tiles_y: Sequence[int] | None = None,
    overlaps: Sequence[str] = OVERLAPS,
    max_layers: int | None = None,
    effort: float = 1.0,
    exhaustive: bool = False,
    reference: bool = False,
    loop_factors: int = LOOP_FACTORS,
    workers: int = 1,
    scheduler: str | None = None,
    progress: Progress | None = None,
) -> Search:
    """Return the cuts, and each stack's tile and mode, that minimise `objective`, with the Pareto front.

    `effort` scales the work that is spent where the space is too large to cost whole.
    """
    goal, modes, pool = checked_objective(objective), checked_overlaps(overlaps), Pool(workers, scheduler)
    sizes = checked_grid(tiles_x, tiles_y)
    if not 0 < effort <= MOST_EFFORT:
        raise InputError(f"An effort of {effort} cannot be used. Give more than 0, and up to {MOST_EFFORT}.")
    network, accelerator = load_workload(workload), load_hardware(hardware)
    spans = _spans(network, None if max_layers is None else checked_sizes(max_layers, "number of layers")[0])
    model = prepare(network, accelerator, Quirks.of(reference), loop_factors)
    space, greedy = Space(model, sizes, modes), model.greedy()
    tilings = grid(model, greedy, sizes, modes)
    singles = [((at, at), space.whole((at, at))) for at in range(len(network.layers))]
    seeds = [*singles, *(job for tiling in tilings for job in grid_jobs(model, greedy, tiling))]
    if sum(space.work(*job) for job in set(seeds)) > MOST_WORK:
        raise InputError(
            f"{network.name}: its {len(tilings):,} tilings would take more than {MOST_WORK:,} layer steps. "
            "Give fewer or larger sizes with --tile-x and --tile-y."
        )
    explored = Exploration(model, space, spans, effort, pool, progress)
    complete = explored.everything(seeds, insist=exhaustive)
    if not complete:
        explored.promising(seeds)
    front = Front(len(network.layers), explored.options)
    if not len(front.costs):
        raise InputError(next(one.error for one in explored.outcomes.values() if one.error))
    winners = {
        one: min(range(len(front.costs)), key=lambda at: score(*front.costs[at]))
        for one, score in SCORES.items()
    }
    best = break_down(model, front.schedule(winners[goal]))
    shown = {
        *winners.values(),
        *np.linspace(0, len(front.costs) - 1, MOST_FRONT_POINTS - 1).astype(int).tolist(),
    }
    points = grid_points(model, greedy, tilings, explored.outcomes)
    leader = min(points, key=lambda point: SCORES[goal](point.energy_j, point.latency_cycles), default=None)

    def baseline(jobs: Sequence[Job]) -> Baseline | None:
        if any(explored.outcomes[job].error for job in jobs):
            return None
        plan = _plan(model, explored, jobs)
        gains = (
            plan.energy_j / best.energy_j if best.energy_j else 1.0,
            plan.latency_cycles / best.latency_cycles,
        )
        return Baseline(plan.energy_j, plan.latency_cycles, plan.stacks, *gains)

    return Search(
        objective=goal,
        best=best,
        front=tuple(_plan(model, explored, front.schedule(at)) for at in sorted(shown)),
        layer_by_layer=baseline(singles),
        greedy=baseline(grid_jobs(model, greedy, leader.tiling)) if leader else None,
        grid=points,
        exhaustive=complete,
        stacks_considered=len(spans),
        tilings_costed=len(explored.outcomes),
    )


def _spans(workload: Workload, max_layers: int | None) -> list[Span]:
    spans, layers = [], 0
    for first, last in all_spans(workload, max_layers):
        spans.append((first, last))
        if (layers := layers + last - first + 1) > _MOST_STACKED_LAYERS:
            longest = int((2 * _MOST_STACKED_LAYERS / len(workload.layers)) ** 0.5) - 1
            raise InputError(
                f"{workload.name}: its {len(workload.layers):,} layers fuse in too many ways to search. "
                f"Limit a stack's depth with --max-layers {longest} or less."
            )
    return spans


def _plan(model: Model, explored: Exploration, jobs: Sequence[Job]) -> Plan:
    outcomes = [explored.outcomes[job] for job in jobs]
    energy_j = sum(one.energy_pj for one in outcomes) * JOULES_PER_PJ
    return Plan(energy_j, sum(one.cycles for one in outcomes), tuple(stack_plan(model, *job) for job in jobs))
