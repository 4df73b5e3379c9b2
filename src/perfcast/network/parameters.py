"""Which tensors are parameters, and which layer each belongs to."""

from perfcast.network.graph import Graph, Node, Tensor, walk
from perfcast.network.shapes.products import GATES, RIGHT_INPUT
from perfcast.network.shapes.windows import WEIGHT_INPUT

_NORMS = {"BatchNormalization", "InstanceNormalization", "LayerNormalization", "GroupNormalization"}
_TAKE_WEIGHTS = {*WEIGHT_INPUT, *RIGHT_INPUT, *GATES, *_NORMS, "ConvTranspose", "PRelu", "RMSNormalization"}
_TAKE_VECTORS = {"Add", "Sub", "Mul", "Div", "Gather", "Einsum", "Concat"}
_CARRY_WEIGHTS = {"Identity", "Reshape", "Unsqueeze", "Squeeze", "Transpose", "Cast", "DequantizeLinear"}


def parameters_by_layer(graph: Graph) -> tuple[dict[Node, list[Tensor]], list[Tensor]]:
    """Return the parameters that each layer is the first to use, and all parameters.

    These are the initializers, and the weights that a file holds as Constant or ConstantOfShape nodes.
    """
    producers = {tensor: node for node, _ in walk(graph.nodes) for tensor in node.outputs if tensor.constant}
    initializers = set(graph.initializers)
    found = dict.fromkeys(graph.initializers)
    by_layer: dict[Node, list[Tensor]] = {}
    seen: set[tuple[Tensor, bool]] = set()
    claimed: set[Tensor] = set()
    for node, _ in walk(graph.nodes):
        if all(tensor.constant for tensor in node.outputs):
            continue
        pending = [
            (tensor, _is_weight_of(node, at)) for at, tensor in enumerate(node.inputs) if tensor.constant
        ]
        while pending:
            tensor, as_weight = entry = pending.pop()
            if entry in seen:
                continue
            seen.add(entry)
            origin = producers.get(tensor)
            if tensor in initializers or (as_weight and origin and _holds_data(origin, producers)):
                found[tensor] = None
                if tensor not in claimed:
                    claimed.add(tensor)
                    by_layer.setdefault(node, []).append(tensor)
            if origin and origin.op not in ("Shape", "Size"):
                carried = as_weight and origin.op in _CARRY_WEIGHTS
                pending += [(source, carried and at == 0) for at, source in enumerate(origin.inputs)]
    return by_layer, list(found)


def _is_weight_of(node: Node, at: int) -> bool:
    tensor = node.inputs[at]
    if node.op in _TAKE_WEIGHTS:
        return bool(tensor.shape) and (node.op not in GATES or at < 4)
    return node.op in _TAKE_VECTORS and tensor.elements > 1 and "float" in tensor.dtype


def _holds_data(origin: Node, producers: dict[Tensor, Node]) -> bool:
    """A fill whose shape is computed is a mask or an initial state, not a weight."""
    if origin.op == "ConstantOfShape":
        return origin.inputs[0] not in producers or producers[origin.inputs[0]].op == "Constant"
    return origin.op == "Constant"
