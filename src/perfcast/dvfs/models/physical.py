"""The physical model, fitted to a program's own runs. It needs no training data.

A few runs cannot fix its parameters. So many plausible programs and GPUs are drawn, each is weighted by how
well it explains the runs, and their spread is the interval.
"""

from collections.abc import Sequence

import numpy as np

from perfcast.dvfs.clocks import Clocks
from perfcast.dvfs.models.surface import TAILS, Surface, with_energy
from perfcast.learn.linear import Floats

_DRAWN = 20_000
_KEPT = 500
_FEWEST_EFFECTIVE = 40
_MOST_FITTED_RUNS = 64
_MISFIT = 0.015
"""About how far the formulas are from a real GPU at their best, as a log ratio."""
_DRIFT = np.array([[0.0], [0.3], [0.3]])
"""How fast time, power and energy stray from the formulas, over the log distance to the nearest run."""


def from_physics(
    grid: Sequence[Clocks], default: Clocks, columns: Sequence[int], measured: Floats
) -> Surface:
    """Return the surface of a program whose log ratios in `columns` are `measured`; there may be none."""
    random = np.random.default_rng(0)
    core = np.array([one.core_mhz / default.core_mhz for one in grid])
    memory = np.array(
        [one.mem_mhz / default.mem_mhz if one.mem_mhz * default.mem_mhz else 1.0 for one in grid]
    )
    step = 1 + len(columns) // _MOST_FITTED_RUNS
    at, (times, powers) = list(columns)[::step], measured[:, ::step]

    timing = _draw_timing(random)
    timing = timing[:, _resample(_log_time(timing, core[at], memory[at]) - times, random)]
    drawing = _draw_power(random)
    drawing = drawing[:, _resample(_log_power(drawing, core[at], memory[at], times) - powers, random)]
    log_times = _log_time(timing, core, memory)
    samples = np.stack([log_times, _log_power(drawing, core, memory, log_times)], axis=1)

    misfit = measured[:, ::step] - np.median(samples[:, :, at], axis=0)
    places = np.log([core, memory]).T
    samples += _spread_misfit(places, at, misfit)
    centre = with_energy(np.median(samples, axis=0))
    low, high = np.quantile(with_energy(samples), TAILS, axis=0)
    slack = 2 * max(_MISFIT, float(np.sqrt((misfit**2).mean())) if len(columns) else 0)
    below, above = np.hypot(centre - low, slack), np.hypot(high - centre, slack)
    drift = _DRIFT * (np.linalg.norm(places[:, None] - places[at], axis=2).min(axis=1) if at[1:] else 0)
    low, high = centre - np.hypot(below, drift), centre + np.hypot(above, drift)
    return Surface("physical", centre, low, high, likely_high=centre + above)


def _draw_timing(random: np.random.Generator) -> Floats:
    traffic = np.exp(random.uniform(np.log(0.02), np.log(4), _DRAWN))
    overlap = np.exp(random.uniform(np.log(1.5), np.log(20), _DRAWN))
    return np.array([traffic, overlap, random.exponential(0.04, _DRAWN)])


def _log_time(drawn: Floats, core: Floats, memory: Floats) -> Floats:
    """Arithmetic and traffic overlap, more or less well, on top of a time that no clock changes."""
    traffic, overlap, fixed = drawn[:, :, None]

    def time(core: Floats | float, memory: Floats | float) -> Floats:
        busy = np.logaddexp(-overlap * np.log(core), overlap * np.log(traffic / memory)) / overlap
        return np.asarray(np.exp(busy) + fixed)

    return np.log(time(core, memory) / time(1.0, 1.0))


def _draw_power(random: np.random.Generator) -> Floats:
    shares = random.dirichlet([2.0, 1.5, 1.0, 2.0, 1.0], _DRAWN).T
    return np.vstack(
        [shares, random.uniform(0, 1.8, _DRAWN), *random.uniform([[0.5], [0.0]], [[1.1], [0.6]], (2, _DRAWN))]
    )


def _log_power(drawn: Floats, core: Floats, memory: Floats, log_times: Floats) -> Floats:
    """Five shares of the default power. The voltage is flat up to a knee, and then rises with the clock."""
    constant, memory_clock, core_clock, core_work, memory_work, slope, knee, drop = drawn[:, :, None]
    floor = knee - drop * (1 - np.minimum(memory, 1))  # a slow memory state may allow a lower voltage
    voltage = np.maximum(1 + slope * (np.maximum(core, floor) - np.maximum(1, knee)), 0.5)
    pace = np.exp(-log_times)
    on_core = voltage**2 * (core_clock * core + core_work * pace)
    return np.asarray(np.log(constant + memory_clock * memory + on_core + memory_work * pace))


def _resample(residuals: Floats, random: np.random.Generator) -> list[int]:
    """Return draws in proportion to their likelihood, which is loosened until enough of them count."""
    squares, noise = (residuals**2).sum(axis=1), _MISFIT
    while True:
        weights = np.exp((squares.min() - squares) / (2 * noise**2))
        weights /= weights.sum()
        if (weights**2).sum() * _FEWEST_EFFECTIVE <= 1:
            return list(random.choice(len(weights), _KEPT, p=weights))
        noise *= 1.2


def _spread_misfit(places: Floats, columns: Sequence[int], misfit: Floats) -> Floats:
    """Return what the formulas missed at the runs, fading out over the clock pairs around them."""
    if not len(columns):
        return np.zeros((2, len(places)))
    near = np.exp(-np.linalg.norm(places[:, None] - places[list(columns)], axis=2) / 0.4)
    return np.asarray(np.linalg.solve(near[list(columns)] + 0.01 * np.eye(len(columns)), misfit.T).T @ near.T)
