"""ONNX's own inference, for standard operators that have no rule of ours."""

from perfcast.network.attributes import make_attribute
from perfcast.network.dtypes import CODES, NAMES
from perfcast.network.graph import ABSENT
from perfcast.network.proto import NodeProto
from perfcast.network.shapes.call import Call, MismatchError, Typed, UndecidedError


def infer_with_onnx(call: Call, domain: str, version: int) -> list[Typed] | None:
    """Return the outputs as ONNX infers them, or None if ONNX does not know the operator."""
    import onnx

    try:
        schema = onnx.defs.get_schema(call.op, version, domain)
    except onnx.defs.SchemaError:
        return None
    names = ["" if tensor is ABSENT else f"in{at}" for at, tensor in enumerate(call.inputs)]
    outputs = [f"out{at}" for at in range(call.output_count)]
    node = NodeProto(op_type=call.op, domain=domain, input=names, output=outputs)
    node.attribute.extend(make_attribute(name, value) for name, value in call.attrs.items())
    types, data = {}, {}
    for name, tensor in zip(names, call.inputs, strict=True):
        types[name] = onnx.helper.make_tensor_type_proto(CODES[tensor.dtype], tensor.shape)
        if tensor.elements <= 64 and (array := call.constants.get(tensor)) is not None:
            data[name] = onnx.numpy_helper.from_array(array, name)
    try:
        inferred = onnx.shape_inference.infer_node_outputs(schema, node, types, data)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
        raise MismatchError(str(error).splitlines()[0]) from None
    results = []
    for name in outputs:
        found = inferred.get(name, onnx.TypeProto()).tensor_type
        if not found.HasField("shape") or not all(dim.HasField("dim_value") for dim in found.shape.dim):
            raise UndecidedError("something that ONNX cannot infer, and may be data-dependent")
        results.append((tuple(dim.dim_value for dim in found.shape.dim), NAMES[found.elem_type]))
    return results
