"""Depthwise convolutions, four channels at a time. simmer_depthwise.h describes the input tile.

A tile is a stripe of rows by `tile_width` columns. A patch is two rows by `patch_width` columns.
"""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from simmer.codegen.costs.cost_table import prefix_keys
from simmer.codegen.kernels.base import Placement
from simmer.codegen.kernels.conv import packing
from simmer.codegen.kernels.conv.packing import BLOCK_SIZE, FOLDED_REQUANT_BYTES
from simmer.codegen.kernels.conv.scalar import Microkernel, ScalarKernel
from simmer.codegen.kernels.conv.spec import ConvSpec
from simmer.codegen.rounding import ceil_div, get_balanced_tile_size, round_up
from simmer.cores import Core
from simmer.graph.operators import Pair

_COMPACT_REQUANT_BYTES = 10
_COLUMN_BYTES = 16
_MAX_TILE_COLUMNS, _MAX_KERNEL_SIZE, _MAX_OUTPUT_CHANNELS = 33, 11, 2047
"""These limits keep every offset within the immediate field of a load or store."""
_MAX_STRIPE_HEIGHTS = (2, 4, 10, 26)


def list_depthwise_kernels(spec: ConvSpec, core: Core) -> list[DepthwiseKernel]:
    is_supported = (
        spec.group_input_channels == 1
        and spec.input_channels >= BLOCK_SIZE
        and spec.output_channels <= _MAX_OUTPUT_CHANNELS
        and max(*_get_dense_kernel_size(spec), *spec.stride) <= _MAX_KERNEL_SIZE
        and spec.stride[0] <= 3
        and not (spec.has_uint8_input or spec.is_pooled or spec.layer.pad_values is not None)
    )
    if not is_supported:
        return []
    heights = sorted({round_up(get_balanced_tile_size(spec.height, size), 2) for size in _MAX_STRIPE_HEIGHTS})
    return [DepthwiseKernel(spec, core, height, compact) for height in heights for compact in (False, True)]


def _get_dense_kernel_size(spec: ConvSpec) -> Pair:
    """Return the kernel size with zero taps for the dilation, and for the second row that a word needs."""
    height = (spec.kernel_height - 1) * spec.dilation[0] + 1
    return max(height, 2), (spec.kernel_width - 1) * spec.dilation[1] + 1


class DepthwiseKernel(ScalarKernel):
    family = "depthwise"
    function_name = "simmer_depthwise"
    pad_values = None

    def __init__(self, spec: ConvSpec, core: Core, stripe_height: int, is_compact: bool) -> None:
        """With `is_compact`, store the weights in at most half the flash and expand them for each tile."""
        super().__init__(spec, core)
        self.name = f"depthwise, stripe height {stripe_height}{', compact weights' if is_compact else ''}"
        self.contract, self.is_compact = self.contract._replace(stripe_height=stripe_height), is_compact
        self.kernel_height, self.kernel_width = kernel_height, kernel_width = _get_dense_kernel_size(spec)
        (stride_y, stride_x), width = spec.stride, spec.width
        self.patch_width = patch_width = min(width, 3) if width != 4 else 2
        max_width = max(((_MAX_TILE_COLUMNS - kernel_width) // stride_x + 1) // patch_width, 1) * patch_width
        self.tile_width = min(round_up(get_balanced_tile_size(width, max_width), patch_width), width)
        self.row_pair_stride = ((self.tile_width - 1) * stride_x + kernel_width) * _COLUMN_BYTES
        self.patch_pair_count = ceil_div(kernel_height + stride_y, 2)

        pair_count = self._count_row_pairs(stripe_height)
        patch_count = stripe_height // 2 * ceil_div(self.tile_width, patch_width)
        self.pad_pixel_offset = pair_count * self.row_pair_stride
        self.row_table_offset = self.pad_pixel_offset + round_up(spec.input_channels, 4)
        self.patch_list_offset = self.row_table_offset + pair_count * 16
        self.scratch_bytes = self.expanded_offset = self.patch_list_offset + patch_count * 12

        extra_words = (kernel_height - 1) // 2 if stride_y % 2 else kernel_height % 2
        self.column_words = kernel_height // 2 + extra_words
        self.block_bytes = BLOCK_SIZE * (FOLDED_REQUANT_BYTES + 4 * kernel_width * self.column_words)
        if is_compact:
            self.sources += ("simmer_expand_depthwise.c",)
            self.scratch_bytes += self.block_bytes
            self.block_bytes = BLOCK_SIZE * (_COMPACT_REQUANT_BYTES + kernel_height * kernel_width)
        self.channel_block_count = ceil_div(spec.input_channels, BLOCK_SIZE)
        self.packed_bytes = self.channel_block_count * spec.group_output_channels * self.block_bytes
        arguments = {
            "kh": kernel_height,
            "kw": kernel_width,
            "sy": stride_y,
            "sx": stride_x,
            "patch": patch_width,
            "stride": self.row_pair_stride,
            "channels": spec.output_channels,
            "multiplier": spec.group_output_channels,
            "signed": int(spec.is_signed),
        }
        components = {"base": 1, **self._count_patch_operations()}
        self.microkernel = Microkernel("SIMMER_DEPTHWISE", arguments, components)

    def _count_row_pairs(self, output_height: int) -> int:
        """Return the pairs of input rows in a tile of `output_height` rows."""
        return (output_height - 1) // 2 * self.spec.stride[0] + self.patch_pair_count

    def _count_patch_operations(self) -> dict[str, int]:
        """Count one channel of a patch, for microkernels that multiply pairs of rows and single rows."""
        height, width, (stride_y, stride_x) = self.kernel_height, self.kernel_width, self.spec.stride
        input_columns = width + (self.patch_width - 1) * min(stride_x, width)
        pair_taps = width * (ceil_div(height, 2) + ceil_div(height + stride_y % 2, 2))
        return {
            "pair_taps": pair_taps,
            "pair_macs": pair_taps * self.patch_width,
            "pair_loads": self.patch_pair_count * input_columns,
            "pair_columns": self.patch_pair_count * width,
            "kernel_rows": height,
            "taps": height * width,
            "macs": height * width * self.patch_width,
            "loads": (height + stride_y) * input_columns,
            "columns": (height + stride_y) * width,
            "row_macs": width * self.patch_width,
            "positions": self.patch_width,
            "signed_positions": self.patch_width if self.spec.is_signed else 0,
        }

    def _list_tile_rows(self) -> list[tuple[int, int]]:
        """Return the row pairs of each stripe's input tile, and how many of them are not only padding."""
        spec, stripe_height, counts = self.spec, self.contract.stripe_height, []
        for y in range(0, spec.height, stripe_height):
            height, top = min(stripe_height, spec.height - y), y * spec.stride[0] - spec.padding[0][0]
            end = min((height - 1) * spec.stride[0] + self.kernel_height, spec.input_height - top)
            counts.append((self._count_row_pairs(height), max(ceil_div(end, 2) - max(-top, 0) // 2, 0)))
        return counts

    def _list_tile_columns(self) -> list[tuple[int, int]]:
        """Return the patches across each tile of a stripe, and its input columns that are not padding."""
        spec, counts = self.spec, []
        for start in range(0, spec.width, self.tile_width):
            x = min(start, spec.width - self.patch_width)
            width, left = min(self.tile_width, spec.width - x), x * spec.stride[1] - spec.padding[1][0]
            end = min(left + (width - 1) * spec.stride[1] + self.kernel_width, spec.input_width)
            counts.append((ceil_div(width, self.patch_width), max(end - max(left, 0), 0)))
        return counts

    @cached_property
    def _tile_operations(self) -> dict[str, float]:
        """The operations that do not depend on the number of calls."""
        pair_counts, valid_pair_counts = zip(*self._list_tile_rows(), strict=True)
        patch_counts, valid_widths = zip(*self._list_tile_columns(), strict=True)
        tiles_per_stripe, patch_rows = len(patch_counts), ceil_div(self.spec.height, 2)
        tile_count, pair_count = len(pair_counts) * tiles_per_stripe, sum(pair_counts) * tiles_per_stripe
        filter_block_count = self.channel_block_count * self.spec.group_output_channels
        widened_pairs = self.channel_block_count * sum(valid_pair_counts)
        patch_count = patch_rows * sum(patch_counts) * filter_block_count
        patch_operations = {key: patch_count * count for key, count in self._count_patch_operations().items()}
        expansion_count = tile_count * filter_block_count if self.is_compact else 0
        return {
            "tiles": tile_count,
            "row_pairs": pair_count,
            "input_tile_columns": pair_count * self.row_pair_stride // _COLUMN_BYTES,
            "patch_list_rows": patch_rows * tiles_per_stripe,
            "patch_list_entries": patch_rows * sum(patch_counts),
            "channel_blocks": tile_count * self.channel_block_count,
            "microkernel_calls": tile_count * filter_block_count,
            "widened_pairs": widened_pairs * tiles_per_stripe,
            "widened_columns": widened_pairs * sum(valid_widths),
            "widened_tail_columns": widened_pairs * sum(width % 2 for width in valid_widths),
            "patches": patch_count,
            **prefix_keys("patch", patch_operations),
            "expansions": expansion_count,
            "expanded_columns": expansion_count * self.kernel_width,
            "expanded_words": expansion_count * self.kernel_width * self.column_words,
            **self.count_clamp_operations(),
        }

    def count_operations(self, call_count: int) -> Mapping[str, float]:
        pad_channels = call_count * self.spec.input_channels
        return {"calls": call_count, "pad_channels": pad_channels, **self._tile_operations}

    def pack_weights(self) -> dict[str, np.ndarray]:
        spec, height, (dilation_y, dilation_x) = self.spec, self.kernel_height, self.spec.dilation
        columns = np.zeros((spec.output_channels, self.kernel_width, height), np.int16)
        columns[:, ::dilation_x, : spec.kernel_height * dilation_y : dilation_y] = spec.weight[..., 0].mT
        channels, multiplier = packing.compute_block_indices(spec.input_channels), spec.group_output_channels
        filters = (channels[:, None] * multiplier + np.arange(multiplier)[:, None]).reshape(-1, BLOCK_SIZE)
        requant = packing.fold_requantization(spec)
        if self.is_compact:
            rounding, shift = requant[:, 2:].T
            byte_fields = np.column_stack([shift, rounding >> shift, columns.reshape(len(columns), -1)])
            parts = [requant[:, :2], byte_fields.astype(np.int8)]
        else:
            even_height = height & ~1
            if spec.stride[0] % 2:
                extra_taps = columns[..., 1 : 1 + ((height - 1) & ~1)]
            else:
                extra_taps = np.pad(columns[..., even_height:], ((0, 0), (0, 0), (height % 2, 0)))
            taps = np.concatenate([columns[..., :even_height], extra_taps], axis=2)
            parts = [packing.concatenate_rows(requant, 2 * taps)]
        return {"weights": packing.concatenate_rows(*(part[filters].mT for part in parts))}

    def build_conv_params(self, symbol: str, placement: Placement) -> dict[str, object]:
        dense_size = {"kernel_height": self.kernel_height, "kernel_width": self.kernel_width}
        return super().build_conv_params(symbol, placement) | dense_size | {"dilation_y": 1, "dilation_x": 1}

    def build_layer_fields(self, symbol: str) -> dict[str, object]:
        return {
            "weights": f"{symbol}_weights",
            "expand": "simmer_expand_depthwise" if self.is_compact else "0",
            "microkernel": self.microkernel.name,
            "block_words": self.block_bytes // 4,
            "depth_multiplier": self.spec.group_output_channels,
            "stripe_height": self.contract.stripe_height,
            "tile_width": self.tile_width,
            "patch_width": self.patch_width,
            "row_pair_stride": self.row_pair_stride,
            "patch_pair_count": self.patch_pair_count,
            "pad_pixel_offset": self.pad_pixel_offset,
            "row_table_offset": self.row_table_offset,
            "patch_list_offset": self.patch_list_offset,
            "expanded_offset": self.expanded_offset,
        }
