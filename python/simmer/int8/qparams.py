"""Quantization parameters (qparams), and conversion between real and quantized values."""

import numpy as np
from numpy.typing import ArrayLike

from simmer.graph import Quantization
from simmer.int8.fixed_point import round_half_away

PIXEL_QPARAMS = Quantization(1.0, 0, "uint8")
PROBABILITY_QPARAMS = Quantization(1 / 256, -128)
"""The qparams that TensorFlow Lite fixes for the output of softmax and sigmoid."""
TANH_QPARAMS = Quantization(1 / 128, 0)
MIN_RANGE_WIDTH = 1e-12
"""A range that is no wider than this is treated as containing only zero."""


def quantize_array(real: ArrayLike, qparams: Quantization) -> np.ndarray:
    """Return the quantized values nearest to `real`. The division is in float32, as in TensorFlow Lite."""
    with np.errstate(over="ignore"):
        scaled = np.asarray(real, np.float32) / np.float32(qparams.scale)
    return saturate_array(round_half_away(scaled) + qparams.zero_point, qparams)


def dequantize_array(quantized: np.ndarray, qparams: Quantization) -> np.ndarray:
    return (quantized.astype(np.float32) - qparams.zero_point) * np.float32(qparams.scale)


def saturate_array(values: np.ndarray, qparams: Quantization) -> np.ndarray:
    limits = np.iinfo(qparams.dtype)
    return np.clip(values, limits.min, limits.max).astype(qparams.dtype)


def choose_qparams(low: float, high: float) -> Quantization:
    """Return the int8 qparams of `low` to `high`, extended to include zero. An empty range becomes 0 to 1."""
    low, high = min(low, 0.0), max(high, 0.0)
    width = high - low if high - low > MIN_RANGE_WIDTH else 1.0
    return Quantization(float(np.float32(width / 255)), round(-255 * low / width) - 128)
