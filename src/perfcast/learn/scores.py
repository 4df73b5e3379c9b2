"""How near predictions came to measurements."""

from collections.abc import Sequence

from msgspec import Struct


class Scores(Struct, frozen=True):
    """MAPE is the mean of |predicted / measured - 1|."""

    count: int
    mape_percent: float
    within_10_percent: float
    """The share of cases, from 0 to 1."""


def score(predicted: Sequence[float], measured: Sequence[float]) -> Scores:
    """Return the scores of one or more predictions."""
    errors = [abs(guess / truth - 1) for guess, truth in zip(predicted, measured, strict=True)]
    count = len(errors)
    return Scores(
        count, float(100 * sum(errors) / count), float(sum(error <= 0.1 for error in errors) / count)
    )
