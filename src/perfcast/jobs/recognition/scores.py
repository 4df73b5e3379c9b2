"""How well applications were recognised."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from perfcast.jobs.job import UNKNOWN


class Trial(Struct, frozen=True):
    """One test job: what it was, the nearest application, and whether the true one had been seen."""

    label: str
    nearest: str
    confidence: float
    seen: bool = True


class ApplicationScore(Struct, frozen=True):
    """The nearest application is taken as the answer, however low its confidence."""

    application: str
    job_count: int
    precision: float
    recall: float
    f1: float


class Confusion(Struct, frozen=True):
    """How many jobs of an application got an answer, which may be `Unknown`."""

    application: str
    answer: str
    job_count: int


def application_scores(trials: Sequence[Trial]) -> tuple[ApplicationScore, ...]:
    """Return the scores of each application that was tested."""
    given, guessed = Counter(one.label for one in trials), Counter(one.nearest for one in trials)
    right = Counter(one.label for one in trials if one.label == one.nearest)
    return tuple(
        ApplicationScore(
            name,
            count,
            right[name] / (guessed[name] or 1),
            right[name] / count,
            2 * right[name] / (count + guessed[name]),
        )
        for name, count in sorted(given.items())
    )


def confusions(trials: Sequence[Trial], least_confidence: float) -> tuple[Confusion, ...]:
    """Return the cells of the confusion matrix that are not empty."""
    cells = Counter(
        (one.label, one.nearest if one.confidence >= least_confidence else UNKNOWN) for one in trials
    )
    return tuple(Confusion(*cell, count) for cell, count in sorted(cells.items()))


def auroc(trials: Sequence[Trial]) -> float | None:
    """Return the chance that a job of a seen application has more confidence than one of an unseen one."""
    seen, unseen = (np.sort([one.confidence for one in trials if one.seen == side]) for side in (True, False))
    if not (len(seen) and len(unseen)):
        return None
    below = np.searchsorted(unseen, seen, "left") + np.searchsorted(unseen, seen, "right")
    return float(below.mean() / 2 / len(unseen))


def share(flags: Sequence[bool]) -> float | None:
    """Return the share of `flags` that hold, or None if there are none."""
    return sum(flags) / len(flags) if flags else None
