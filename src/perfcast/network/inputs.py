"""Gives every input of a model a fixed shape."""

import re
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import TypeAlias

from msgspec import Struct

from perfcast.core.errors import InputError
from perfcast.core.units import format_shape
from perfcast.network.dtypes import NAMES
from perfcast.network.graph import Shape, Tensor
from perfcast.network.source import Source

Declared: TypeAlias = tuple[int | str, ...]
"""Sizes as the file gives them: a number, a name, or an empty name."""

LARGEST_SIZE = 2**40
_BATCH_LETTERS = re.compile(r"n|b|bs|bsz", re.IGNORECASE)
_MADE_UP_NAME = re.compile(r"|unk__\d+|s\d+|.*dynamic_axes_\d+|.*_dim_?0")
_LENGTH_NAME = re.compile(r"seq|len|time|step|frame|sample|token|node|edge|point|^t$", re.IGNORECASE)
_TERM = re.compile(r"\s*([+-]?)\s*(?:(\d+)\s*\*\s*)?(\w+)\s*")


class Binding(Struct, frozen=True):
    """The sizes that the user gave: whole shapes by tensor name, and free dimensions by name."""

    shapes: Mapping[str, Shape] = {}
    dims: Mapping[str, int] = {}

    @classmethod
    def of(cls, shapes: Mapping[str, Sequence[int]] | None, dims: Mapping[str, int] | None) -> "Binding":
        """Return a checked binding from plain lists, tuples and numbers."""
        return cls(
            {name: _checked(name, shape) for name, shape in (shapes or {}).items()},
            {name: _checked(name, [size])[0] for name, size in (dims or {}).items()},
        )


def _checked(name: str, sizes: Sequence[int]) -> Shape:
    whole = hasattr(sizes, "__iter__") and all(isinstance(size, Integral) for size in sizes)
    if not whole or not all(0 <= size <= LARGEST_SIZE for size in sizes):
        raise InputError(f"{name}: {sizes!r} cannot be used. Sizes are whole numbers from 0 to 2^40.")
    return tuple(map(int, sizes))


def declared_inputs(source: Source) -> dict[str, tuple[str, Declared | None]]:
    """Return the type and declared shape of each input that is no initializer."""
    graph = source.model.graph
    stored = {tensor.name for tensor in graph.initializer} | {s.values.name for s in graph.sparse_initializer}
    inputs = {}
    for value in graph.input:
        if value.name in stored:
            continue
        tensor = value.type.tensor_type
        if tensor.elem_type not in NAMES:
            raise InputError(
                f"{source.name}: input {value.name!r} is not a tensor. Export it with tensor inputs."
            )
        sizes = tuple(
            dim.dim_value if dim.dim_value > 0 or (dim.HasField("dim_value") and not dim.dim_value and axis)
            else str(dim.dim_param).strip("?").removeprefix("None")
            for axis, dim in enumerate(tensor.shape.dim)
        )  # fmt: skip
        inputs[value.name] = (NAMES[tensor.elem_type], sizes if tensor.HasField("shape") else None)
    return inputs


class _FreeDimensions:
    """The free dimensions of one model, and which of them are its batch."""

    def __init__(self, declared: Sequence[Declared]) -> None:
        symbols = {size for sizes in declared for size in sizes if isinstance(size, str) and size}
        self.names = symbols | {word for symbol in symbols for word in re.findall(r"[^\W\d]\w*", symbol)}
        leading = {sizes[0] for sizes in declared if len(sizes) > 1 and isinstance(sizes[0], str)}
        # A lone letter is the batch of [N, 3] or [T, N, 3], but counts points in [1, N, 3].
        early = {size for sizes in declared if sizes and isinstance(sizes[0], str) for size in sizes[:2]}
        self.batch = {name for name in symbols if name.isidentifier() and "batch" in name.lower()}
        self.batch = self.batch or {
            name for name in symbols if name in early and _BATCH_LETTERS.fullmatch(str(name))
        }
        unnamed = {str(name) for name in leading if _MADE_UP_NAME.fullmatch(str(name))}
        named = {str(name) for name in leading - unnamed}
        if not self.batch and len(named) == 1 and not _LENGTH_NAME.search(min(named)):
            self.batch = named
        self.batch |= unnamed if not self.batch else unnamed & {""}

    def meant_by(self, word: str) -> set[str]:
        """Return what `--dim word=...` sets: that name, the batch, or the one name that it starts."""
        if word in self.names:
            return {word} | (self.batch & {""} if word in self.batch else set())
        if word.lower() == "batch":
            return self.batch
        started = {
            name for name in self.names if name.isidentifier() and name.lower().startswith(word.lower())
        }
        return started if len(started) == 1 else set()


def accepted_dims(source: Source, words: Sequence[str]) -> list[str]:
    """Return those of `words` that name a free dimension of this model."""
    free = _FreeDimensions([sizes for _, sizes in declared_inputs(source).values() if sizes])
    return [word for word in words if free.meant_by(word)]


def bind_inputs(source: Source, binding: Binding) -> tuple[list[Tensor], list[str]]:
    """Return the inputs with fixed shapes, and notices about what was assumed."""
    declared = declared_inputs(source)
    free = _FreeDimensions([sizes for _, sizes in declared.values() if sizes])
    known: dict[str, int] = {}
    notices = []
    for word, size in binding.dims.items():
        if not free.meant_by(word):
            have = ", ".join(repr(name) for name in sorted(free.names)) or "none"
            raise InputError(
                f"{source.name}: it has no free dimension {word!r} (it has {have}). "
                "To change a fixed size, use --shape INPUT=1x3x224x224."
            )
        known |= dict.fromkeys(free.meant_by(word), size)
    for name, (_, sizes) in declared.items():
        if name in binding.shapes and sizes is not None:
            notices += _learn_from(source, name, sizes, binding.shapes[name], known)
    if empty := sorted(name for name in free.batch if known.get(name) == 0):
        raise InputError(f"{source.name}: the batch {empty[0]!r} is 0. Set it to 1 or more.")
    defaulted = free.batch - known.keys()
    inputs = []
    for name, (dtype, sizes) in declared.items():
        shape = binding.shapes.get(name)
        if shape is None:
            shape = _resolve(source, name, sizes, known | dict.fromkeys(defaulted, 1))
        inputs.append(Tensor(name, dtype, shape))
    if defaulted:
        named = "".join(f" {name!r}" for name in sorted(defaulted) if name)
        notices.append(f"The free batch dimension{named} was set to 1. Change it with --dim batch=N.")
    return inputs, notices


def _learn_from(source: Source, name: str, sizes: Declared, given: Shape, known: dict[str, int]) -> list[str]:
    written = format_shape([size if size != "" else "?" for size in sizes])
    if len(given) != len(sizes):
        raise InputError(
            f"{source.name}: input {name!r} is {written}, but --shape gives {format_shape(given)}. "
            f"Give {len(sizes)} sizes."
        )
    for axis, (size, value) in enumerate(zip(sizes, given, strict=True)):
        if isinstance(size, str) and (size or axis == 0) and known.setdefault(size, value) != value and size:
            raise InputError(
                f"{source.name}: dimension {size!r} is set to both {known[size]} and {value} "
                f"(input {name!r}). Make --shape and --dim agree."
            )
    changed = any(isinstance(size, int) and size != value for size, value in zip(sizes, given, strict=True))
    return [f"Input {name!r} is {written} in the file; {format_shape(given)} was used."] if changed else []


def _resolve(source: Source, name: str, sizes: Declared | None, known: Mapping[str, int]) -> Shape:
    if sizes is None:
        raise InputError(
            f"{source.name}: input {name!r} has no shape. Set it with --shape {name}=1x3x224x224."
        )
    values = [
        size if isinstance(size, int) else _evaluate(size, known) if size or axis == 0 else None
        for axis, size in enumerate(sizes)
    ]
    unset = [str(size) for size, value in zip(sizes, values, strict=True) if value is None]
    if unset:
        example = format_shape([128 if value is None else value for value in values])
        names = list(dict.fromkeys(unset))
        by_name = all(map(str.isidentifier, names))
        step = " ".join(f"--dim {dim}=128" for dim in names) if by_name else f"--shape {name}={example}"
        which = " and ".join(map(repr, filter(None, names))) or "without a name"
        raise InputError(f"{source.name}: input {name!r} has a free dimension {which}. Set it with {step}.")
    return _checked(f"{source.name}: input {name!r}", [value or 0 for value in values])


def _evaluate(symbol: str, known: Mapping[str, int]) -> int | None:
    """Return the size of a name, or of a sum such as `past + seq` or `2*frames - 1`."""
    if symbol in known:
        return known[symbol]
    terms = _TERM.findall(symbol)
    if not terms or _TERM.sub("", symbol) or not all(word in known or word.isdecimal() for *_, word in terms):
        return None
    return sum(
        int(f"{sign}{factor or 1}") * (known[word] if word in known else int(word))
        for sign, factor, word in terms
    )
