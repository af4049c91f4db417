"""Per-channel symmetric quantization of weights to int8 and of biases to int32.

`source` and `output` are the qparams of the layer's input and output.
"""

from dataclasses import replace

import numpy as np

from simmer.graph import Quantization
from simmer.graph import operators as ops
from simmer.int8.layer_parameters import POLYNOMIAL_LINEAR_FACTOR

_MIN_MULTIPLIER = 2.0**-22
"""Below this requantization multiplier, a finer weight scale would not change the output."""


def compute_term_scales(layer: ops.Weighted, source: Quantization) -> np.ndarray:
    """Return, for each weight of a filter, the scale of the input term that it multiplies."""
    scales = np.full(layer.weight[0].size, source.scale)
    if isinstance(layer, ops.Polynomial):
        input_size = round((np.sqrt(9 + 8 * len(scales)) - 3) / 2)
        scales[:input_size] /= POLYNOMIAL_LINEAR_FACTOR
        scales[input_size:] *= source.scale
    return scales


def quantize_weights(layer: ops.Weighted, source: Quantization, output: Quantization) -> ops.Weighted:
    """Return `layer` in int8. Each filter gets the finest scale at which its accumulator fits int32."""
    filters = layer.weight.reshape(len(layer.weight), -1) * compute_term_scales(layer, source)
    max_input = 128 + abs(source.zero_point)
    max_term = max_input * POLYNOMIAL_LINEAR_FACTOR if isinstance(layer, ops.Polynomial) else 255
    max_accumulator = np.abs(filters).sum(axis=1) * max_term + np.abs(layer.bias)
    # Rounding at most doubles a weight, hence 2**30.
    min_scale = np.maximum(np.abs(filters).max(axis=1) / 127, max_accumulator / 2**30)
    input_scale = _get_input_scale(layer, source)
    weight_scale = (np.maximum(min_scale, _MIN_MULTIPLIER * output.scale) / input_scale).astype(np.float32)
    accumulator_scale = weight_scale.astype(np.float64) * input_scale
    weight = np.round(filters / accumulator_scale[:, None]).astype(np.int8).reshape(layer.weight.shape)
    bias = np.round(layer.bias / accumulator_scale).astype(np.int32)
    return replace(layer, weight=weight, bias=bias, weight_scale=weight_scale)


def dequantize_weights(layer: ops.Weighted, source: Quantization) -> np.ndarray:
    assert layer.weight_scale is not None
    filters = layer.weight.reshape(len(layer.weight), -1) * layer.weight_scale[:, None]
    term_factors = _get_input_scale(layer, source) / compute_term_scales(layer, source)
    return (filters * term_factors.astype(np.float32)).reshape(layer.weight.shape)


def _get_input_scale(layer: ops.Weighted, source: Quantization) -> float:
    """Return the accumulator's scale divided by `weight_scale`."""
    return source.scale**2 if isinstance(layer, ops.Polynomial) else source.scale
