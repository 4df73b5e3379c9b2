"""Shapes of If, Loop and Scan, which hold graphs of their own."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from perfcast.network.graph import Body, Node, Tensor
from perfcast.network.proto import GraphProto
from perfcast.network.shapes.call import Call, Typed, UndecidedError, axis_of
from perfcast.network.work import total_work

ShapeGraph: TypeAlias = Callable[[GraphProto, Sequence[Tensor]], tuple[tuple[Node, ...], tuple[Tensor, ...]]]
"""Returns the nodes and outputs of a subgraph, given its inputs."""
Nested: TypeAlias = tuple[list[Typed], Body, str | None]
"""The outputs, the body, and a notice if something was assumed."""

_MOST_TRIPS = 10_000_000
_MOST_TRIPS_SIMULATED = 2_000


class ChangingStateError(Exception):
    """A loop's state changes shape from trip to trip, so no one body stands for all trips."""


def _typed(tensors: Sequence[Tensor]) -> list[Typed]:
    return [(tensor.shape, tensor.dtype) for tensor in tensors]


def _varying(tensor: Tensor) -> Tensor:
    return Tensor(tensor.name, tensor.dtype, tensor.shape)


def undecided_if(call: Call, shape_graph: ShapeGraph) -> Nested:
    """Return the dearer branch of an If whose condition depends on the data."""
    branches = [Body(*shape_graph(call.attrs[name], ()), 1) for name in ("then_branch", "else_branch")]
    if _typed(branches[0].outputs) != _typed(branches[1].outputs):
        raise UndecidedError(call.constants.obstacle(call.inputs[0]))
    dearer = max(branches, key=lambda branch: total_work(branch.nodes).operations)
    return _typed(dearer.outputs), dearer, "chooses a branch by the data; the dearer one is counted"


def loop(call: Call, shape_graph: ShapeGraph) -> Nested:
    """Return the body of a Loop whose state keeps its shapes."""
    counter, go_on = Tensor("trip", "int64", ()), Tensor("go_on", "bool", ())
    state = call.inputs[2:]
    if any(tensor in call.sequences for tensor in state):
        raise ChangingStateError
    nodes, outputs = shape_graph(call.attrs["body"], [counter, go_on, *map(_varying, state)])
    final, scanned = outputs[1 : 1 + len(state)], outputs[1 + len(state) :]
    if _typed(final) != _typed(state):
        raise ChangingStateError
    limit = call.constants.get(call.inputs[0])
    most = _MOST_TRIPS if limit is None else min(int(limit.item()), _MOST_TRIPS)
    copies = [node.outputs[0] for node in nodes if node.op == "Identity" and node.inputs[0] is go_on]
    passed_on = outputs[0] in (go_on, *copies) and call.constants.get(call.inputs[1]) != 0
    steady = not call.has(1) or passed_on
    stepped = None if steady and most < _MOST_TRIPS else step_through(call, shape_graph)
    trips = stepped[0] if stepped else most if steady and most < _MOST_TRIPS else None
    notice = None
    if trips is None:
        if most == _MOST_TRIPS:
            raise UndecidedError("its number of trips, which is data-dependent")
        trips, notice = most, f"may stop early; all {most} trips are counted"
    stacked = [((trips, *tensor.shape), tensor.dtype) for tensor in scanned]
    return _typed(final) + stacked, Body(nodes, outputs, trips), notice


def step_through(call: Call, shape_graph: ShapeGraph) -> tuple[int, Sequence[Tensor]] | None:
    """Return the trips and the final state of a loop whose end follows from counters alone, or None."""
    condition, *state = call.inputs[1:]
    limit = call.constants.get(call.inputs[0])
    if limit is None and call.has(0):
        return None
    for trip in range(_MOST_TRIPS_SIMULATED + 1):
        go_on = call.constants.get(condition) if call.has(1) else np.array(True)
        if limit is not None and trip >= limit.item():
            return trip, state
        if go_on is None or not go_on.item():
            return None if go_on is None else (trip, state)
        counter, still = Tensor("trip", "int64", (), True), Tensor("go_on", "bool", (), True)
        call.constants.known |= {counter: np.array(trip, np.int64), still: np.array(True)}
        condition, *state = shape_graph(call.attrs["body"], [counter, still, *state])[1][: 1 + len(state)]
    return None


def scan(call: Call, shape_graph: ShapeGraph) -> Nested:
    """Return the body of a Scan, which runs once for each slice of its inputs."""
    if call.opset < 9:
        raise UndecidedError("the batched form of opset 8, which perfcast does not read")
    carried = len(call.inputs) - call.attrs["num_scan_inputs"]
    inputs, trips = list(map(_varying, call.inputs[:carried])), 0
    for at, tensor in enumerate(call.inputs[carried:]):
        axis = axis_of(_axis(call, "scan_input_axes", at), len(tensor.shape))
        trips = tensor.shape[axis]
        inputs.append(Tensor(tensor.name, tensor.dtype, tensor.shape[:axis] + tensor.shape[axis + 1 :]))
    nodes, outputs = shape_graph(call.attrs["body"], inputs)
    results = _typed(outputs[:carried])
    for at, tensor in enumerate(outputs[carried:]):
        axis = axis_of(_axis(call, "scan_output_axes", at), len(tensor.shape) + 1)
        results.append(((*tensor.shape[:axis], trips, *tensor.shape[axis:]), tensor.dtype))
    return results, Body(nodes, outputs, trips), None


def _axis(call: Call, name: str, at: int) -> int:
    return int(call.attrs[name][at]) if name in call.attrs else 0


CONTROL: dict[str, Callable[[Call, ShapeGraph], Nested]] = {"If": undecided_if, "Loop": loop, "Scan": scan}
