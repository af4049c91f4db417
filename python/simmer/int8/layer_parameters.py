"""The integer parameters of each int8 layer, shared by the integer reference and the code generator."""

from typing import NamedTuple

import numpy as np

from simmer.graph import Node
from simmer.graph import operators as ops
from simmer.int8.activations import evaluate_activation
from simmer.int8.fixed_point import Q31_ONE, exp_on_negative_values, quantize_multiplier, requantize
from simmer.int8.qparams import quantize_array, saturate_array

ADD_LEFT_SHIFT = 20
POLYNOMIAL_LINEAR_FACTOR = 256


class QuantizedMultiplier(NamedTuple):
    """The real factor `multiplier / 2**31 * 2**shift`, for `multiply_by_quantized_multiplier`."""

    multiplier: int
    shift: int

    @classmethod
    def from_real(cls, real: float) -> QuantizedMultiplier:
        return cls(*map(int, quantize_multiplier(real)))


class AddParameters(NamedTuple):
    """The multipliers of each centered input, after a left shift by ADD_LEFT_SHIFT, and of their sum."""

    first: QuantizedMultiplier
    second: QuantizedMultiplier
    output: QuantizedMultiplier


def _get_scale(node: Node) -> float:
    """Return the scale of `node` rounded to float32, as a `.tflite` file stores it."""
    return float(np.float32(node.qparams.scale))


def compute_activation_range(node: Node) -> tuple[int, int]:
    """Return the minimum and maximum quantized output of `node`, given its fused activation."""
    low, high = quantize_array(getattr(node.operator, "clamp", ops.NO_CLAMP), node.qparams)
    return int(low), int(high)


def compute_filter_multipliers(node: Node, source: Node) -> tuple[np.ndarray, np.ndarray]:
    """Return the int32 multiplier and shift of each filter of a weighted layer. A shift may be positive."""
    assert isinstance(node.operator, ops.Weighted) and node.operator.weight_scale is not None
    accumulator_scale = _get_scale(source) * node.operator.weight_scale.astype(np.float32).astype(np.float64)
    if isinstance(node.operator, ops.Polynomial):
        accumulator_scale *= _get_scale(source)
    return quantize_multiplier(accumulator_scale / _get_scale(node))


def build_lookup_table(node: Node, source: Node) -> np.ndarray:
    """Return the output of an Activation or Requantize for all 256 input values, in ascending order."""
    centered = np.arange(256) + np.iinfo(source.qparams.dtype).min - source.qparams.zero_point
    if isinstance(node.operator, ops.Activation):
        outputs = evaluate_activation(node.operator, centered, source.qparams, node.qparams)
    else:
        outputs = requantize(centered, _get_scale(source) / _get_scale(node)) + node.qparams.zero_point
    return saturate_array(np.clip(outputs, *compute_activation_range(node)), node.qparams)


def compute_pad_values(node: Node) -> np.ndarray:
    """Return the int8 pad value of each channel of a Pad."""
    assert isinstance(node.operator, ops.Pad)
    value = node.qparams.zero_point if node.operator.value is None else node.operator.value
    return np.broadcast_to(value, node.shape[-1:]).astype(np.int8)


def compute_add_parameters(node: Node, first: Node, second: Node) -> AddParameters:
    common_scale = 2 * max(_get_scale(first), _get_scale(second))
    return AddParameters(
        QuantizedMultiplier.from_real(_get_scale(first) / common_scale),
        QuantizedMultiplier.from_real(_get_scale(second) / common_scale),
        QuantizedMultiplier.from_real(common_scale / (2**ADD_LEFT_SHIFT * _get_scale(node))),
    )


def compute_mul_multiplier(node: Node, first: Node, second: Node) -> QuantizedMultiplier:
    """Return the multiplier that requantizes the product of the centered inputs."""
    return QuantizedMultiplier.from_real(_get_scale(first) * _get_scale(second) / _get_scale(node))


def compute_mean_multiplier(node: Node, source: Node) -> QuantizedMultiplier:
    """Return the multiplier that requantizes the sum of the centered inputs and divides it by their count."""
    count = source.size // node.size
    multiplier, shift = QuantizedMultiplier.from_real(_get_scale(source) / _get_scale(node))
    headroom = min(count.bit_length() - 1, 31 + shift)
    return QuantizedMultiplier((multiplier << headroom) // count, shift - headroom)


def build_softmax_table(node: Node, source: Node) -> np.ndarray:
    """Return 256 exponentials in Q0.31, indexed by an input's distance below the maximum of its row."""
    assert isinstance(node.operator, ops.Softmax)
    multiplier = min(float(np.float32(node.operator.beta)) * _get_scale(source) * 2**26, Q31_ONE)
    distances = np.arange(256)
    is_in_range = distances <= (31 << 26) >> max(QuantizedMultiplier.from_real(multiplier).shift, 0)
    exponentials = exp_on_negative_values(requantize(-distances * is_in_range, multiplier), 5)
    return (exponentials * is_in_range).astype(np.int32)
