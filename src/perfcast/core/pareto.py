"""The choices that no other beats on every cost."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

Option = TypeVar("Option")


def front_rows(costs: ArrayLike) -> NDArray[np.intp]:
    """Return the rows of `costs` that no other matches or beats in every column, cheapest first.

    Of equal rows, the earliest stands for all.
    """
    table = np.asarray(costs, dtype=np.float64)
    if not len(table):
        return np.zeros(0, np.intp)
    order = np.lexsort(table.T[::-1])
    if table.shape[1] == 2:
        second = table[order, 1]
        return np.extract(np.concatenate([[True], second[1:] < np.minimum.accumulate(second)[:-1]]), order)
    kept = []
    while len(order):  # the first that is left is on the front, and removes all that it beats
        kept.append(order[0])
        order = order[1:][(table[order[1:]] < table[order[0]]).any(axis=1)]
    return np.array(kept, np.intp)


def pareto_front(options: Sequence[Option], costs: Callable[[Option], Sequence[float]]) -> tuple[Option, ...]:
    """Return the `options` that no other beats on all their `costs`, cheapest first."""
    return tuple(options[row] for row in front_rows([costs(option) for option in options]))
