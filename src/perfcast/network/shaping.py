"""One pass over a model that gives every tensor its shape."""

from collections import ChainMap
from collections.abc import MutableMapping, Sequence
from typing import Any

import numpy as np
from msgspec import Struct, structs

from perfcast.core.errors import InputError
from perfcast.network.attributes import read_attributes
from perfcast.network.control import CONTROL, ChangingStateError, ShapeGraph, step_through
from perfcast.network.dtypes import NAMES
from perfcast.network.folding import Constants
from perfcast.network.graph import ABSENT, Body, Graph, Node, Shape, Tensor
from perfcast.network.inference import Inference, UnshapedError, about_node
from perfcast.network.inputs import Binding, bind_inputs
from perfcast.network.ordering import outer_names, runnable_order
from perfcast.network.proto import FunctionProto, GraphProto, NodeProto, TensorProto
from perfcast.network.shapes.call import Call, MismatchError, Typed, UndecidedError
from perfcast.network.source import Source
from perfcast.network.stored import subgraphs

MOST_NODES = 300_000
MOST_NESTING = 32
MALFORMED = (LookupError, ValueError, TypeError, AttributeError, ArithmeticError)
"""What reading a node raises when its inputs or attributes are not those that its operator defines."""

_NOT_AS_DEFINED = "its inputs or attributes are not those of this operator. Check it with onnx.checker"
_RANDOM = frozenset({"RandomNormal", "RandomUniform", "RandomNormalLike", "RandomUniformLike", "Bernoulli"})
_LISTED_CONSTANTS = {
    "value_int": "int64",
    "value_ints": "int64",
    "value_float": "float32",
    "value_floats": "float32",
}


class Scope(Struct):
    """Where a graph or function is being read: its visible tensors, and where its nodes go."""

    tensors: MutableMapping[str, Tensor]
    nodes: list[Node]
    prefix: str = ""
    caller_attrs: dict[str, Any] | None = None
    depth: int = 0


def shape_model(source: Source, binding: Binding, shaper: "Shaper | None" = None) -> Graph:
    """Return the model's graph with the shape of every tensor."""
    inputs, notices = bind_inputs(source, binding)
    shaper = shaper or Shaper(source, binding)
    scope = Scope({"": ABSENT} | {tensor.name: tensor for tensor in inputs}, [])
    graph = source.model.graph
    outputs = shaper.add_graph(graph, scope)
    if unused := binding.shapes.keys() - {tensor.name for tensor in inputs} - shaper.inference.shapes_taken:
        names = ", ".join(repr(tensor.name) for tensor in inputs)
        raise InputError(f"{source.name}: it has no input {min(unused)!r}. Give --shape one of {names}.")
    listed = {value.name for value in graph.input} if source.model.ir_version >= 4 else set()
    return Graph(
        source.name,
        shaper.opset,
        tuple(inputs),
        outputs,
        tuple(scope.nodes),
        tuple(shaper.initializers.values()),
        frozenset(tensor for tensor in shaper.initializers.values() if tensor.name in listed),
        shaper.constants,
        tuple(dict.fromkeys(notices + shaper.notices)),
    )


class Shaper:
    """Turns ONNX nodes into ours, one at a time."""

    def __init__(self, source: Source, binding: Binding) -> None:
        self._source = source
        self._functions = {(f.domain, f.name, f.overload): f for f in source.model.functions}
        self._sequences: dict[Tensor, tuple[Shape, ...]] = {}
        self._count = 0
        self.inference = Inference(source, binding)
        self.opset = self.inference.opset
        self.constants = Constants(source.path)
        self.initializers: dict[str, Tensor] = {}
        self.notices = self.inference.notices

    def add_graph(self, graph: GraphProto, scope: Scope) -> tuple[Tensor, ...]:
        """Add the graph's initializers and nodes to `scope`, and return its outputs."""
        for stored in graph.initializer[:]:
            self.add_initializer(stored, scope)
        for sparse in graph.sparse_initializer:
            name = sparse.values.name
            self.add_initializer(
                TensorProto(name=name, data_type=sparse.values.data_type, dims=sparse.dims), scope
            )
        return self._add_nodes(graph.node[:], [value.name for value in graph.output], scope)

    def add_initializer(self, stored: TensorProto, scope: Scope) -> Tensor:
        """Add one initializer to `scope`, and return it."""
        name = scope.prefix + str(stored.name)
        # A loop's body is read once for each trip that is stepped through, and has one set of weights.
        tensor = self.initializers.get(name) if scope.depth else None
        if tensor is None or self.constants.origins[tensor] != stored:
            tensor = self._stored(name, stored)
        scope.tensors[stored.name] = self.initializers[tensor.name] = tensor
        return tensor

    def _stored(self, name: str, stored: TensorProto) -> Tensor:
        shape, dtype = tuple(stored.dims[:]), NAMES.get(stored.data_type)
        if dtype is None or (shape and min(shape) < 0):
            raise InputError(
                f"{self._source.name}: tensor {name!r} has no valid type or shape. Export it again."
            )
        tensor = Tensor(name, dtype, shape, True)
        self.constants.origins[tensor] = stored
        return tensor

    def _add_nodes(
        self, nodes: Sequence[NodeProto], outputs: Sequence[str], scope: Scope
    ) -> tuple[Tensor, ...]:
        self._count += len(nodes)
        if self._count > MOST_NODES or scope.depth > MOST_NESTING:
            raise InputError(
                f"{self._source.name}: it passes the limit of {MOST_NODES:,} nodes or {MOST_NESTING} "
                "levels of functions and subgraphs. Check that no function calls itself, or export a part."
            )
        for at, node in enumerate(nodes):
            if not self.add_node(node, scope):
                for later in runnable_order(nodes[at:], scope.tensors, self._source.name):
                    self.add_node(later, scope)
                break
        if missing := [name for name in outputs if name not in scope.tensors]:
            raise InputError(
                f"{self._source.name}: nothing produces the output {missing[0]!r}. Export it again."
            )
        return tuple([scope.tensors[name] for name in outputs])

    def add_node(self, proto: NodeProto, scope: Scope) -> bool:
        """Add one node to `scope`. Return False, and add nothing, if one of its inputs is not there yet."""
        op, domain, tensors = proto.op_type, proto.domain, scope.tensors
        if op == "Constant" and domain in ("", "ai.onnx"):
            self._add_constant(proto, scope)
            return True
        try:
            inputs = tuple([tensors[name] for name in proto.input[:]])
            captured = [tensors[n] for g in subgraphs(proto) for n in outer_names(g)] if op in CONTROL else ()
        except KeyError:
            return False
        name = f"{scope.prefix}{proto.name or f'{op}#{len(scope.nodes)}'}"
        names = proto.output[:]
        try:
            attrs = read_attributes(listed, scope.caller_attrs) if (listed := proto.attribute) else {}
            if domain == "ai.onnx":
                domain = ""
            call = Call(op, inputs, attrs, len(names), self.opset, self.constants, self._sequences)
            outputs: Sequence[Tensor]
            if self._functions and (function := self._functions.get((proto.domain, op, proto.overload))):
                outputs = self._inline(function, name, call, scope)
            elif op == "If" and not domain and (chosen := self.constants.get(inputs[0])) is not None:
                branch = attrs["then_branch" if chosen.item() else "else_branch"]
                outputs = self.add_graph(branch, self._inner(scope, name, scope.nodes))
            else:
                try:
                    outputs = self._add_operator(name, domain, call, names, captured, scope)
                except ChangingStateError:
                    outputs = self._unroll(name, call, scope)
            for at, output in enumerate(names):
                if output:
                    tensors[output] = outputs[at]
        except MismatchError as error:
            raise self._fault(name, op, f"{error}. Check the sizes given with --shape and --dim") from None
        except MALFORMED:
            raise self._fault(name, op, _NOT_AS_DEFINED) from None
        return True

    def _fault(self, name: str, op: str, what: str) -> InputError:
        return InputError(about_node(self._source, name, op, what))

    def _unshaped(self, name: str, op: str, what: str) -> UnshapedError:
        return UnshapedError(about_node(self._source, name, op, what))

    def _add_constant(self, proto: NodeProto, scope: Scope) -> None:
        """Half the nodes of some exports are constants, so they take a short way."""
        name = f"{scope.prefix}{proto.name or f'Constant#{len(scope.nodes)}'}"
        try:
            output, attrs = proto.output[0], read_attributes(proto.attribute, scope.caller_attrs)
            scope.tensors[output] = tensor = self._constant(scope.prefix + output, attrs)
        except MALFORMED:
            raise self._fault(name, "Constant", _NOT_AS_DEFINED) from None
        scope.nodes.append(Node(name, "Constant", "", (), (tensor,), attrs))

    def _constant(self, name: str, attrs: dict[str, Any]) -> Tensor:
        ((kind, value),) = attrs.items()
        if kind == "value":
            return self._stored(name, value)
        if kind == "sparse_value":
            return Tensor(name, NAMES[value.values.data_type], tuple(value.dims), True)
        if kind not in _LISTED_CONSTANTS:
            return Tensor(name, "string", np.shape(value), True)
        tensor = Tensor(name, _LISTED_CONSTANTS[kind], np.shape(value), True)
        self.constants.known[tensor] = np.array(value, tensor.dtype)
        return tensor

    def _inner(self, scope: Scope, name: str, nodes: list[Node]) -> Scope:
        tensors = ChainMap({}, scope.tensors)
        return structs.replace(scope, tensors=tensors, nodes=nodes, prefix=f"{name}/", depth=scope.depth + 1)

    def _inline(self, function: FunctionProto, name: str, call: Call, scope: Scope) -> tuple[Tensor, ...]:
        tensors = dict.fromkeys(["", *function.input], ABSENT) | dict(
            zip(function.input, call.inputs, strict=False)
        )
        attrs = read_attributes(function.attribute_proto, None) | dict(call.attrs)
        inner = Scope(tensors, scope.nodes, f"{name}/", attrs, scope.depth + 1)
        return self._add_nodes(function.node, function.output, inner)

    def _add_operator(
        self, name: str, domain: str, call: Call, names: list[str], captured: Sequence[Tensor], scope: Scope
    ) -> tuple[Tensor, ...]:
        op, body = call.op, None
        if op in CONTROL and not domain:
            typed, body = self._nested(name, call, scope)
        else:
            typed = self.inference.outputs(name, domain, call, names)
        inputs = (*call.inputs, *captured) if captured else call.inputs
        constant = op not in _RANDOM
        for tensor in inputs:
            if not tensor.constant:
                constant = op == "Shape" or op == "Size"
                break
        if not any(names):
            raise MismatchError("it has no output")
        made = []
        for at, output in enumerate(names):
            if output and typed[at][0] and min(typed[at][0]) < 0:
                raise MismatchError(f"its output would have the sizes {typed[at][0]}")
            made.append(
                Tensor(scope.prefix + output, typed[at][1], typed[at][0], constant) if output else ABSENT
            )
        node = Node(name, op, domain, inputs, tuple(made), call.attrs, body)
        scope.nodes.append(node)
        if constant:
            for tensor in made:
                self.constants.origins[tensor] = node
        if call.items is not None:
            self._sequences[made[0]] = call.items
        return node.outputs

    def _subgraph_shaper(self, name: str, scope: Scope, nodes: list[Node] | None = None) -> ShapeGraph:
        """Return a function that shapes a subgraph of the node `name`, into `nodes` or a list of its own."""

        def shape_graph(
            graph: GraphProto, inputs: Sequence[Tensor]
        ) -> tuple[tuple[Node, ...], tuple[Tensor, ...]]:
            inner = self._inner(scope, name, [])
            inner.tensors.update(zip([value.name for value in graph.input], inputs, strict=True))
            outputs = self.add_graph(graph, inner)
            if nodes is not None:
                nodes.extend(inner.nodes)
            return tuple(inner.nodes), outputs

        return shape_graph

    def _unroll(self, name: str, call: Call, scope: Scope) -> Sequence[Tensor]:
        """Add every trip of a loop as nodes of its own, and return its final state."""
        stepped = step_through(call, self._subgraph_shaper(name, scope, scope.nodes))
        if stepped is None or len(stepped[1]) < call.output_count:
            what = (
                "its state changes shape, and its trips cannot be spelt out. Time it with `perfcast measure`"
            )
            raise self._unshaped(name, call.op, what)
        return stepped[1]

    def _nested(self, name: str, call: Call, scope: Scope) -> tuple[Sequence[Typed], Body]:
        try:
            typed, body, notice = CONTROL[call.op](call, self._subgraph_shaper(name, scope))
        except UndecidedError as error:  # given only its outputs' shapes, the work inside would go uncounted
            what = f"the shape of its output depends on {error}. Time it with `perfcast measure`"
            raise self._unshaped(name, call.op, what) from None
        if notice:
            self.notices.append(f"Node {name!r} ({call.op}) {notice}.")
        return typed, body
