"""Shapes of attention as one operator: ONNX's own, and ONNX Runtime's contrib ones."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from perfcast.network.graph import ABSENT, Tensor
from perfcast.network.shapes.call import Call, Typed, rule

ATTENTIONS = frozenset({"Attention", "QAttention", "MultiHeadAttention", "GroupQueryAttention"})


class Heads(NamedTuple):
    """An attention's sizes. `keys` includes the past; `projected` is the width of an input to project."""

    batch: int
    heads: int
    key_heads: int
    queries: int
    keys: int
    key_width: int
    value_width: int
    projected: int = 0


def attention_sizes(op: str, inputs: Sequence[Tensor], attrs: Mapping[str, Any]) -> Heads:
    """Return the sizes of any of `ATTENTIONS`."""
    given = [*inputs, *[ABSENT] * 9]
    query, key, value = (tensor.shape for tensor in given[:3])

    def past(index: int) -> int:
        return 0 if given[index] is ABSENT else given[index].shape[-2]

    if "num_heads" not in attrs:  # ONNX's own
        if len(query) == 4:
            return Heads(query[0], query[1], key[1], query[2], key[2] + past(4), query[3], value[3])
        heads, shared = attrs["q_num_heads"], attrs["kv_num_heads"]
        return Heads(
            query[0], heads, shared, query[1], key[1] + past(4), query[2] // heads, value[2] // shared
        )
    (batch, queries), heads = query[:2], attrs["num_heads"]
    if op == "GroupQueryAttention":
        shared = attrs["kv_num_heads"]
        width = query[2] // (heads + 2 * shared if given[1] is ABSENT else heads)
        return Heads(batch, heads, shared, queries, queries + past(3), width, width)
    if op == "MultiHeadAttention":
        width = query[-1] if len(query) == 5 else query[2] // heads
        keys = queries if given[1] is ABSENT else key[2 if len(key) == 4 else 1]
        value_width = value[2] // heads if len(value) == 3 else value[3] if len(value) == 4 else width
        return Heads(batch, heads, heads, queries, keys + past(6), width, value_width)
    widths = attrs.get("qkv_hidden_sizes") or [key[1] // 3] * 3
    keys = queries + past(8 if op == "QAttention" else 4)
    return Heads(batch, heads, heads, queries, keys, widths[0] // heads, widths[2] // heads, query[2])


@rule(" ".join(ATTENTIONS))
def _attention(call: Call) -> list[Typed]:
    size = attention_sizes(call.op, call.inputs, call.attrs)
    dtype = call.inputs[2 if call.op == "QAttention" else 0].dtype
    cache = (size.batch, size.key_heads, size.keys)
    shapes: list[tuple[int, ...]] = [(size.batch, size.queries, size.heads * size.value_width)]
    if len(call.inputs[0].shape) == 4:
        shapes = [(size.batch, size.heads, size.queries, size.value_width)]
    if size.projected:
        shapes.append((2, *cache, size.key_width))
    else:
        scores = (size.batch, size.heads, size.queries, size.keys)
        shapes += [(*cache, size.key_width), (*cache, size.value_width), scores]
    return [(shape, dtype) for shape in shapes]


@rule("EmbedLayerNormalization QEmbedLayerNormalization")
def _embedding(call: Call) -> list[Typed]:
    tokens, table = call.inputs[0].shape, call.inputs[2]
    embedded = ((*tokens, table.shape[1]), "float32" if call.op.startswith("Q") else table.dtype)
    return [embedded, (tokens[:1], "int32"), embedded]
