"""The fixed-point arithmetic of TensorFlow Lite's kernels, under the names in TensorFlow Lite and gemmlowp.

Values are int64 arrays that hold int32 numbers. Qm.n has m integer bits and n = 31 - m fraction bits.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

Q31_ONE = (1 << 31) - 1
"""The nearest value to 1 in Q0.31."""


def round_half_away(values: ArrayLike) -> np.ndarray:
    """Round `values` to integers with ties away from zero, as C's `round` does."""
    values = np.asarray(values, np.float64)
    return np.copysign(np.floor(np.abs(values) + 0.5), values)


def quantize_multiplier(real: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Return int32 (multiplier, shift) with `real` = multiplier / 2**31 * 2**shift, or zeros on underflow."""
    fraction, shift = np.frexp(np.asarray(real, np.float64))
    multiplier = round_half_away(fraction * 2.0**31).astype(np.int64)
    carry = multiplier > Q31_ONE
    multiplier, shift = multiplier >> carry, shift + carry
    is_nonzero = shift >= -31
    return (multiplier * is_nonzero).astype(np.int32), (shift * is_nonzero).astype(np.int32)


def rounding_doubling_high_mul(a: ArrayLike, b: ArrayLike, bits: int = 31) -> np.ndarray:
    """Return `a * b / 2**bits`, with ties rounded up."""
    return (np.asarray(a, np.int64) * np.asarray(b, np.int64) + (1 << bits - 1)) >> bits


def rounding_shift_right(values: np.ndarray, bits: ArrayLike) -> np.ndarray:
    """Return `values / 2**bits`, with ties rounded away from zero."""
    bits = np.asarray(bits, np.int64)
    return (values + ((1 << bits) >> 1) - ((values < 0) & (bits > 0))) >> bits


def multiply_by_quantized_multiplier(x: np.ndarray, multiplier: ArrayLike, shift: ArrayLike) -> np.ndarray:
    """Return int32 `x` times the multiplier, rounded twice as in TensorFlow Lite Micro."""
    shift = np.asarray(shift, np.int32)
    shifted = x.astype(np.int32, copy=False) << np.maximum(shift, 0)
    return rounding_shift_right(rounding_doubling_high_mul(shifted, multiplier), np.maximum(-shift, 0))


def requantize(x: np.ndarray, real_multiplier: float) -> np.ndarray:
    return multiply_by_quantized_multiplier(x, *quantize_multiplier(real_multiplier))


def _to_fixed_point(real: float, integer_bits: int = 0) -> int:
    return round(real * 2 ** (31 - integer_bits))


def exp_on_negative_values(values: np.ndarray, integer_bits: int) -> np.ndarray:
    """Return exp(`values`) in Q0.31. `values` are not positive and have `integer_bits`, at most 5."""
    multiply = rounding_doubling_high_mul
    quarter = 1 << 29 - integer_bits
    remainder = (values & quarter - 1) - quarter
    # Four terms of the Taylor series about -1/8 cover [-1/4, 0).
    x = (remainder << integer_bits) + _to_fixed_point(1 / 8)
    x2 = multiply(x, x)
    high_terms = multiply(rounding_shift_right(multiply(x2, x2), 2) + multiply(x2, x), _to_fixed_point(1 / 3))
    constant_term = _to_fixed_point(math.exp(-1 / 8))
    result = constant_term + multiply(constant_term, x + rounding_shift_right(high_terms + x2, 1))
    # Each set bit of the remaining multiple of 1/4 contributes one more factor.
    for bit in range(integer_bits + 2):
        factor = _to_fixed_point(math.exp(-(2**bit) / 4))
        result = np.where((remainder - values) & (quarter << bit), multiply(result, factor), result)
    return np.where(values == 0, Q31_ONE, result)


def two_over_one_plus_x(x: np.ndarray) -> np.ndarray:
    """Return 2 / (1 + `x`) in Q2.29 for `x` in Q0.31, by three Newton-Raphson iterations."""
    multiply = rounding_doubling_high_mul
    half_denominator = (x + Q31_ONE + 1) >> 1
    estimate = _to_fixed_point(48 / 17, 2) + multiply(half_denominator, _to_fixed_point(-32 / 17, 2))
    for _ in range(3):
        estimate += 4 * multiply(estimate, _to_fixed_point(1, 2) - multiply(half_denominator, estimate))
    return estimate


def one_over_one_plus_x(x: np.ndarray) -> np.ndarray:
    """Return 1 / (1 + `x`), from and to Q0.31."""
    return np.minimum(2 * two_over_one_plus_x(x), Q31_ONE)
