"""Merges layers that must stay together, and orders what is left."""

import heapq
from collections.abc import Iterable, Sequence
from typing import TypeAlias

import numpy as np

Pairs: TypeAlias = Iterable[tuple[int, int]]
Predecessors: TypeAlias = Sequence[Sequence[int]]


def predecessors_of(count: int, edges: Pairs) -> list[list[int]]:
    """Return what each of `count` nodes waits for."""
    found: list[set[int]] = [set() for _ in range(count)]
    for source, target in edges:
        if source != target:
            found[target].add(source)
    return [sorted(sources) for sources in found]


def successors_of(predecessors: Predecessors) -> list[list[int]]:
    """Return the nodes that wait for each."""
    return predecessors_of(len(predecessors), ((v, u) for v, us in enumerate(predecessors) for u in us))


def group(count: int, edges: Pairs, together: Pairs = ()) -> list[int]:
    """Return each node's group. Nodes that are `together` or on a cycle share one.

    Groups are numbered so that every edge leads to the same number or a higher one, and otherwise as the
    nodes are.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    both_ways = [pair for a, b in together for pair in ((a, b), (b, a))]
    ends = np.array([*edges, *both_ways], np.int64).reshape(-1, 2)
    matrix = coo_array((np.ones(len(ends)), (ends[:, 0], ends[:, 1])), shape=(count, count))
    groups, labels = connected_components(matrix, connection="strong")
    firsts = np.unique(labels, return_index=True)[1].tolist()
    before = predecessors_of(groups, labels[ends].tolist())
    after, waiting = successors_of(before), [len(sources) for sources in before]
    ready = sorted((firsts[label], label) for label in range(groups) if not waiting[label])
    numbers: dict[int, int] = {}
    while ready:
        label = heapq.heappop(ready)[1]
        numbers[label] = len(numbers)
        for later in after[label]:
            waiting[later] -= 1
            if not waiting[later]:
                heapq.heappush(ready, (firsts[later], later))
    return [numbers[label] for label in labels.tolist()]


def depth_first(predecessors: Predecessors) -> list[int]:
    """Return an order that finishes one branch before it starts the next, each node as late as it can."""
    order: list[int] = []
    seen: set[int] = set()
    needed = {source for sources in predecessors for source in sources}
    stack = [(node, False) for node in reversed(range(len(predecessors))) if node not in needed]
    while stack:
        node, finished = stack.pop()
        if finished:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            stack += [(node, True), *((source, False) for source in predecessors[node])]
    return order
