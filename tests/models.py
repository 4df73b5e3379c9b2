"""Small models written in ONNX's text form, and the reference graphs where they are at hand."""

import json
from pathlib import Path

import onnx
import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared" / "data" / "latency"
GRAPHS = SHARED / "onnx_graphs"
needs_data = pytest.mark.skipif(not GRAPHS.is_dir(), reason="the reference data is not here")
_ENTRIES = json.loads((GRAPHS / "manifest.json").read_text()) if GRAPHS.is_dir() else []
each_graph = pytest.mark.parametrize("entry", _ENTRIES, ids=[entry["name"] for entry in _ENTRIES])


def parse(text, opset=17, **weights):
    """Return the model of a graph's text. Each of `weights` is a shape, whose data is absent."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1, "own": 1]>'
    model = onnx.parser.parse_model(header + text)
    for name, shape in weights.items():
        tensor = model.graph.initializer.add(name=name, data_type=onnx.TensorProto.FLOAT, dims=shape)
        tensor.data_location = onnx.TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value="absent.bin")
    return model


def saved(model, path):
    path.write_bytes(model.SerializeToString())
    return path


def with_rare_operator():
    """No generated network holds a Det."""
    return parse("g (float[64,24,24] x) => (float[64] y) { r = Relu(x) [rare] y = Det(r) }")
