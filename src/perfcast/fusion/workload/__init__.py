"""Networks as the cost model sees them, from ONNX or from a layer table."""
