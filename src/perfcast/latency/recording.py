"""What calibration measured, network by network, and how disturbances are taken out of it."""

import zlib
from collections.abc import Sequence

import msgspec
import numpy as np
from msgspec import Struct, structs

from perfcast.network.graph import ABSENT, Node, Tensor

_STEADY = 1.03
_DISTURBED = 1.08
# However disturbed, the fastest recordings are kept: a third, or more if those are too few.
_LEAST_SHARE, _MOST_SHARE, _ENOUGH = 0.35, 0.7, 300


class Recording(Struct, frozen=True):
    """One generated network as the runtime ran it."""

    family: str
    nodes: tuple[Node, ...]
    kernel_s: tuple[float, ...]
    """Each kernel's least time under the profiler, corrected for waiting."""
    run_s: float
    """The whole network's time without the profiler."""
    reference_s: float
    """The time of a fixed network just before and after."""


def usual_reference_s(recordings: Sequence[Recording]) -> float:
    """Return the reference's time when nothing disturbed it: its lowest tenth."""
    return float(np.quantile([recording.reference_s for recording in recordings], 0.1))


def steadied(recordings: Sequence[Recording]) -> list[Recording]:
    """Return recordings at the machine's usual speed: the slowest stretches dropped, the rest scaled back."""
    slowdowns = np.array([recording.reference_s for recording in recordings]) / usual_reference_s(recordings)
    share = min(max(_ENOUGH / len(recordings), _LEAST_SHARE), _MOST_SHARE)
    worst = max(_DISTURBED, float(np.quantile(slowdowns, share)))
    kept = []
    for recording, slowdown in zip(recordings, slowdowns.tolist(), strict=True):
        if slowdown <= worst:
            factor = 1.0 if 1 / _STEADY < slowdown < _STEADY else slowdown
            kernel_s = tuple([time_s / factor for time_s in recording.kernel_s])
            kept.append(structs.replace(recording, kernel_s=kernel_s, run_s=recording.run_s / factor))
    return kept


def anonymous(node: Node) -> Node:
    """Return what decides the node's time: no names, and only attributes that are numbers or words."""

    def unnamed(tensors: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        return tuple([t if t is ABSENT else Tensor("t", t.dtype, t.shape, t.constant) for t in tensors])

    attrs = {k: v for k, v in sorted(node.attrs.items()) if isinstance(v, int | float | str | tuple | list)}
    return Node("", node.op, node.domain, unnamed(node.inputs), unnamed(node.outputs), attrs)


def pack(recordings: Sequence[Recording]) -> bytes:
    """Return `recordings` as compressed JSON."""
    return zlib.compress(msgspec.json.encode(recordings), 3)


def unpack(packed: bytes) -> list[Recording]:
    """Return the recordings that `pack` was given."""

    def restored(node: Node) -> Node:
        inputs, outputs = (
            tuple([t if t.name else ABSENT for t in side]) for side in (node.inputs, node.outputs)
        )
        return structs.replace(node, inputs=inputs, outputs=outputs)

    recordings = msgspec.json.decode(zlib.decompress(packed), type=list[Recording])
    return [
        structs.replace(recording, nodes=tuple(map(restored, recording.nodes))) for recording in recordings
    ]
