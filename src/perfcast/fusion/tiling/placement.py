"""Where a stack keeps what outlives a tile: the two caches, and the weights."""

from collections.abc import Sequence
from typing import NamedTuple

from perfcast.fusion.tiling.runs import Caches, Machine
from perfcast.fusion.tiling.stack import Stack, Strip, Strips
from perfcast.fusion.workload.layers import X

_SPARE_PART = 16
"""Even the largest tile is left this part of a buffer, to pass its data through."""


class Placement(NamedTuple):
    """The caches, the memory of the weights, and what they take of each memory, for one strip of rows."""

    caches: Caches
    weights: int
    reserved_bits: Sequence[int]


def place(machine: Machine, stack: Stack, rows: Strips, columns: Strips, spill: bool) -> list[Placement]:
    """Return a placement for each strip of rows. Each thing goes as low as leaves a typical tile its room."""
    dram, sizes = machine.dram, machine.sizes
    if len(rows.strips) == len(columns.strips) == 1:
        return [Placement(Caches(dram, dram, 0), dram, [0] * len(sizes))]
    x, typical = _commonest(columns), rows.strips.index(_commonest(rows))
    alive = [stack.alive_bits(y, x) for y in rows.strips]
    by_row = [
        sum(
            bits * held * made
            for bits, held, made in zip(stack.pixel_bits, columns.held, y.made, strict=True)
        )
        for y in rows.strips
    ]
    # While a row of tiles rewrites the row cache, the corner of the tile before is still needed.
    row_bits = sum(
        bits * held * (tensor.size[X] + corner)
        for bits, held, tensor, corner in zip(
            stack.pixel_bits, rows.held, stack.maps, columns.held, strict=True
        )
    )
    levels = [
        dram if spill else machine.lowest(machine.for_caches, a + b)
        for a, b in zip(alive, by_row, strict=True)
    ]
    reserved = [
        [bits * (at == level) for at in range(len(sizes))] for bits, level in zip(by_row, levels, strict=True)
    ]

    def reserve(memories: Sequence[int], bits: int) -> int:
        for at in () if spill else memories[:-1]:
            needs = [taken[at] for taken in reserved]
            if at in machine.for_inputs or at in machine.for_outputs:
                needs = [needs[typical] + alive[typical], max(needs) + sizes[at] // _SPARE_PART]
            if bits + max(needs) <= sizes[at]:
                for taken in reserved:
                    taken[at] += bits
                return at
        return dram

    row_level = reserve(machine.for_caches, row_bits)
    weights = reserve(machine.for_weights, stack.weight_bits)
    return [
        Placement(Caches(level, row_level, bits + row_bits), weights, taken)
        for level, taken, bits in zip(levels, reserved, by_row, strict=True)
    ]


def _commonest(axis: Strips) -> Strip:
    return max(axis.strips[1:] or axis.strips, key=lambda strip: strip.tiles)
