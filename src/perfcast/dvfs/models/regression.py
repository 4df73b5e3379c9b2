"""Ridge regression from a few numbers about a program to its whole surface, with intervals.

It is solved when a prediction is asked for, so it fits whichever runs the user made.
"""

import numpy as np
from msgspec import Struct

from perfcast.dvfs.models.library import Integers, Library, squared_distances
from perfcast.dvfs.models.surface import LEVEL, Method, Surface, weighted_quantile, with_energy
from perfcast.learn.linear import Floats

_PENALTIES = (0.01, 0.1, 0.3, 1.0, 3.0, 10.0, 100.0, 1000.0)
_HIGHEST_LEVEL = 0.99
_NOISE = 0.005
"""About how well a run repeats. A feature that varies less is not scaled up, and no interval is narrower."""


class Ridge(Struct, frozen=True):
    means: Floats
    scales: Floats
    slopes: tuple[Floats, Floats]
    """As two factors, whose product would be huge with many runs on a fine grid."""
    held_out: Floats
    """Predicted minus measured for each training program, with its family left out of the fit."""


def fit_ridge(features: Floats, library: Library) -> Ridge:
    """Return the fit whose penalty does best on families that are left out in turn."""
    means, scales = features.mean(axis=0), np.maximum(features.std(axis=0), _NOISE)
    left, sizes, right = np.linalg.svd((features - means) / scales, full_matrices=False)
    targets = (library.surfaces - library.surfaces.mean(axis=0)).reshape(len(library), -1)
    projected = left.T @ targets
    kept = sizes**2 / (sizes**2 + np.array(_PENALTIES)[:, None])
    residuals = (left * kept[:, None]) @ projected - targets
    for rows in _by_size(library.families):  # the closed form of fitting again without each family
        leverage = (left[rows] * kept[:, None, None]) @ left[rows].swapaxes(1, 2) + 1 / len(library)
        residuals[:, rows] = np.linalg.inv(np.eye(rows.shape[1]) - leverage) @ residuals[:, rows]
    best = int(np.abs(residuals).mean(axis=(1, 2)).argmin())
    slopes = right.T * (sizes / (sizes**2 + _PENALTIES[best])), projected
    return Ridge(means, scales, slopes, residuals[best].reshape(library.surfaces.shape))


def _by_size(families: Integers) -> list[Integers]:
    """Return the rows of each family, with families of one size stacked."""
    order = np.argsort(families, kind="stable")
    sizes = np.bincount(families)[families[order]]
    return [order[sizes == size].reshape(-1, size) for size in np.unique(sizes)]


def regress(method: Method, library: Library, features: Floats, query: Floats) -> Surface:
    """Return the surface of the program whose features are `query`."""
    ridge = fit_ridge(features, library)
    known, asked = (
        (features - ridge.means) / ridge.scales,
        ((query - ridge.means) / ridge.scales).clip(-1e6, 1e6),
    )
    centre = with_energy(
        library.surfaces.mean(axis=0) + (asked @ ridge.slopes[0] @ ridge.slopes[1]).reshape(2, -1)
    )
    strangers = library.families[:, None] != library.families
    distances = np.sqrt(np.where(strangers, squared_distances(known, known), np.inf).min(axis=1))
    distance = float(np.sqrt(squared_distances(asked[None], known).min()))
    errors, is_unusual = with_energy(ridge.held_out), bool(distance > 2 * distances.max())
    margin = _margin(library, np.abs(errors), distances, distance)
    shortfall = margin if is_unusual else _shortfall(library, errors, distances, distance)
    return Surface(method, centre, centre - margin, centre + margin, is_unusual, centre + shortfall)


def _shortfall(library: Library, errors: Floats, distances: Floats, distance: float) -> Floats:
    """Return, for each pair, how far above its estimate the truth was at most in nine of ten families.

    A saving is judged against this. The intervals are too wide for that: they are two-sided, and they
    allow for the rarest kind of program, as a limit must.
    """
    sizes = np.bincount(library.families)
    level = LEVEL * (1 + 1 / np.count_nonzero(sizes))
    if level > 1:  # too few to tell
        return np.full(errors.shape[1:], np.inf)
    typical = float(distances.mean()) + 1e-9
    scaled = -errors / (1 + distances / typical)[:, None, None]
    return weighted_quantile(scaled, 1 / sizes[library.families], level) * (1 + distance / typical)


def _margin(library: Library, errors: Floats, distances: Floats, distance: float) -> Floats:
    """Return the half-width of each interval, by conformal prediction on the held-out errors.

    An error is scaled by what is usual at its clocks, and by how far its program is from any other.
    """
    weights = library.weights()
    typical = float(weights @ distances) + 1e-9
    scaled = errors / (1 + distances / typical)[:, None, None]
    usual = np.tensordot(weights, scaled, 1) + 1e-12
    moving = usual.max(axis=0) > 1e-9  # the default clocks have no error to learn from
    scores = (scaled / usual)[:, :, moving].swapaxes(1, 2).reshape(-1, 3)
    # A new program is ranked as one more among the families. Where a few of those carry most of the weight,
    # there are few in effect, and their errors say less of the next one's.
    in_effect = 1 / (np.bincount(library.families, weights) ** 2).sum()
    level = min(LEVEL * (1 + 1 / in_effect), _HIGHEST_LEVEL)
    factors = (
        weighted_quantile(scores, np.repeat(weights, moving.sum()), level) if moving.any() else np.zeros(3)
    )
    margin: Floats = np.hypot(factors[:, None] * usual * (1 + distance / typical), _NOISE)
    return margin
