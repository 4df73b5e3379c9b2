"""Tells from its contents what a file is."""

import os
import zlib
from typing import Literal, TypeAlias

from perfcast.core.documents import read_text
from perfcast.core.errors import InputError
from perfcast.core.files import open_regular
from perfcast.core.table import column_key
from perfcast.split import plans
from perfcast.split.inputs.lookup import LIMIT_BYTES
from perfcast.split.plans import KIND

Kind: TypeAlias = Literal["model", "lookup", "blocks", "graph", "profile", "plan"]
NAMES: dict[Kind, str] = {
    "model": "an ONNX model",
    "lookup": "a lookup table",
    "blocks": "a block table",
    "graph": "a dnn-partitioning graph",
    "profile": "a PipeDream profile",
    "plan": "a plan",
}

_HEAD_BYTES = 20_000
_MARKS: tuple[tuple[Kind, tuple[str, ...]], ...] = (
    ("profile", ("compute_time",)),
    ("lookup", ("split_point", "exec_time", "network_transfer")),
    ("blocks", ("flops", "param_memory", "activation_size")),
)


def recognise(source: object) -> Kind:
    """Return the kind of input that `source` is."""
    if not isinstance(source, str | os.PathLike) or (path := os.fspath(source)).startswith("example:"):
        return "model"
    with open_regular(path) as file:
        head = file.read(_HEAD_BYTES)
    if head.startswith(b"\x08") or path.lower().endswith(".onnx"):  # a model starts with its IR version
        return "model"
    if head.startswith(b"\x1f\x8b"):
        try:
            head = zlib.decompressobj(zlib.MAX_WBITS | 16).decompress(head, _HEAD_BYTES)
        except zlib.error:
            head = read_text(path, LIMIT_BYTES).encode()
    # The marks are ASCII, so this finds them in UTF-16 and UTF-32 too.
    text = head.replace(b"\0", b"").decode("ascii", "ignore")
    if text.lstrip().startswith("{"):
        return "plan" if KIND in text or KIND in read_text(path, plans.LIMIT_BYTES) else "graph"
    words = column_key(text)
    for kind, marks in _MARKS:
        if any(mark in words for mark in marks):
            return kind
    raise InputError(f"{path}: this is none of: {', '.join([*NAMES.values()][:-1])}. Give one of these.")
