"""Packs filters into blocks, and folds their requantization into `simmer_folded_requant_params`.

TensorFlow Lite rounds accumulator * multiplier / 2**31, rounds a right shift of that, and adds the zero
point. With the accumulator doubled, the first step is the upper word of a product. The second rounding and
the zero point are a single addend.
"""

import numpy as np

from simmer.codegen.kernels.conv.spec import ConvSpec
from simmer.codegen.rounding import ceil_div
from simmer.int8.fixed_point import multiply_by_quantized_multiplier

BLOCK_SIZE = 4
"""The number of filters, or channels, that a microkernel computes together."""
FOLDED_REQUANT_BYTES = 16
_MAX_SHIFT = 22
"""The zero point must fit in the bits above the shift."""
_ACCUMULATOR_LIMIT = 1 << 30
_THRESHOLD_ACCUMULATOR = 1 << 28
"""The accumulator at which a filter with only two output values is made to switch between them."""


def compute_block_indices(count: int) -> np.ndarray:
    """Return blocks x BLOCK_SIZE indices below `count`.

    The last block overlaps the previous one if necessary. A single partial block repeats its last index.
    """
    starts = np.minimum(np.arange(ceil_div(count, BLOCK_SIZE)) * BLOCK_SIZE, max(count - BLOCK_SIZE, 0))
    return np.minimum(starts[:, None] + np.arange(BLOCK_SIZE), count - 1)


def concatenate_rows(*arrays: np.ndarray, dtype: type = np.int32) -> np.ndarray:
    """Concatenate the bytes of the corresponding rows of `arrays`, viewed as `dtype`."""
    return np.hstack([np.ascontiguousarray(array).reshape(len(array), -1).view(dtype) for array in arrays])


def can_fold_requantization(spec: ConvSpec) -> bool:
    """Return False only for a scale of 0.5 or more, or a huge accumulator with over two output values."""
    is_out_of_range = _find_out_of_range_filters(spec)
    if not is_out_of_range.any():
        return True
    low, high = _compute_accumulator_range(spec)
    output_span = _requantize(spec, high) - _requantize(spec, low)
    fits = (low >= -(1 << 31)) & (high < 1 << 31) & (high - low < _THRESHOLD_ACCUMULATOR - 256)
    return bool((fits & (output_span >= 0) & (output_span <= 1))[is_out_of_range].all())


def fold_requantization(spec: ConvSpec, input_offset: int = 0) -> np.ndarray:
    """Return filters x 4 int32, for a kernel that multiplies each int8 input plus `input_offset`."""
    multiplier, shift = (values.astype(np.int64) for values in spec.multipliers)
    bias, shift = spec.fold_bias(input_offset), np.clip(-shift, 1, _MAX_SHIFT)
    rounding = (2 * spec.output_zero_point + 1) << shift - 1
    if (is_dead := _find_out_of_range_filters(spec)).any():
        # Trained networks have dead filters, with tiny scales and huge biases. Each has at most two outputs,
        # so any parameters with the same threshold are exact: these divide by 256 and switch at 2**20.
        min_output, threshold = _find_threshold(spec)
        bias = np.where(is_dead, bias - threshold + _THRESHOLD_ACCUMULATOR - 128, bias)
        multiplier, shift = np.where(is_dead, 1 << 23, multiplier), np.where(is_dead, 21, shift)
        rounding = np.where(is_dead, (min_output << 21) + (1 << 20), rounding)
    return np.stack([2 * bias, multiplier, rounding, shift], axis=1).astype(np.int32)


def _find_out_of_range_filters(spec: ConvSpec) -> np.ndarray:
    """Return a mask of the filters whose shift or accumulator is too large for direct folding."""
    shift = spec.multipliers[1]
    max_dot_product = 255 * 128 * spec.tap_count * spec.group_input_channels
    if max_dot_product < _ACCUMULATOR_LIMIT // 2:
        magnitude = np.abs(spec.operator.bias.astype(np.int64)) + max_dot_product
    else:
        magnitude = np.abs(_compute_accumulator_range(spec)).max(axis=0)
    return (shift >= 0) | (shift < -_MAX_SHIFT) | (magnitude >= _ACCUMULATOR_LIMIT)


def _compute_accumulator_range(spec: ConvSpec) -> tuple[np.ndarray, np.ndarray]:
    """Return each filter's minimum and maximum accumulator over all inputs, including the bias."""
    (positive, negative), bias = spec.weight_sums, spec.fold_bias()
    return bias - 128 * positive + 127 * negative, bias + 127 * positive - 128 * negative


def _requantize(spec: ConvSpec, accumulators: np.ndarray) -> np.ndarray:
    scaled = multiply_by_quantized_multiplier(accumulators, *spec.multipliers)
    return np.clip(scaled + spec.output_zero_point, *spec.activation_range)


def _find_threshold(spec: ConvSpec) -> tuple[np.ndarray, np.ndarray]:
    """Return each filter's minimum output, and the first accumulator that exceeds it or is unreachable."""
    low, high = _compute_accumulator_range(spec)
    min_output, high = _requantize(spec, low), high + 1
    while (high - low > 1).any():
        middle = (low + high) >> 1
        exceeds = _requantize(spec, middle) > min_output
        low, high = np.where(exceeds, low, middle), np.where(exceeds, middle, high)
    return min_output, high
