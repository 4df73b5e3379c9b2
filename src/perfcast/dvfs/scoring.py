"""Scoring a model on programs whose whole surface was measured."""

from collections.abc import Iterable, Sequence
from typing import TypeAlias

import numpy as np
from msgspec import Struct

from perfcast.dvfs.advice import Goal, choose
from perfcast.dvfs.clocks import Clocks
from perfcast.dvfs.models.estimation import Evidence, estimate, estimate_physically, has_counters, method_for
from perfcast.dvfs.models.model import ClockModel, Score
from perfcast.dvfs.models.surface import ENERGY, Method, Surface, percent_errors, with_energy
from perfcast.dvfs.sweeps.values import Program, log_ratios

Probes: TypeAlias = Sequence[Sequence[Clocks]]

_WORDS = {"average": "average curve", "ptx": "PTX", "lstm": "PTX, LSTM", "counters": "counters"}


class Trial(Struct, frozen=True):
    """One program, predicted from one kind of evidence."""

    program: str
    evidence: str
    method: Method
    error_percent: tuple[float, ...]
    """Of time, power and energy; so is the coverage."""
    coverage_percent: tuple[float, ...]
    advice: Clocks
    regret_percent: float
    saving_percent: float


def evidence_name(method: Method, measured: Sequence[Clocks], default: Clocks) -> str:
    """Return `PTX`, `counters + default run` or `2 runs: 810/975`."""
    if method in _WORDS:
        return _WORDS[method] + " + default run" * (bool(measured) and method == "counters")
    probes = ", ".join(str(clocks) for clocks in sorted(measured) if clocks != default)
    return f"{len(measured)} runs{', physical' * (method == 'physical')}: {probes}"


def run_trials(
    model: ClockModel, programs: Sequence[Program], probes: Probes, *, physical: bool = False
) -> list[Trial]:
    """Return each of `programs` predicted from each kind of evidence that it and the model have."""
    own = model.manifest
    cases: list[tuple[Program, Evidence]] = [(program, Evidence()) for program in programs]
    for program in programs:
        base = [program.at(own.default)]
        static = Evidence((), program.kernels, program.counters)
        if method_for(model, static) == "lstm":
            cases.append((program, static))
        elif program.kernels and own.neighbours is not None:
            cases.append((program, Evidence((), program.kernels)))
        if has_counters(model, static):
            cases.append((program, Evidence(base, (), program.counters)))
        cases += [(program, Evidence([*base, *map(program.at, clocks)])) for clocks in probes]
    surfaces = estimate(model, [evidence for _, evidence in cases])
    if physical:
        probed = [case for case in cases if len(case[1].runs) > 1]
        surfaces += [estimate_physically(own.grid, own.default, evidence.runs) for _, evidence in probed]
        cases += probed
    return [_trial(model, *case, surface) for case, surface in zip(cases, surfaces, strict=True)]


def _trial(model: ClockModel, program: Program, evidence: Evidence, surface: Surface) -> Trial:
    grid, default = model.manifest.grid, model.manifest.default
    truth = with_energy(log_ratios(program.runs, program.at(default)))
    given = [run.clocks for run in evidence.runs]
    unseen = np.array([clocks != default and clocks not in given for clocks in grid])
    inside = ((surface.low - 1e-9 <= truth) & (truth <= surface.high + 1e-9))[
        :, unseen if unseen.any() else slice(None)
    ]
    column = choose(surface, grid.index(default), Goal())[0]
    # Where PTX falls back on the average curve, that is still how PTX did.
    method = "ptx" if surface.method == "average" and evidence.kernels else surface.method
    return Trial(
        program.name,
        evidence_name(method, given, default),
        method,
        tuple(percent_errors((surface.centre - truth)[:ENERGY]).tolist()),
        tuple((100 * inside.mean(axis=1)).tolist()),
        grid[column],
        float(100 * np.expm1(truth[ENERGY, column] - truth[ENERGY].min())),
        float(100 * (1 - np.exp(truth[ENERGY, column]))),
    )


def summarise_trials(trials: Iterable[Trial]) -> tuple[Score, ...]:
    """Return a score for each kind of evidence."""
    grouped: dict[str, list[Trial]] = {}
    for trial in trials:
        grouped.setdefault(trial.evidence, []).append(trial)
    scores = []
    for name, group in grouped.items():
        time, power, energy = np.mean([one.error_percent for one in group], axis=0).tolist()
        coverage = tuple(np.mean([one.coverage_percent for one in group], axis=0).tolist())
        regrets = [one.regret_percent for one in group]
        advised = float(np.mean(regrets)), max(regrets), float(np.mean([one.saving_percent for one in group]))
        scores.append(Score(name, group[0].method, len(group), time, power, energy, coverage, *advised))
    return tuple(scores)
