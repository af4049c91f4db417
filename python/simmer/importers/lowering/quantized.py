"""Rules for `QuantizeLinear` and `DequantizeLinear` on tensors that depend on the input.

The graph holds real values without rounding, because Simmer quantizes again. Saturation is kept as a clamp:
exporters delete a `Relu` or `Clip` whose bounds the quantized range already enforces.
"""

import math
from dataclasses import replace

import numpy as np
import torch
from onnx import TensorProto, helper

from simmer.graph import operators as ops
from simmer.importers.lowering.call import Call
from simmer.importers.lowering.context import Context
from simmer.importers.lowering.elementwise import add_affine, add_bias, add_clamp, add_scale
from simmer.importers.lowering.registry import register_rule
from simmer.importers.lowering.views import View
from simmer.nn.layers import Activation

_MONOTONIC_FUNCTIONS = ("clamp", "sigmoid", "hard_sigmoid", "tanh", "softplus", "elu")


@register_rule("QuantizeLinear")
def _lower_quantize(context: Context, call: Call) -> View:
    source, scale = call.source, call.get_constant(1).astype(np.float32)
    default_dtype = helper.tensor_dtype_to_np_dtype(call.attributes.get("output_dtype") or TensorProto.UINT8)
    zero_point = call.get_constant(2, np.zeros(scale.shape, default_dtype))
    if zero_point.dtype.kind not in "iu" or call.attributes.get("block_size"):
        raise ValueError("activations must be 8-bit or 16-bit integers without blocks; pass the float model")
    integer_range, zero_point = np.iinfo(zero_point.dtype), zero_point.astype(np.float32)
    if scale.size > 1:
        shape = [1] * source.ndim
        shape[call.attributes.get("axis", 1)] = -1
        scale, zero_point = scale.reshape(shape), zero_point.reshape(shape)
        quantized = add_bias(context, add_scale(context, source, 1 / scale), zero_point)
        quantized = add_clamp(context, quantized, integer_range.min, integer_range.max)
        context.qparams[quantized.node] = 1.0, 0.0
        return add_scale(context, add_bias(context, quantized, -zero_point), scale)
    scale_value, offset = scale.item(), zero_point.item()
    low, high = (integer_range.min - offset) * scale_value, (integer_range.max - offset) * scale_value
    source_low, source_high = _get_bounds(context, source.node)
    if source_low < low - 1.01 * scale_value or source_high > high + 1.01 * scale_value:
        source = add_clamp(context, source, low, high)
    context.qparams[source.node] = scale_value, offset
    return source


def _get_bounds(context: Context, name: str) -> ops.Clamp:
    """Return lower and upper bounds on the values of node `name` that hold for every input."""
    if name not in context.bounds:
        node, bounds = context.builder[name], ops.NO_CLAMP
        operator = node.operator
        if (operator.is_pooling or operator.is_data_movement) and not isinstance(operator, ops.Pad):
            lows, highs = zip(*(_get_bounds(context, source) for source in node.inputs), strict=True)
            bounds = min(lows), max(highs)
        elif isinstance(operator, ops.Activation) and operator.function in _MONOTONIC_FUNCTIONS:
            ends = Activation(operator)(torch.tensor(_get_bounds(context, node.inputs[0])))
            bounds = ends.min().item(), ends.max().item()
        elif isinstance(operator, ops.Softmax):
            bounds = 0.0, 1.0
        context.bounds[name] = ops.NO_CLAMP if any(map(math.isnan, bounds)) else bounds
    return context.bounds[name]


@register_rule("DequantizeLinear", operands="variable")
def _lower_dequantize(context: Context, call: Call) -> View:
    source = call.source
    if source.dtype.kind == "f":  # `_lower_quantize` has passed real values on
        return source
    scale, zero_point = call.get_constant(1), call.get_constant(2, np.zeros(1))
    return add_affine(context, replace(source, dtype=scale.dtype), scale, -scale * zero_point)
