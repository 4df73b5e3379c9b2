"""Where a network can be cut into stacks, and where the greedy rule cuts it."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

from perfcast.core.errors import InputError
from perfcast.fusion.tiling.stack import Span
from perfcast.fusion.workload.layers import Workload


def _last_readers(workload: Workload) -> dict[int, int]:
    return {edge.source: at for at, layer in enumerate(workload.layers) for edge in layer.edges}


def all_spans(workload: Workload, most_layers: int | None = None) -> Iterator[Span]:
    """Yield each run of layers that can be a stack: no output but the last is needed outside it."""
    readers, layers = _last_readers(workload), workload.layers
    for last in range(len(layers)):
        for first in range(last, max(-1, last - (most_layers or len(layers))), -1):
            if first < last and (layers[first].leaves or readers[first] > last):
                break
            yield first, last


def spans_of(ends: Iterable[int], count: int) -> list[Span]:
    """Return the stacks of `count` layers that are cut after the positions `ends`."""
    return [(before + 1, last) for before, last in pairwise(sorted({-1, *ends, count - 1}))]


def units(workload: Workload) -> list[Span]:
    """Return the shortest runs of layers that end where no branch is open, or where an output leaves."""
    readers, ends, open_until = _last_readers(workload), [], -1
    for at, layer in enumerate(workload.layers):
        open_until = max(open_until, *(readers[edge.source] for edge in layer.edges))
        if open_until <= at or layer.leaves:
            ends.append(at)
            open_until = -1
        else:
            open_until = max(open_until, readers[at])
    return spans_of(ends, len(workload.layers))


def greedy_spans(workload: Workload, weight_room_bits: int, *, backwards: bool = False) -> list[Span]:
    """Return stacks of as many units as have room for their weights. A larger unit runs layer by layer."""
    readers, layers = _last_readers(workload), workload.layers

    def fuses(first: int, last: int) -> bool:
        closed = not any(layers[at].leaves or readers[at] > last for at in range(first, last))
        return closed and sum(layer.weight_bits for layer in layers[first : last + 1]) <= weight_room_bits

    found: list[Span] = []
    growing = False
    for unit in units(workload)[:: -1 if backwards else 1]:
        if growing and fuses(*(joined := (min(*unit, *found[-1]), max(*unit, *found[-1])))):
            found[-1] = joined
        elif growing := fuses(*unit):
            found.append(unit)
        else:
            found += [(at, at) for at in range(unit[0], unit[1] + 1)]
    return sorted(found)


def chosen_spans(workload: Workload, cuts: Sequence[int | str]) -> list[Span]:
    """Return the stacks that end at the layers `cuts`, by id or name, and where an output leaves."""
    layers, readers = workload.layers, _last_readers(workload)
    positions = {layer.name: at for at, layer in enumerate(layers)}
    positions |= {str(layer.id): at for at, layer in enumerate(layers)}
    if unknown := [cut for cut in cuts if str(cut) not in positions]:
        raise InputError(
            f"{workload.name} has no layer {unknown[0]!r} to cut after. Give names, or ids from "
            f"{layers[0].id} to {layers[-1].id}; `perfcast fusion cost --all` lists them."
        )
    ends = {positions[str(cut)] for cut in cuts} | {at for at, layer in enumerate(layers) if layer.leaves}
    spans = spans_of(ends, len(layers))
    for first, last in spans:
        if forks := [at for at in range(first, last) if readers[at] > last]:
            raise InputError(
                f"{workload.name}: the stack that ends at layer {layers[last].id} would have two outputs: "
                f"layer {layers[readers[forks[-1]]].id} reads layer {layers[forks[-1]].id}. "
                f"Cut after {layers[forks[-1]].id} as well."
            )
    return spans
