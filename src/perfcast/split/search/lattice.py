"""Every place where a graph can be cut. A cut is an ideal: a set of layers that holds all they wait for."""

from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate

import numpy as np
from numpy.typing import ArrayLike, NDArray

from perfcast.learn.linear import Floats
from perfcast.split.search.limits import Clock
from perfcast.split.search.ordering import Predecessors, successors_of

MOST_IDEALS = 60_000
_MOST_CELLS = 100_000_000
_CELLS_AT_ONCE = 2_000_000


class Lattice:
    """Ideals, each after all that it contains: the first is empty and the last is the whole graph."""

    def __init__(self, layers: int, masks: Sequence[int], smaller: Sequence[Sequence[int]]) -> None:
        """`masks` has a bit for each layer; `smaller` lists the ideals that lack just one of its layers."""
        width = (layers + 7) // 8
        packed = np.frombuffer(b"".join(mask.to_bytes(width, "little") for mask in masks), np.uint8)
        by_byte = np.ascontiguousarray(packed.reshape(len(masks), width).T)
        self.holds: NDArray[np.bool_] = np.unpackbits(by_byte, 0, layers, "little").view(np.bool_)
        """By layer, then by ideal."""
        self._smaller = smaller

    def __len__(self) -> int:
        return len(self._smaller)

    @classmethod
    def along(cls, order: Sequence[int]) -> "Lattice":
        """Return the cuts of one running order."""
        masks = list(accumulate((1 << layer for layer in order), initial=0))
        return cls(len(order), masks, [[], *([at] for at in range(len(order)))])

    @classmethod
    def whole(cls, predecessors: Predecessors, work: Floats, clock: Clock) -> "Lattice | None":
        """Return all ideals, in order of their `work`, or None if they are too many to list."""
        most = min(MOST_IDEALS, max(_MOST_CELLS // len(predecessors), len(predecessors) + 1))
        needs = [sum(1 << source for source in sources) for sources in predecessors]
        successors = successors_of(predecessors)
        # Whole numbers above zero, so that rounding never puts an ideal before one that it contains.
        ticks = [1 + int(share * 2**50) for share in (work / (work.sum() or 1)).tolist()]
        masks, keys, numbers = [0], [0], {0: 0}
        ready = [[layer for layer, need in enumerate(needs) if not need]]
        smaller: list[list[int]] = [[]]
        for at, mask in enumerate(masks):
            clock.check()
            for layer in ready[at]:
                grown = mask | 1 << layer
                if numbers.setdefault(grown, len(masks)) == len(masks):
                    if len(masks) == most:
                        return None
                    freed = [later for later in successors[layer] if needs[later] & grown == needs[later]]
                    ready.append([other for other in ready[at] if other != layer] + freed)
                    masks.append(grown)
                    keys.append(keys[at] + ticks[layer])
                    smaller.append([])
                smaller[numbers[grown]].append(at)
        order = sorted(range(len(masks)), key=keys.__getitem__)
        places = {old: new for new, old in enumerate(order)}
        return cls(
            len(needs), [masks[at] for at in order], [[places[s] for s in smaller[at]] for at in order]
        )

    def sums(self, values: ArrayLike) -> Floats:
        """Return the sum of the layers' `values` in each ideal."""
        row, step = np.asarray(values, np.float64), max(1, _CELLS_AT_ONCE // len(self.holds))
        return np.concatenate([row @ self.holds[:, at : at + step] for at in range(0, len(self), step)])

    @cached_property
    def _contained(self) -> list[int]:
        found: list[int] = []
        for at, smaller in enumerate(self._smaller):
            bits = 1 << at
            for other in smaller:
                bits |= found[other]
            found.append(bits)
        return found

    def inside(self, ideal: int, start: int = 0) -> NDArray[np.bool_]:
        """Return whether `ideal` contains each ideal from `start` up to itself."""
        count = ideal + 1 - start
        packed = (self._contained[ideal] >> start).to_bytes((count + 7) // 8, "little")
        return np.unpackbits(np.frombuffer(packed, np.uint8), count=count, bitorder="little").view(np.bool_)

    def placement(self, ideals: Sequence[int]) -> tuple[int, ...]:
        """Return, for each layer, the number of the first of these nested ideals that holds it."""
        return tuple((~self.holds[:, list(ideals)]).sum(axis=1).tolist())
