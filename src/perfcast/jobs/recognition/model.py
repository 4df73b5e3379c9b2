"""A recogniser: known jobs, a distance between profiles, and a curve from distances to confidence."""

from typing import TypeAlias

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from perfcast.jobs.job import Counts, Floats
from perfcast.jobs.recognition.profiles import PERCENTILES, ratio_names

Singles: TypeAlias = NDArray[np.float32]

NEAREST = 1e-3
"""No distance counts as less, so that a copy of a known job has a finite score."""
_LEAST_SHARED_WEIGHT = 0.5
_REASONS = 3


class Reason(Struct, frozen=True):
    """One percentile of one ratio: in the job, in the nearest known job, and in the runner-up's nearest."""

    ratio: str
    percentile: int
    value: float
    nearest_value: float
    runner_up_value: float | None


class Match(Struct, frozen=True):
    """The places of the nearest application and of the next, and the rows of their nearest jobs."""

    confidence: float
    application: int | None = None
    runner_up: int | None = None
    rows: tuple[int, int] = (0, 0)


class Recognizer(Struct, frozen=True):
    """`known` has a row for each kept job, in order of application, over the `columns` of a feature row."""

    applications: tuple[str, ...]
    metrics: tuple[str, ...]
    columns: Counts
    scales: Singles
    weights: Singles
    known: Singles
    """Divided by `scales`."""
    starts: Counts
    """The first row of each application."""
    slope: float = 1.0
    offset: float = 0.0

    def scaled(self, features: Floats) -> Singles:
        """Return a feature row as `known` holds them."""
        return np.asarray(features[..., self.columns] / self.scales, np.float32)

    def distances(self, scaled: Singles) -> Singles:
        """Return the distance to each known job: infinite if the two share too few ratios.

        Each ratio costs the logarithm of its difference, so one counter that is far off cannot decide.
        """
        costs = np.abs(self.known - scaled)
        costs += 1
        np.log(costs, out=costs)  # several times faster than log1p
        found = costs @ self.weights
        if np.isnan(found).any():
            shared = ~np.isnan(costs) @ self.weights
            total = np.nan_to_num(costs) @ self.weights
            found = np.where(shared >= _LEAST_SHARED_WEIGHT, total / np.maximum(shared, NEAREST), np.inf)
        return np.asarray(np.maximum(found, NEAREST), np.float32)

    def by_application(self, distances: Singles) -> Floats:
        """Return the geometric mean of each application's least and mean distance, of those that are finite.

        The least alone favours an application with many jobs; the mean alone, one with a single use.
        """
        finite = np.isfinite(distances)
        totals = np.add.reduceat(np.where(finite, distances, 0.0), self.starts)
        means = np.maximum(totals, NEAREST) / np.maximum(np.add.reduceat(finite, self.starts, dtype=int), 1)
        return np.asarray(np.sqrt(np.minimum.reduceat(distances, self.starts) * means), np.float64)

    def match(self, features: Floats) -> Match:
        """Return the nearest application."""
        distances = self.distances(self.scaled(features))
        nearest = self.by_application(distances)
        first, second = np.argsort(nearest, kind="stable")[:2].tolist()
        if np.isinf(nearest[first]):
            return Match(0.0)
        logit = self.slope * score(float(nearest[first]), float(nearest[second])) + self.offset
        ends = [*self.starts[1:], len(distances)]
        rows = [
            int(self.starts[at] + distances[self.starts[at] : ends[at]].argmin()) for at in (first, second)
        ]
        return Match(float(0.5 + 0.5 * np.tanh(logit / 2)), first, second, (rows[0], rows[1]))

    def reasons(self, features: Floats, match: Match, *, accepted: bool) -> tuple[Reason, ...]:
        """Return the ratios that most favoured the answer, or, if it was refused, that were furthest off."""
        own, both = self.scaled(features), self.known[list(match.rows)]
        near, other = np.log1p(np.abs(both - own)) * self.weights
        gains = np.nan_to_num(other - near if accepted else near)
        ratios = self.columns // len(PERCENTILES)
        totals, names, found = np.bincount(ratios, gains), ratio_names(self.metrics), []
        for ratio in np.argsort(-totals, kind="stable")[:_REASONS]:
            if totals[ratio] > 0:
                at = np.where(ratios == ratio, gains, -np.inf).argmax()
                logs = np.array([own[at], *both[:, at]], np.float64) * self.scales[at]
                value, nearest, second = (float(f"{one:.4g}") for one in np.exp(logs.clip(-700, 700)))
                percentile = PERCENTILES[self.columns[at] % len(PERCENTILES)]
                found.append(
                    Reason(names[ratio], percentile, value, nearest, second if second >= 0 else None)
                )
        return tuple(found)


def score(nearest: float, next_nearest: float) -> float:
    """Return a number that is high when the nearest application is both near and well ahead of the next."""
    return float(np.log((next_nearest if next_nearest < np.inf else nearest) / nearest**2))
