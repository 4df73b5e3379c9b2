"""ONNX in, our own shaped graph out. The only package that touches the ONNX format."""
