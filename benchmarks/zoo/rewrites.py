"""ONNX Runtime's own quantisers and optimisers, each applied to a file in place."""

from pathlib import Path

import onnx
from manifest import Shapes, made_up_inputs, open_session
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers import optimizer


class _OneBatch(quantization.CalibrationDataReader):
    def __init__(self, path: Path, shapes: Shapes):
        self.batches = iter([made_up_inputs(open_session(path), shapes)])

    def get_next(self):
        return next(self.batches, None)


def _quantise_static(path: Path, shapes: Shapes, form: QuantFormat, activations: QuantType) -> None:
    quantization.quant_pre_process(path, path, skip_symbolic_shape=True)
    batch = _OneBatch(path, shapes)
    quantization.quantize_static(path, path, batch, quant_format=form, activation_type=activations)


def qdq_int8(path: Path, shapes: Shapes) -> None:
    _quantise_static(path, shapes, QuantFormat.QDQ, QuantType.QInt8)


def qdq_uint8(path: Path, shapes: Shapes) -> None:
    _quantise_static(path, shapes, QuantFormat.QDQ, QuantType.QUInt8)


def qoperator(path: Path, shapes: Shapes) -> None:
    _quantise_static(path, shapes, QuantFormat.QOperator, QuantType.QUInt8)


def dynamic_int8(path: Path, _shapes: Shapes) -> None:
    quantization.quantize_dynamic(path, path)


def dynamic_uint8(path: Path, _shapes: Shapes) -> None:
    """Older runtimes have ConvInteger for unsigned weights only."""
    quantization.quantize_dynamic(path, path, weight_type=QuantType.QUInt8)


def four_bit(path: Path, _shapes: Shapes) -> None:
    quantiser = MatMulNBitsQuantizer(onnx.load(path), block_size=32, is_symmetric=True)
    quantiser.process()
    quantiser.model.save_model_to_file(str(path))


def fuse_bert(path: Path, _shapes: Shapes) -> None:
    optimizer.optimize_model(str(path), model_type="bert", opt_level=0).save_model_to_file(str(path))
