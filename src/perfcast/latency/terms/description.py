"""What a cost model is told about a kernel."""

import math
from collections.abc import Callable
from typing import TypeAlias

from msgspec import Struct

from perfcast.network.graph import Node

TRAIT_COUNT = 6


class Description(Struct):
    """A kernel as its cost model sees it.

    `kind` names the code path, from general to particular: `conv/blocked/depthwise`. Time is a sum of
    `terms`, each an amount of some work. `traits` are sizes from which trees learn what that sum misses.
    """

    kind: str
    terms: dict[str, float]
    traits: tuple[float, ...] = ()


Describer: TypeAlias = Callable[[Node, int], Description]
"""Takes a kernel and the device's channel block."""
DESCRIBERS: dict[str, Describer] = {}


def describes(ops: str) -> Callable[[Describer], Describer]:
    """Register a function as the describer of the operators named, separated by spaces."""

    def register(function: Describer) -> Describer:
        DESCRIBERS.update(dict.fromkeys(ops.split(), function))
        return function

    return register


def ramp(size_bytes: float, low: float, high: float) -> float:
    """Return how far `size_bytes` has outgrown a cache that lies somewhere between `low` and `high`."""
    return 0.0 if size_bytes <= low else 1.0 if size_bytes >= high else math.log(size_bytes / low, high / low)


def ceil_div(count: int, step: int) -> int:
    return -(-count // step)
