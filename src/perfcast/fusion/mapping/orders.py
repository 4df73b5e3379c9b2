"""The temporal loops of a layer, and every order in which they can nest."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from perfcast.fusion.mapping.nest import DIMS, Indices, Loop

MOST_FACTORS = 8


@lru_cache(4096)
def _primes(size: int) -> tuple[int, ...]:
    found, prime = [], 2
    while prime * prime <= size:
        while size % prime == 0:
            found.append(prime)
            size //= prime
        prime += 1
    return (*found, size) if size > 1 else tuple(found)


def loop_factors(sizes: Sequence[int], order: Sequence[int], limit: int) -> list[Loop]:
    """Return the prime factors of `sizes`, merged down to `limit` loops or to one for each dimension."""
    listed = (*order, *(dim for dim in range(len(DIMS)) if dim not in order))
    factors = {dim: list(_primes(sizes[dim])) for dim in listed if sizes[dim] > 1}
    for _ in range(sum(map(len, factors.values())) - max(limit, len(factors))):
        most = max(factors.values(), key=len)
        most[:] = sorted([most[0] * most[1], *most[2:]])
    loops = [(dim, size) for dim, primes in factors.items() for size in primes]
    return sorted(loops, key=lambda loop: (DIMS[loop[0]], loop[1]))


def kinds(loops: Sequence[Loop]) -> tuple[int, ...]:
    """Return for each of the sorted `loops` the position of the first that equals it."""
    return tuple(map(loops.index, loops))


def _by_prefix_shifts(items: Sequence[int]) -> Iterator[list[int]]:
    """Yield each distinct permutation in cool-lex order (Williams, SODA 2009), as DeFiNES meets them."""
    start = sorted(items, reverse=True)
    now = list(start)
    while True:
        yield list(now)
        rise = next((at for at in range(1, len(now)) if now[at] > now[at - 1]), len(now) - 1)
        if rise < 1:
            return
        further = rise + 1 < len(now) and now[rise + 1] <= now[rise - 1]
        now.insert(0, now.pop(rise + further))
        if now == start:
            return


@lru_cache(256)
def orderings(pattern: tuple[int, ...]) -> Indices:
    """Return a row for each distinct order of loops of these `kinds`: their positions, innermost first."""
    orders = list(_by_prefix_shifts(pattern))
    table = np.array(orders, np.intp).reshape(len(orders), len(pattern))
    # Equal loops take their positions in turn, so that each position occurs once in a row.
    return np.argsort(np.argsort(table, axis=1, kind="stable"), axis=1)


def prefixes_of(orders: Indices) -> Indices:
    """Return for each order and each cut from 0 the set of loops below the cut, as bits."""
    found = np.zeros((len(orders), orders.shape[1] + 1), np.intp)
    np.cumsum(1 << orders, axis=1, out=found[:, 1:])
    return found


@lru_cache(256)
def prefixes(pattern: tuple[int, ...]) -> Indices:
    """Return the prefixes of every ordering."""
    return prefixes_of(orderings(pattern))


def advance(sets: Indices, touching: int) -> NDArray[np.uint8]:
    """Return the prefixes `sets`, each grown by the loops that follow it and are not in `touching`."""
    grown = sets.astype(np.uint8)
    for cut in range(sets.shape[1] - 2, -1, -1):
        free = (sets[:, cut + 1] ^ sets[:, cut]) & touching == 0
        grown[free, cut] = grown[free, cut + 1]
    return grown


@lru_cache(1024)
def advanced_prefixes(pattern: tuple[int, ...], touching: int) -> NDArray[np.uint8]:
    """Return the prefixes of every ordering, advanced past the loops that an operand does not depend on."""
    return advance(prefixes(pattern), touching)


@lru_cache(MOST_FACTORS + 1)
def membership(count: int) -> NDArray[np.bool_]:
    """Return for each set of `count` loops which loops are in it."""
    return np.asarray((np.arange(1 << count)[:, None] >> np.arange(count)) & 1 == 1)
