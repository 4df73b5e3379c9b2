"""What an agent sees at each split point, and what it may do there."""

from collections.abc import Mapping, Sequence

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from perfcast.core.errors import InputError
from perfcast.core.files import StrPath
from perfcast.core.units import format_bytes
from perfcast.learn.linear import Floats
from perfcast.split.inputs.blocks import Blocks, read_blocks
from perfcast.split.inputs.lookup import read_lookup
from perfcast.split.values import Objective

GO_ON, CUT = 0, 1
FEATURES = 12
Memory = Sequence[int | None]


class Episode(Struct, frozen=True, eq=False):
    """One model, as a step for each of its split points."""

    model: str
    blocks: Blocks
    points: tuple[int, ...]
    observations: NDArray[np.float32]
    masks: NDArray[np.bool_]
    costs_s: Floats


def observe(blocks: Blocks, points: Sequence[int]) -> NDArray[np.float32]:
    """Return each split point's features, from -1 to 1. None is a measured time or the model's name."""
    count = len(blocks.operations)
    last = np.clip(points, 1, count) - 1
    operations, outputs, parameters = map(
        np.array, (blocks.operations, blocks.output_bytes, blocks.parameter_bytes)
    )
    work, moved, held = (np.cumsum(v) / (v.sum() or 1) for v in (operations, outputs, parameters))
    own = np.append(np.diff(work, prepend=0), 0)
    shares = [
        np.array(points) / (max(points) + 1),
        work[last],
        moved[last],
        held[last],
        np.abs(2 * work[last] - 1),
        np.sqrt(own[last]),
        np.sqrt(own[last + 1]),
        np.sqrt(outputs[last] / (outputs.max() or 1)),
        np.log10(1 + outputs[last]) / 5 - 1,
        np.log10(1 + operations.sum()) / 3 - 3,
        np.log10(1 + parameters.sum()) / 3 - 2,
        np.log2(count) / 7,
    ]
    return np.asarray(np.clip(2 * np.column_stack(np.broadcast_arrays(*shares)) - 1, -1, 1), np.float32)


def allowed(blocks: Blocks, points: Sequence[int], memory_bytes: Memory) -> NDArray[np.bool_]:
    """Return, for each point, whether one may go on and whether one may cut, so that the parameters fit."""
    held = np.cumsum([0, *blocks.parameter_bytes])[np.minimum(points, len(blocks.operations))]
    first, second = (limit or np.inf for limit in memory_bytes)
    missing = np.maximum(held - first, sum(blocks.parameter_bytes) - held - second)
    if not (fits := missing <= 0).any():
        raise InputError(
            f"{blocks.source}: nothing fits: at best, at split {points[int(missing.argmin())]}, "
            f"{format_bytes(missing.min())} is missing. Raise --memory."
        )
    return masks_of(fits.tolist())


def masks_of(fits: Sequence[bool]) -> NDArray[np.bool_]:
    """Return the masks for cuts that fit or do not: one may go on while a later cut fits."""
    return np.column_stack([np.arange(len(fits)) < np.flatnonzero(fits)[-1], fits])


def blocks_of(model: str, known: Mapping[str, Blocks]) -> Blocks | None:
    """Return the blocks of `model`, in any letter case."""
    return next((blocks for name, blocks in known.items() if name.casefold() == model.casefold()), None)


def episodes(lookup: StrPath, blocks: StrPath, objective: Objective, memory_bytes: Memory) -> list[Episode]:
    """Return an episode for each model of a lookup table. `blocks` is the folder of their block tables."""
    if objective not in ("bottleneck", "latency") or len(memory_bytes) != 2:
        raise InputError(
            "A policy learns the bottleneck or the latency, of two devices. Choose one of those."
        )
    tables, found = read_blocks(blocks), []
    for model, rows in read_lookup(lookup).items():
        if (table := blocks_of(model, tables)) is None:
            raise InputError(f"{blocks}: it has no block table for {model}, which {lookup} lists. Add one.")
        points = tuple(row.point for row in rows)
        costs_s = np.array([row.split().costs(objective)[0] for row in rows])
        found.append(
            Episode(
                model, table, points, observe(table, points), allowed(table, points, memory_bytes), costs_s
            )
        )
    return found
