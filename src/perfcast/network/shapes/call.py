"""What a shape rule is given, and the table of rules."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from msgspec import Struct

from perfcast.core.units import format_shape
from perfcast.network.folding import Constants
from perfcast.network.graph import ABSENT, Array, Shape, Tensor

Typed: TypeAlias = tuple[Shape, str]


class MismatchError(Exception):
    """The inputs of a node do not fit together."""


class UndecidedError(Exception):
    """The shape of a node's output depends on something that is not known; the text says on what."""


class Call(Struct):
    """A node whose inputs have shapes and whose outputs do not yet."""

    op: str
    inputs: tuple[Tensor, ...]
    attrs: Mapping[str, Any]
    output_count: int
    opset: int
    constants: Constants
    sequences: dict[Tensor, tuple[Shape, ...]]
    """The shapes of the items of each sequence. A sequence passes as one flat tensor."""
    items: tuple[Shape, ...] | None = None
    """Set by a rule whose output is a sequence."""

    def has(self, index: int) -> bool:
        """Return whether an optional input is given."""
        return index < len(self.inputs) and self.inputs[index] is not ABSENT

    def value(self, index: int) -> Array:
        """Return the contents of an input that the output's shape depends on."""
        array = self.constants.get(self.inputs[index])
        if array is None:
            raise UndecidedError(self.constants.obstacle(self.inputs[index]))
        return array

    def listed(self, name: str, index: int) -> list[Any]:
        """Return an argument that is an attribute in old opsets and an input in new ones; [] if neither."""
        if self.has(index):
            return self.value(index).reshape(-1).tolist()
        return list(self.attrs.get(name, ()))


Rule: TypeAlias = Callable[[Call], Sequence[Typed]]
RULES: dict[str, Rule] = {}
"""By operator name. ONNX Runtime's contrib operators share the table; `com.microsoft.X` comes before `X`."""


def rule(ops: str) -> Callable[[Rule], Rule]:
    """Register a function as the rule of the operators named, separated by spaces."""

    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(ops.split(), function))
        return function

    return register


def broadcast(*shapes: Shape) -> Shape:
    """Return the shape that `shapes` broadcast to."""
    result = shapes[0]
    for shape in shapes[1:]:
        if shape == result or not shape:
            continue
        rank = max(len(result), len(shape))
        left, right = (1,) * (rank - len(result)) + result, (1,) * (rank - len(shape)) + shape
        if any(a != b and a != 1 and b != 1 for a, b in zip(left, right, strict=True)):
            raise MismatchError(f"{format_shape(result)} and {format_shape(shape)} do not broadcast")
        result = tuple([b if a == 1 else a for a, b in zip(left, right, strict=True)])
    return result


def axis_of(axis: int, rank: int) -> int:
    """Return `axis` counted from the front."""
    if not -rank <= axis < rank:
        raise MismatchError(f"axis {axis} is outside a tensor of rank {rank}")
    return axis % rank


def resized(shape: Shape, axis: int, size: int) -> Shape:
    """Return `shape` with one size replaced."""
    axis = axis_of(axis, len(shape))
    return (*shape[:axis], size, *shape[axis + 1 :])
