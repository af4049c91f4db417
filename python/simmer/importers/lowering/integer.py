"""Rewriting of each ONNX integer operator as the equivalent float operator and a `QuantizeLinear`."""

from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from simmer.importers.lowering.call import Call
from simmer.importers.lowering.views import View

_QLINEAR_KINDS = (
    "MatMul",
    "Add",
    "Mul",
    "GlobalAveragePool",
    "AveragePool",
    "Sigmoid",
    "LeakyRelu",
    "Softmax",
)
_FLOAT_KINDS = {f"QLinear{kind}": kind for kind in ("Conv", "Concat", *_QLINEAR_KINDS)} | {"QGemm": "Gemm"}
_DYNAMIC_PREFIXES = ("DynamicQuantize", "ConvInteger", "MatMulInteger")


def is_integer_operator(call: Call) -> bool:
    return call.kind.startswith(("QLinear", "QGemm", *_DYNAMIC_PREFIXES))


def convert_to_float(call: Call) -> tuple[Call, list[Any]]:
    """Return the float call, and its output's scale and zero point, which a float output lacks."""
    if call.kind not in _FLOAT_KINDS or call.attributes.get("channels_last"):
        raise ValueError("pass the float model, or one that is quantized statically in QDQ format")
    kind, inputs, bias = _FLOAT_KINDS[call.kind], call.inputs, None
    if kind == "Concat":
        operands, qparams = inputs[2:], inputs[:2]
    elif kind == "Gemm":
        operands, bias, qparams = inputs[:6], call.get_constant(6), inputs[7:]
    elif kind == "Conv":
        operands, qparams, bias = inputs[:6], inputs[6:8], call.get_constant(8)
    else:
        operands, qparams = inputs[:-2], inputs[-2:]
    is_output_axis_first = kind == "Conv" or bool(call.attributes.get("transB"))
    float_inputs = [
        _dequantize_operand(is_output_axis_first, *operands[index : index + 3])
        for index in range(0, len(operands), 3)
    ]
    if bias is not None:
        float_inputs.append(np.float32(bias * inputs[1] * inputs[4]))
    return replace_op_type(call, kind, float_inputs), qparams


def replace_op_type(call: Call, kind: str, inputs: list[Any]) -> Call:
    proto = onnx.NodeProto(op_type=kind, name=call.name, output=call.proto.output)
    proto.attribute.extend(call.proto.attribute)
    return replace(call, proto=proto, inputs=inputs)


def _dequantize_operand(
    is_output_axis_first: bool, value: Any, scale: np.ndarray, zero_point: np.ndarray | None
) -> Any:
    if isinstance(value, View):
        if value.dtype.kind != "f":
            raise ValueError("its input is not quantized by the model; pass a model that takes floats")
        return value  # `QuantizeLinear` passes real values on
    scale_shape = (-1, *[1] * (value.ndim - 1)) if is_output_axis_first else (-1,)
    offset = 0 if zero_point is None else zero_point.reshape(scale_shape)
    return np.float32((value.astype(np.float32) - offset) * scale.reshape(scale_shape))
