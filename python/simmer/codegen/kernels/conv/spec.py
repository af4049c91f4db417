"""The shapes and quantization parameters of a convolution or linear layer."""

from functools import cached_property

import numpy as np

from simmer.codegen.kernels.base import Layer, get_row_count
from simmer.codegen.rounding import ceil_div
from simmer.graph.operators import NO_PADDING, Conv, Weighted
from simmer.int8.layer_parameters import compute_activation_range, compute_filter_multipliers


class ConvSpec:
    """A Conv or Linear layer as a convolution: a Linear is 1 x 1 over its leading axes.

    `height` and `width` count the output positions before any fused pool.
    """

    def __init__(self, layer: Layer) -> None:
        operator, source = layer.node.operator, layer.inputs[0]
        assert isinstance(operator, Weighted)
        self.layer, self.operator = layer, operator
        self.input_channels, self.output_channels = source.shape[-1], layer.node.shape[-1]
        self.is_pooled = layer.pool is not None
        self.pool_size = 2 if self.is_pooled else 1
        self.has_uint8_input = source.qparams.dtype == "uint8"
        self.input_xor_mask = -128 if self.has_uint8_input else 0
        """Converts a stored input to int8."""
        self.input_zero_point = source.qparams.zero_point + self.input_xor_mask
        self.output_zero_point = layer.node.qparams.zero_point
        self.input_height, row_count = get_row_count(source), get_row_count(layer.output)
        self.input_width = source.size // (self.input_height * self.input_channels)
        self.height = row_count * self.pool_size
        self.width = layer.output.size // (row_count * self.output_channels) * self.pool_size
        conv = operator if isinstance(operator, Conv) else None
        self.kernel_size = self.kernel_height, self.kernel_width = conv.window if conv else (1, 1)
        self.stride = conv.stride if conv else (1, 1)
        self.dilation = conv.dilation if conv else (1, 1)
        self.padding = conv.padding if conv else NO_PADDING
        self.is_padded = self.padding != NO_PADDING
        self.group_count = conv.groups if conv else 1
        self.group_input_channels = self.input_channels // self.group_count
        self.group_output_channels = self.output_channels // self.group_count
        self.tap_count = self.kernel_height * self.kernel_width

    @property
    def weight(self) -> np.ndarray:
        """The int8 weights in OHWI layout."""
        return self.operator.weight.reshape(self.output_channels, *self.kernel_size, -1)

    @cached_property
    def has_symmetric_weights(self) -> bool:
        """Whether no weight is -128."""
        return bool(self.operator.weight.min() > -128)

    @cached_property
    def weight_sums(self) -> tuple[np.ndarray, np.ndarray]:
        """The int64 sums of each filter's positive weights and of its negative weights."""
        rows = self.weight.reshape(self.output_channels, -1)
        positive = np.maximum(rows, 0).sum(axis=1, dtype=np.int64)
        return positive, rows.sum(axis=1, dtype=np.int64) - positive

    @cached_property
    def multipliers(self) -> tuple[np.ndarray, np.ndarray]:
        """The int32 multiplier and shift of each filter."""
        return compute_filter_multipliers(self.layer.node, self.layer.inputs[0])

    @cached_property
    def activation_range(self) -> tuple[int, int]:
        """The layer's activation range, clamped by that of a fused pool."""
        low, high = compute_activation_range(self.layer.output)
        minimum, maximum = (min(max(bound, low), high) for bound in compute_activation_range(self.layer.node))
        return minimum, maximum

    @property
    def is_signed(self) -> bool:
        """Whether the activation lets negative accumulators reach the output."""
        return self.activation_range[0] < self.output_zero_point

    def can_accumulate_in(self, bit_count: int, input_offset: int = 0) -> bool:
        """Return whether all dot products with inputs plus `input_offset` fit in `bit_count` signed bits."""
        low, high, limit = input_offset - 128, input_offset + 127, 1 << bit_count - 1
        if self.tap_count * self.group_input_channels * 128 * max(-low, high) < limit:
            return True
        positive, negative = self.weight_sums
        maxima, minima = high * positive + low * negative, low * positive + high * negative
        return bool(maxima.max() < limit and minima.min() >= -limit)

    def fold_bias(self, input_offset: int = 0) -> np.ndarray:
        """Return the int64 bias of a kernel that multiplies each input or pad value plus `input_offset`."""
        positive, negative = self.weight_sums
        return self.operator.bias - (self.input_zero_point + input_offset) * (positive + negative)

    def count_valid_taps(self, axis: int) -> int:
        """Return the taps of all positions along `axis` (0 is rows) that read the input and not padding."""
        output_size, input_size = ((self.height, self.input_height), (self.width, self.input_width))[axis]
        stride, total = self.stride[axis], 0
        for tap in range(self.kernel_size[axis]):
            start = tap * self.dilation[axis] - self.padding[axis][0]
            end = min(ceil_div(input_size - start, stride), output_size)
            total += max(end - max(ceil_div(-start, stride), 0), 0)
        return total
