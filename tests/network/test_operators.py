"""Our shapes and constant values against ONNX's own conformance cases."""

import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.case.node import collect_testcases

from perfcast.core.errors import InputError
from perfcast.network.inputs import Binding
from perfcast.network.shapes import RULES
from perfcast.network.shaping import shape_model
from perfcast.network.source import open_model

DATA_DEPENDENT = {"NonMaxSuppression", "Unique", "Compress"}


@pytest.fixture(scope="module")
def cases():
    """Each case with its inputs as initializers, so that shapes may depend on their values."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        found = collect_testcases(None)
    result = []
    for case in found:
        inputs, outputs = case.data_sets[0]
        ops = {node.op_type for node in case.model.graph.node}
        plain = all(isinstance(value, np.ndarray | np.generic) for value in (*inputs, *outputs))
        # Spelt out in half precision, these lose the very digits that they are meant to test.
        plain &= "small_log_probability_float16" not in case.name
        if plain and ops <= {*RULES, "Constant"} and not ops & DATA_DEPENDENT:
            for declared, value in zip(case.model.graph.input, inputs, strict=True):
                case.model.graph.initializer.append(
                    onnx.numpy_helper.from_array(np.asarray(value), declared.name)
                )
            result.append((case.name, case.model, outputs))
    return result


def test_shapes_types_and_values_are_those_of_the_standard(cases):
    wrong, evaluated = [], 0
    for name, model, expected in cases:
        try:
            graph = shape_model(open_model(model), Binding())
        except InputError as error:
            wrong.append((name, str(error)))
            continue
        for tensor, truth in zip(graph.outputs, expected, strict=True):
            value = graph.contents.get(tensor)
            evaluated += value is not None
            if tensor.shape != truth.shape or (
                truth.dtype.kind in "biuf" and tensor.dtype != truth.dtype.name.replace("_", "")
            ):
                wrong.append((name, tensor.shape, tensor.dtype))
            elif value is not None and not np.allclose(value, truth, rtol=1e-2, atol=1e-5, equal_nan=True):
                wrong.append((name, "value"))
    assert not wrong, str(wrong)
    assert len(cases) > 1000
    assert evaluated > 300
