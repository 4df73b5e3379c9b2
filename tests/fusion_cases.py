"""Small networks and accelerators for the tests of `fusion`, and a slow simulation to check it against."""

import itertools
import math
import os
from pathlib import Path

import pytest
from hypothesis import strategies as st

from perfcast import fusion
from perfcast.core.documents import Document
from perfcast.fusion.workload.table import read_table

META = "Meta_prototype_DF"
OVERLAPS = ("recompute", "cache-x", "cache-xy")
_PLACES = [parent / "shared" / "data" for parent in Path(__file__).resolve().parents]
DATA = Path(os.environ.get("PERFCAST_DATA") or next((p for p in _PLACES if p.is_dir()), "shared/data"))
needs_data = pytest.mark.skipif(not (DATA / "fusion").is_dir(), reason="no reference data")


def conv(inputs, outputs, taps=(3, 3), **keys):
    return {"op": "conv", "dims": {"K": outputs, "C": inputs, "FY": taps[0], "FX": taps[1]}, **keys}


def table(layers, rows, columns, channels=None):
    """Layers read the one before unless they say otherwise."""
    listed = [{"id": at, "inputs": [at - 1], **layer} for at, layer in enumerate(layers)]
    listed[-1]["dims"] = listed[-1]["dims"] | {"OY": rows, "OX": columns}
    first = listed[0]["dims"]
    return {
        "name": "net",
        "input": {"channels": channels or first.get("C", 1) * first.get("G", 1)},
        "layers": listed,
    }


def network(*arguments, **keys):
    return read_table(Document("net.yaml", table(*arguments, **keys), {}))


def chain(rows=8, columns=8):
    return network([conv(3, 16), conv(16, 8, (1, 1)), conv(8, 4)], rows, columns)


def residual(rows=6, columns=6):
    same = {"padding_yx": [1, 1]}
    add = {"op": "add", "inputs": [0, 2], "dims": {"G": 8}}
    return network([conv(2, 8, **same), conv(8, 8, **same), conv(8, 8, **same), add], rows, columns)


def small_buffers(name=META, activation_bytes=(256, 1024), weight_bytes=(128, 512)):
    """A preset so small that little networks spill from one level to the next."""
    design = fusion.load_hardware(name)
    for operand, sizes in (("O", activation_bytes), ("I2", weight_bytes)):
        for at, size in zip(reversed(design.singles(operand)[:-1]), reversed(sizes), strict=False):
            design = design.resized(design.memories[at].name, size)
    return design


@st.composite
def networks(draw, *, wild=False):
    """Plain, depthwise, pooling and residual blocks. If `wild`, padding may be wider than the window."""
    layers, channels = [], draw(st.integers(1, 5))

    def window(same=False):
        taps = [draw(st.sampled_from([1, 3] if same else [1, 2, 3, 4])) for _ in "yx"]
        dilation = [draw(st.sampled_from([1, 1, 2])) for _ in "yx"]
        if same:
            return taps, {
                "dilation_yx": dilation,
                "padding_yx": [t // 2 * d for t, d in zip(taps, dilation, strict=True)],
            }
        padding = [[draw(st.integers(0, t + 1 if wild else (t - 1) // 2)) for _ in "ba"] for t in taps]
        return taps, {
            "dilation_yx": dilation,
            "padding_yx": padding,
            "stride_yx": [draw(st.sampled_from([1, 1, 2])) for _ in "yx"],
        }

    for kind in draw(
        st.lists(st.sampled_from(["conv", "conv", "depthwise", "pool", "residual"]), min_size=1, max_size=3)
    ):
        taps, keys = window(same=kind == "residual")
        width = draw(st.integers(1, 40))
        if kind == "conv":
            layers.append(conv(channels, width, taps, **keys))
            channels = width
        elif kind == "residual":
            fork = len(layers) - 1
            layers += [conv(channels, width, taps, **keys), conv(width, channels, taps, **keys)]
            layers.append({"op": "add", "inputs": [fork, fork + 2], "dims": {"G": channels}})
        else:
            layers.append({"op": kind, "dims": {"G": channels, "FY": taps[0], "FX": taps[1]}, **keys})
    return network(layers, draw(st.integers(1, 7)), draw(st.integers(1, 7)))


tiles = st.tuples(st.integers(1, 8), st.integers(1, 8))
overlaps = st.sampled_from(OVERLAPS)


def _pieces(total, size):
    edges = [0, *range(total % size or size, total + 1, size)]
    return [range(start, stop) for start, stop in itertools.pairwise(edges)]


def _touched(pixels, edge, size):
    """The real input pixels under the windows of `pixels`."""
    y, x = edge.windows
    taps = {
        (row * y.stride + i * y.dilation - y.before, column * x.stride + j * x.dilation - x.before)
        for row, column in pixels
        for i in range(y.taps)
        for j in range(x.taps)
    }
    return {(row, column) for row, column in taps if 0 <= row < size[0] and 0 <= column < size[1]}, taps


def _box(pixels, size):
    rows, columns = zip(*pixels, strict=True)
    spans = [
        range(max(min(own), 0), min(max(own) + 1, total))
        for own, total in zip((rows, columns), size, strict=True)
    ]
    return set(itertools.product(*spans))


def simulate(workload, first, last, tile, overlap):
    """Return the MACs, and the bytes read and written in DRAM, of one stack whose data all fit on chip.

    It visits every tile, and keeps the very pixels that have been computed in sets.
    """
    macs, read_bits, stored = 0, sum(layer.weight_bits for layer in workload.layers[first : last + 1]), {}
    output = workload.layers[last].output
    for rows in _pieces(output.size[0], tile[1]):
        stored = stored if overlap == "cache-xy" else {}
        for columns in _pieces(output.size[1], tile[0]):
            stored = {} if overlap == "recompute" else stored
            wanted = {last: set(itertools.product(rows, columns))}
            while wanted:
                source = max(wanted)
                tensor = workload.feature_map(source)
                new = _box(wanted.pop(source), tensor.size) - stored.setdefault(source, set())
                stored[source] |= new
                if source < first:
                    read_bits += len(new) * tensor.planes * tensor.bits
                elif new:
                    layer = workload.layers[source]
                    macs += len(new) * layer.count("B", "G", "K", "C", "FY", "FX")
                    for edge in layer.edges:
                        taps = _touched(new, edge, workload.feature_map(edge.source).size)[1]
                        wanted.setdefault(edge.source, set()).update(taps)
    return macs, read_bits / 8, output.planes * math.prod(output.size) * output.bits / 8


def used_bytes(workload):
    """The weights, and the input pixels that some output depends on."""
    last = len(workload.layers) - 1
    wanted = {last: set(itertools.product(*map(range, workload.layers[last].output.size)))}
    total_bits = 0
    for source in range(last, -1, -1):
        layer = workload.layers[source]
        total_bits += layer.weight_bits * bool(wanted[source])
        for edge in layer.edges:
            real = _touched(wanted[source], edge, workload.feature_map(edge.source).size)[0]
            wanted.setdefault(edge.source, set()).update(real)
    return (total_bits + len(wanted[-1]) * workload.inputs[-1].planes * workload.inputs[-1].bits) / 8
