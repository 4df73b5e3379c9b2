"""The arithmetic and traffic of one node."""

from math import prod

from perfcast.core.values import Work
from perfcast.network.graph import KNOWN_DOMAINS, Node, walk
from perfcast.network.shapes.attention import ATTENTIONS, attention_sizes
from perfcast.network.shapes.products import GATES, RIGHT_INPUT, einsum_indices, hidden_size, operands
from perfcast.network.shapes.spectra import transform_sizes
from perfcast.network.shapes.windows import WEIGHT_INPUT

VIEWS = frozenset({"Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Dropout"})
"""Operators whose output is their input's memory under another shape."""
_SELECTIONS = frozenset(
    {"Gather", "GatherND", "GatherElements", "GatherBlockQuantized", "Slice", "SequenceAt"}
)
_COPIES = _SELECTIONS | {
    "Transpose",
    "Concat",
    "Split",
    "Pad",
    "Expand",
    "Tile",
    "DepthToSpace",
    "SpaceToDepth",
}
_COPIES |= {"ReorderInput", "ReorderOutput"}


def macs(node: Node) -> int:
    """Return the multiply-accumulates of the node's convolutions and matrix products, without bias."""
    op, inputs = node.op, node.inputs
    if node.domain not in KNOWN_DOMAINS:
        return 0
    if op in WEIGHT_INPUT:
        return node.outputs[0].elements * prod(inputs[WEIGHT_INPUT[op]].shape[1:])
    if op in RIGHT_INPUT:
        return node.outputs[0].elements * operands(op, inputs, node.attrs)[0][-1]
    if op == "ConvTranspose":
        return inputs[0].elements * prod(inputs[1].shape[1:])
    if op in GATES:
        hidden = hidden_size(op, inputs)
        per_step = inputs[1].shape[0] * GATES[op] * hidden * (inputs[0].shape[2] + hidden)
        return prod(inputs[0].shape[:2]) * per_step
    if op in ATTENTIONS:
        size = attention_sizes(op, inputs, node.attrs)
        projection = inputs[1].elements if size.projected else 0
        return (
            size.batch
            * size.queries
            * (projection + size.heads * size.keys * (size.key_width + size.value_width))
        )
    return _einsum_macs(node) if op == "Einsum" else 0


def _einsum_macs(node: Node) -> int:
    """Operands are contracted in pairs from the left. A pair that sums over nothing is no matrix product."""
    terms, result, sizes = einsum_indices(node.attrs["equation"], [tensor.shape for tensor in node.inputs])
    held, total = set(terms[0]), 0
    for at, term in enumerate(terms[1:], 2):
        later = set(result).union(*terms[at:])
        shared = held & set(term)
        held = (held | set(term)) & later
        if shared - later:
            total += prod(sizes[index] for index in held | shared)
    return total


def moved_bytes(node: Node) -> int:
    """Return the bytes read and written if each operand is touched once. Views move nothing."""
    if node.op in VIEWS or node.body is not None:
        return 0
    written = sum([tensor.size_bytes for tensor in node.outputs])
    if node.op in _SELECTIONS:
        indices = node.inputs[1].size_bytes if node.op.startswith("Gather") else 0
        return min(written, node.inputs[0].size_bytes) + indices + written
    if node.op.endswith("EmbedLayerNormalization"):
        return 4 * written  # three rows of tables read for each one written
    return sum([tensor.size_bytes for tensor in node.inputs]) + written


def work(node: Node) -> Work:
    """Return the node's work. Without MACs, that is one operation for each element read or made."""
    operations = 2 * macs(node)
    if node.op in ("DFT", "STFT") and not node.domain:
        frames, length = transform_sizes(node)
        operations = 5 * frames * length * (length - 1).bit_length()  # the usual count for a fast transform
    if not operations and node.op not in VIEWS and node.op not in _COPIES and node.body is None:
        operations = max([tensor.elements for tensor in node.inputs[:1] + node.outputs], default=0)
    return Work(operations, moved_bytes(node))


def total_work(nodes: tuple[Node, ...]) -> Work:
    """Return the work of `nodes`, with each body counted as often as it runs."""
    return sum((work(node) * repeats for node, repeats in walk(nodes)), Work())
