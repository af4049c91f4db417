"""Activation functions in int8, as in TensorFlow Lite Micro or, where it has no kernel, exactly rounded.

`centered` always holds quantized input values minus their zero point.
"""

import math

import numpy as np

from simmer.graph import Quantization
from simmer.graph.operators import Activation
from simmer.int8 import fixed_point
from simmer.int8.fixed_point import quantize_multiplier, rounding_doubling_high_mul, rounding_shift_right
from simmer.int8.qparams import quantize_array


def has_builtin_kernel(operator: Activation, source: Quantization, output: Quantization) -> bool:
    """Return whether TensorFlow Lite Micro has a kernel for `operator` with these qparams."""
    if operator.function == "hard_swish":
        return source.scale < 127 * output.scale
    return operator.function in ("clamp", "leaky_relu", "sigmoid", "tanh")


def evaluate_activation(
    operator: Activation, centered: np.ndarray, source: Quantization, output: Quantization
) -> np.ndarray:
    """Return the quantized outputs, before the clamp, for all 256 inputs `centered` in ascending order."""
    if operator.table is not None:
        return operator.table
    if not has_builtin_kernel(operator, source, output):
        return quantize_array(_evaluate_float(operator, centered * source.scale), output)
    scale, output_scale, alpha = np.array([source.scale, output.scale, operator.alpha], np.float32).tolist()
    if operator.function in ("sigmoid", "tanh"):
        return _evaluate_sigmoid_or_tanh(operator.function, centered, scale)
    if operator.function == "hard_swish":
        return _evaluate_hard_swish(centered, scale, output_scale) + output.zero_point
    result = fixed_point.requantize(centered, scale / output_scale)
    if operator.function == "leaky_relu":
        negative = fixed_point.requantize(centered, scale * abs(alpha) / output_scale)
        result = np.where(centered < 0, -negative if alpha < 0 else negative, result)
    return result + output.zero_point


def _evaluate_float(operator: Activation, x: np.ndarray) -> np.ndarray:
    match operator.function:
        case "hard_swish":
            return x * (x / 6 + 0.5).clip(0, 1)
        case "hard_sigmoid":
            return (x * operator.alpha + 0.5).clip(0, 1)
        case "silu":
            return x * (1 + np.tanh(x / 2)) / 2
        case "gelu":
            return x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2
        case "elu":
            negative: np.ndarray = operator.alpha * np.expm1(x.clip(max=0))
            return np.where(x > 0, x, negative)
        case "softplus":
            return np.logaddexp(x, 0)
    raise ValueError(f"the activation function {operator.function!r} has no int8 form")


def _evaluate_sigmoid_or_tanh(function: str, centered: np.ndarray, scale: float) -> np.ndarray:
    """Evaluate `function` on inputs in Q4.27. Inputs outside that format's range saturate the output."""
    _, shift = quantize_multiplier(scale * 2**27)
    is_in_range = np.abs(centered) < math.floor(15 * 2.0 ** (27 - int(shift)))
    x = fixed_point.requantize(centered * is_in_range, scale * 2**27)
    if function == "sigmoid":
        positive = fixed_point.one_over_one_plus_x(fixed_point.exp_on_negative_values(-np.abs(x), 4))
        sigmoid = np.select([x > 0, x < 0], [positive, fixed_point.Q31_ONE - positive], 1 << 30)
        result = rounding_shift_right(sigmoid, 23) - 128
    else:
        # Reading Q4.27 as Q5.26 doubles it, and tanh |x| = 2 / (1 + exp(-2 |x|)) - 1.
        quotient = fixed_point.two_over_one_plus_x(fixed_point.exp_on_negative_values(-np.abs(x), 5))
        result = rounding_shift_right(np.sign(x) * (quotient - (1 << 29)), 22)
    return np.where(is_in_range, result, np.where(centered > 0, 127, -128))


def _quantize_multiplier_int16(real: float) -> tuple[int, int]:
    multiplier, shift = quantize_multiplier(real)
    return min((int(multiplier) + (1 << 15)) >> 16, 32767), int(shift)


def _evaluate_hard_swish(centered: np.ndarray, scale: float, output_scale: float) -> np.ndarray:
    """Return x times a gate that rises from 0 at x = -3 to 1 at x = 3, in 16-bit arithmetic."""
    x, x_scale = centered << 7, scale / 128
    multiplier, shift = _quantize_multiplier_int16(x_scale / (3 / 32768))
    gate = rounding_doubling_high_mul(np.clip(x << min(max(shift - 1, 0), 16), -32768, 32767), multiplier, 15)
    gate = np.clip(2 * gate, -32768, 32767) if shift > 0 else rounding_shift_right(gate, -shift)
    multiplier, shift = _quantize_multiplier_int16(x_scale / output_scale)
    product = ((gate + 32768) >> 1) * rounding_doubling_high_mul(x, multiplier, 15)
    return rounding_shift_right(np.sign(product) * (np.abs(product) >> 15), -shift)
