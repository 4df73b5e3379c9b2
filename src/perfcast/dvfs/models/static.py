"""The static model: a surface from a program's PTX or its counters, without a run at other clocks."""

from itertools import product

import numpy as np
from msgspec import Struct

from perfcast.dvfs.models.library import Library, squared_distances
from perfcast.dvfs.models.regression import fit_ridge, regress
from perfcast.dvfs.models.surface import Surface, percent_errors
from perfcast.dvfs.ptx.features import FEATURE_COUNT, TRAFFIC_FEATURES
from perfcast.learn.linear import Floats

_MOST_JUDGED, _MOST_TRIED_ALONE = 200, 12
_LEAST_SUPPORT = 0.05


class Neighbours(Struct, frozen=True):
    """How training programs are weighted by the likeness of their code."""

    features: int
    reach: float
    doubt: float
    """The weight of the average curve, counted in families with the very same code."""


_RECIPES = [
    Neighbours(*one) for one in product((TRAFFIC_FEATURES, FEATURE_COUNT), (0.05, 0.1, 0.2, 0.4), (0.3, 1.0))
]


def from_ptx(library: Library, recipe: Neighbours, features: Floats) -> Floats | None:
    """Return the log ratios of time and power that programs with similar code suggest, if there are any.

    The less like any of them the code is, the nearer this is to the average curve.
    """
    likeness = _likeness(library, recipe, features[None])
    if likeness.sum() < _LEAST_SUPPORT * recipe.doubt:
        return None
    return np.asarray(_blend(library.surfaces, likeness, recipe, library.average()[None])[0])


def _likeness(library: Library, recipe: Neighbours, features: Floats) -> Floats:
    squares = squared_distances(features[:, : recipe.features], library.ptx[:, : recipe.features])
    return np.exp(-squares / (2 * recipe.reach**2)) / np.bincount(library.families)[library.families]


def _blend(surfaces: Floats, likeness: Floats, recipe: Neighbours, averages: Floats) -> Floats:
    support = likeness.sum(axis=1)[:, None, None]
    return np.asarray(
        (support * _middles(surfaces, likeness + 1e-200) + recipe.doubt * averages) / (support + recipe.doubt)
    )


def _middles(surfaces: Floats, weightings: Floats) -> Floats:
    """Return, for each row of weights, the mean of the middle half of the surfaces at each point.

    A percentage error is least at the median weighted by 1 / ratio. The middle half is its smooth cousin.
    """
    order = np.argsort(surfaces, axis=0)
    values = np.take_along_axis(surfaces, order, 0)
    inverses, middles = np.exp(-values), []
    for weights in weightings:
        shares = weights[order] * inverses
        reached = (np.cumsum(shares, axis=0) / shares.sum(axis=0)).clip(0.25, 0.75)
        middles.append(2 * (np.diff(reached, axis=0, prepend=0.25) * values).sum(axis=0))
    return np.array(middles)


def choose_neighbours(library: Library) -> Neighbours | None:
    """Return the recipe that beats the average curve most surely on all three, on held-out families."""
    judged = np.unique(np.linspace(0, len(library) - 1, _MOST_JUDGED).astype(int))
    surfaces = library.surfaces[:, :, :: 1 + library.surfaces.shape[2] // 64]
    strangers = library.families[judged, None] != library.families
    averages = np.log(np.tensordot(strangers / strangers.sum(axis=1, keepdims=True), np.exp(surfaces), 1))

    def errors(predicted: Floats) -> Floats:
        return np.asarray(percent_errors(predicted - surfaces[judged]).mean(axis=0))

    baseline = errors(averages)
    shares = {
        recipe: errors(
            _blend(surfaces, strangers * _likeness(library, recipe, library.ptx[judged]), recipe, averages)
        )
        / np.maximum(baseline, 1e-9)
        for recipe in _RECIPES
    }
    better = [recipe for recipe, share in shares.items() if share.max() < 1 and baseline.min() > 1e-6]
    return min(better, key=lambda recipe: shares[recipe].max(), default=None)


def from_counters(library: Library, counters: Floats, default_power_w: float | None) -> Surface:
    """Return the surface of a program with these counters.

    A square lets a rate bend as it nears its roof. Held-out error says whether none, one or all get one.
    """
    rows = np.vstack([library.counters, counters]) / np.abs(library.counters).max(axis=0).clip(1e-300)
    rows = rows.clip(-1e6, 1e6)
    count = rows.shape[1]
    if default_power_w is not None:
        rows = np.column_stack([rows, np.append(library.log_power_w, np.log(default_power_w))])
    squared = [[], list(range(count)), *([at] for at in range(count) if count <= _MOST_TRIED_ALONE)]
    best = min(
        (np.column_stack([rows, rows[:, columns] ** 2]) for columns in squared),
        key=lambda features: float(np.abs(fit_ridge(features[:-1], library).held_out).mean()),
    )
    return regress("counters", library, best[:-1], best[-1])
