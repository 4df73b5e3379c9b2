"""A program's time, power and energy at every clock pair, and the clocks to use."""

from collections.abc import Mapping, Sequence

import numpy as np
from msgspec import Struct

from perfcast.core.errors import InputError
from perfcast.core.files import StrPath
from perfcast.dvfs.advice import Goal, Verdict, best_hope, choose, commands
from perfcast.dvfs.clocks import MOST_PAIRS, Clocks, ClocksLike, describe_grid, parse_clocks, same_gpu
from perfcast.dvfs.evidence import GivenRuns, read_kernels, read_runs
from perfcast.dvfs.models.estimation import Evidence, estimate, estimate_physically
from perfcast.dvfs.models.model import BUILT_IN, ClockModel, Score, load_model
from perfcast.dvfs.models.surface import Method, Surface
from perfcast.dvfs.sweeps.values import Run
from perfcast.dvfs.trust import caveats, matching_score

PHYSICAL = "physical"
_CORE_STEP_MHZ = 15


class Point(Struct, frozen=True):
    """Ratios are to the default clocks, and intervals are 90% ones. `time` is in the unit of the runs."""

    mem_mhz: int
    core_mhz: int
    time_ratio: float
    power_ratio: float
    energy_ratio: float
    time_interval: tuple[float, float]
    power_interval: tuple[float, float]
    energy_interval: tuple[float, float]
    measured: bool
    time: float | None
    power_w: float | None


class Advice(Point, frozen=True, kw_only=True):
    """The point to use."""

    verdict: Verdict
    command: str
    undo_command: str


class ClockPrediction(Struct, frozen=True):
    """`score` is how the same evidence did on programs that the model was not fitted to."""

    program: str
    gpu: str | None
    method: Method
    default: Clocks
    goal: Goal
    advice: Advice
    points: tuple[Point, ...]
    score: Score | None
    scored_on: str | None
    notices: tuple[str, ...]


def predict(
    model: ClockModel | StrPath | None = None,
    *,
    runs: StrPath | Sequence[Run] | None = None,
    ptx: StrPath | None = None,
    counters: Mapping[str, float] | None = None,
    goal: Goal | None = None,
    benchmark: str | None = None,
    kernels: Sequence[str] = (),
    nvcc_flags: Sequence[str] = (),
    default: ClocksLike | None = None,
    mem_mhz: Sequence[int] = (),
    core_mhz: Sequence[int] = (),
) -> ClockPrediction:
    """Return the surface of the program that made `runs`, or that `ptx` or `counters` describe, with advice.

    Without a `model`, the built-in GTX Titan X is used if the evidence fits it, and otherwise the physical
    model, which "physical" also asks for. Only that one takes a grid, `mem_mhz` by `core_mhz`.
    `benchmark` picks one program from the runs, and `kernels` picks some from the PTX.
    """
    if runs is None and ptx is None and not counters:
        raise InputError("There is nothing to predict from. Give --runs FILE, --ptx FILE or both.")
    given = read_runs(runs, benchmark, None if default is None else parse_clocks(default))
    codes, notices = read_kernels(ptx, kernels, nvcc_flags) if ptx is not None else ((), ())
    notices = (*given.notices, *notices)
    wants_grid = bool(mem_mhz or core_mhz)
    trained = (
        None
        if model == PHYSICAL or (model is None and wants_grid)
        else load_model(BUILT_IN if model is None else model)
    )
    if trained is not None and model is None:
        if _fits(trained, given):
            notices += (
                f"This is for the built-in {trained.manifest.gpu}. For another, give --model or its runs.",
            )
        else:
            trained = None
    if trained is None:
        base, grid = _own_grid(given, mem_mhz, core_mhz)
        evidence, gpu = Evidence(given.runs, codes, counters or {}), given.gpu
        surface = estimate_physically(grid, base, given.runs)
        if given.default is None:
            notices += (f"Ratios are to the highest clocks run, {base}. Name the GPU's own with --default.",)
    else:
        if wants_grid:
            raise InputError(
                "A trained model has its own clocks. Drop --mem and --core, or give --model physical."
            )
        _check_fit(trained, given)
        base, grid, gpu = trained.manifest.default, trained.manifest.grid, trained.manifest.gpu or given.gpu
        evidence = Evidence(given.runs, codes, _counters(trained, given, counters or {}))
        surface = estimate(trained, [evidence])[0]
    goal, by_clocks = goal or Goal(), {run.clocks: run for run in given.runs}
    points = _points(surface, grid, by_clocks, by_clocks.get(base))
    home = grid.index(base)
    column, verdict = choose(surface, home, goal, points[home].power_w)
    if (
        column == home != (hope := best_hope(surface, home, goal, points[home].power_w))
        and verdict != "limits not met"
    ):
        verdict = "not clear of the error"
        if len(given.runs) > 1:
            notices += (f"{grid[hope]} may do better than the default. Add a run there to be sure.",)
    elif verdict == "likely saves":
        notices += (f"The gain at {grid[column]} is likely, not sure. Add a run there to confirm it.",)
    apply, undo = commands(gpu, grid[column], base)
    fields = {name: getattr(points[column], name) for name in Point.__struct_fields__}
    score = matching_score(trained, evidence, surface.method) if trained else None
    return ClockPrediction(
        given.name or str(ptx or "counters"),
        gpu,
        surface.method,
        base,
        goal,
        Advice(**fields, verdict=verdict, command=apply, undo_command=undo),
        points,
        score,
        trained.manifest.scored_on if trained and score else None,
        (*notices, *caveats(trained, evidence, surface, grid)),
    )


def _fits(model: ClockModel, given: GivenRuns) -> bool:
    own, clocks = model.manifest, {run.clocks for run in given.runs}
    on_grid = not clocks or (own.default in clocks and clocks <= set(own.grid))
    return on_grid and same_gpu(own.gpu, given.gpu) and given.default in (None, own.default)


def _check_fit(model: ClockModel, given: GivenRuns) -> None:
    own = model.manifest
    model.check_gpu(given.source, given.gpu, given.default)
    for run in given.runs:
        if run.clocks not in own.grid:
            raise InputError(
                f"{run.where}: {run.clocks} is not on the grid of this model ({own.gpu or 'unnamed GPU'}: "
                f"{describe_grid(own.grid)}). Is the model for another GPU? Run at its clocks, or give "
                "--model physical."
            )
    if given.runs:
        given.check_default(own.default)


def _counters(model: ClockModel, given: GivenRuns, typed: Mapping[str, float]) -> Mapping[str, float]:
    wanted = model.manifest.counters
    recorded = next((run.counters for run in given.runs if run.clocks == model.manifest.default), {})
    counters = {**given.counters, **recorded, **typed}
    if typed and (
        set(typed) - set(wanted) or set(wanted) - set(counters) or not np.isfinite([*typed.values()]).all()
    ):
        needs = f"a number for each of {', '.join(wanted)}" if wanted else "no counters"
        raise InputError(f"The model takes {needs}, but got {', '.join(typed)}. Correct --counter.")
    return counters


def _own_grid(
    given: GivenRuns, mem_mhz: Sequence[int], core_mhz: Sequence[int]
) -> tuple[Clocks, tuple[Clocks, ...]]:
    """Return the default and the grid of the physical model. Unless told, it stays between the runs."""
    measured = {run.clocks for run in given.runs}
    if len(measured) < 2:
        raise InputError(
            f"{given.source}: with no model of this GPU, runs at two clock pairs or more are needed. "
            "`perfcast dvfs measure` makes three."
        )
    default = given.default or max(measured)
    given.check_default(default)
    cores = {clocks.core_mhz for clocks in measured}
    step = _CORE_STEP_MHZ * max(round((max(cores) - min(cores)) / (16 * _CORE_STEP_MHZ)), 1)
    between = {
        one for one in range(max(cores), min(cores), -step) if min(abs(one - at) for at in cores) > step / 2
    }
    memories = mem_mhz or {clocks.mem_mhz for clocks in measured}
    cores = set(core_mhz) or cores | between
    if len(memories) * len(cores) + len(measured) > MOST_PAIRS:
        raise InputError(f"That makes more than the limit of {MOST_PAIRS:,} clock pairs. Ask for fewer.")
    grid = sorted(measured | {parse_clocks(Clocks(mem, core)) for mem in memories for core in cores})
    return default, tuple(grid)


def _points(
    surface: Surface, grid: Sequence[Clocks], runs: Mapping[Clocks, Run], default: Run | None
) -> tuple[Point, ...]:
    points = []
    columns = (np.exp(rows).T.tolist() for rows in (surface.centre, surface.low, surface.high))
    for clocks, (time, power, _), low, high in zip(grid, *columns, strict=True):
        energy = time * power
        points.append(
            Point(
                clocks.mem_mhz,
                clocks.core_mhz,
                time,
                power,
                energy,
                (low[0], high[0]),
                (low[1], high[1]),
                (min(low[2], energy), max(high[2], energy)),
                clocks in runs,
                default.time * time if default else None,
                default.power_w * power if default else None,
            )
        )
    return tuple(points)
