"""Convolutions and linear layers by im2col and GEMM. simmer_im2col.h describes the im2col buffer.

A K block is two values of a patch, multiplied by four filters. A run is the positions in the im2col buffer.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from simmer.codegen.costs.cost_table import prefix_keys
from simmer.codegen.kernels.conv import packing
from simmer.codegen.kernels.conv.packing import BLOCK_SIZE, FOLDED_REQUANT_BYTES
from simmer.codegen.kernels.conv.scalar import Microkernel, ScalarKernel, Unrolling
from simmer.codegen.kernels.conv.spec import ConvSpec
from simmer.codegen.rounding import ceil_div, get_balanced_tile_size, round_up
from simmer.cores import Core

WEIGHTS_PLAIN, WEIGHTS_INTERLEAVED, WEIGHTS_OFFSET_INPUT = range(3)
"""The weight layouts of simmer_conv_dispatch.h."""
_INPUT_OFFSET = 129
_MAX_SHORT_LOAD_OFFSET, _MAX_LOAD_OFFSET = 124, 4092
"""The maximum immediate offset of a 16-bit load instruction, and of any load."""
_MAX_OFFSET_INPUT_K_BLOCKS = 2047
"""A filter's count of negative weights has 12 bits."""
_BUFFER_SIZES = (0, 384, 1280, 4608)
_SHORT_LOOP_K_BLOCKS = 5


class GemmVariant(NamedTuple):
    """A kind of microkernel."""

    name: str
    macro: str
    lane_count: int
    """The positions that it computes together."""
    layout: int
    unroll_limit: int
    """The K blocks that make about 1 KiB of code."""
    k_block_multiple: int = 1


def list_im2col_kernels(spec: ConvSpec, core: Core) -> list[Im2colKernel]:
    if spec.group_output_channels > _MAX_LOAD_OFFSET:
        return []
    can_share_columns = spec.dilation[1] == 1 and spec.stride[1] < spec.kernel_width
    # Positions that share no columns can be paired across the end of a row.
    can_pair_rows = spec.width % 2 and spec.height > 1 and spec.group_count == 1
    kernels = {}
    for shares_columns in (True, False) if can_share_columns and can_pair_rows else (can_share_columns,):
        for buffer_bytes in _BUFFER_SIZES:
            kernel = Im2colKernel(spec, core, shares_columns, buffer_bytes)
            kernels[shares_columns, kernel.max_run_length] = kernel
    short = Im2colKernel(spec, core, can_share_columns, _BUFFER_SIZES[1], short_loop=True)
    return [*kernels.values(), *([short] if short.k_block_count > _SHORT_LOOP_K_BLOCKS + 2 else [])]


def _select_variant(spec: ConvSpec, core: Core, k_block_count: int, position_stride: int) -> GemmVariant:
    """Return the fastest microkernel. Those that share a multiply cannot represent a weight of -128."""
    max_offset = position_stride + 4 * min(k_block_count, 20)
    can_pair = spec.height * spec.width > 1 and max_offset <= _MAX_LOAD_OFFSET
    if core.has_dsp:
        name, layout, unroll_limit = "plain", WEIGHTS_PLAIN, 15
        if spec.has_symmetric_weights and spec.can_accumulate_in(24):
            name, layout, unroll_limit = "interleaved", WEIGHTS_INTERLEAVED, 17
        if can_pair:
            return GemmVariant(name, "SIMMER_IM2COL_DSP", 2, layout, unroll_limit)
        return GemmVariant(f"{name}_single", "SIMMER_IM2COL_DSP", 1, layout, 24, k_block_multiple=2)
    can_offset = can_pair and spec.has_symmetric_weights and k_block_count <= _MAX_OFFSET_INPUT_K_BLOCKS
    if can_offset and not core.vector_bytes:
        return GemmVariant("offset_input", "SIMMER_IM2COL_OFFSET_INPUT", 2, WEIGHTS_OFFSET_INPUT, 8)
    return GemmVariant("single", "SIMMER_IM2COL_SINGLE", 1, WEIGHTS_PLAIN, 11)


def _select_widen_function(spec: ConvSpec, core: Core) -> str:
    if spec.group_input_channels % 4 == 0 and not spec.has_uint8_input:
        return "widen_words"
    is_rgb = spec.input_channels == spec.group_input_channels == 3
    return "widen_rgb" if is_rgb and core.has_unaligned_access else "widen_bytes"


class Im2colKernel(ScalarKernel):
    family = "im2col"
    function_name = "simmer_im2col"

    def __init__(
        self, spec: ConvSpec, core: Core, shares_columns: bool, buffer_bytes: int, short_loop: bool = False
    ) -> None:
        """Size the im2col buffer for as many positions as fit in `buffer_bytes`, and at least two."""
        self.widen_function = _select_widen_function(spec, core)
        super().__init__(spec, core, f"simmer_{self.widen_function}.c")
        self.is_staged = spec.is_pooled or spec.group_output_channels < BLOCK_SIZE
        if self.is_staged:
            self.sources += ("simmer_store_staged_output.c",)

        self.shares_columns = shares_columns
        columns_per_position = spec.stride[1] if shares_columns else spec.kernel_width
        column_values = spec.kernel_height * spec.group_input_channels
        self.column_size = column_values + columns_per_position * column_values % 2
        position_stride = 2 * columns_per_position * self.column_size
        k_block_count = ceil_div((spec.kernel_width - 1) * self.column_size + column_values, 2)
        self.variant = variant = _select_variant(spec, core, k_block_count, position_stride)
        self.k_block_count = round_up(k_block_count, variant.k_block_multiple)
        limit = _SHORT_LOOP_K_BLOCKS if short_loop else variant.unroll_limit
        self.unrolling = Unrolling.from_limit(self.k_block_count, limit, variant.k_block_multiple)
        self.microkernel = self._build_microkernel(position_stride)

        self.spans_rows = not shares_columns and spec.group_count == 1 and not spec.is_pooled
        position_count = spec.width * (spec.height if self.spans_rows else 1)
        patch_bytes = 4 * self.k_block_count
        capacity = max((buffer_bytes - patch_bytes) // position_stride + 1, 2) & ~1
        run_length = round_up(get_balanced_tile_size(position_count, capacity), min(position_count, 2))
        self.max_run_length = run_length
        self.reuses_padding_columns = shares_columns and spec.group_count == 1 and run_length >= spec.width

        self.filter_block_count = ceil_div(spec.group_output_channels, BLOCK_SIZE)
        self.staging_stride = self.filter_block_count * BLOCK_SIZE if self.is_staged else 0
        packed_patch_bytes = 2 * patch_bytes if variant.layout == WEIGHTS_OFFSET_INPUT else 0
        self.im2col_offset = self.staging_stride * run_length * spec.pool_size + packed_patch_bytes
        last_patch_offset = (round_up(run_length, variant.lane_count) - 1) * position_stride
        self.scratch_bytes = self.im2col_offset + last_patch_offset + patch_bytes
        filter_bytes = 2 * self.k_block_count + FOLDED_REQUANT_BYTES
        self.group_bytes = self.filter_block_count * BLOCK_SIZE * filter_bytes
        self.packed_bytes = spec.group_count * self.group_bytes
        self.name = f"im2col GEMM, run length {run_length}{', short loop' if short_loop else ''}"

    def _build_microkernel(self, position_stride: int) -> Microkernel:
        arguments = {
            "lanes": self.variant.lane_count,
            "kblocks": self.k_block_count,
            "peeled": self.unrolling.peeled_count,
            "iterations": self.unrolling.iteration_count,
            "stride": position_stride,
            "layout": self.variant.layout,
            "signed": int(self.spec.is_signed),
        }
        block_count = self.unrolling.peeled_count + self.unrolling.unroll_factor
        load_offsets = range(position_stride, position_stride + 4 * block_count, 4)
        components = {
            "base": 1,
            "k_blocks": block_count,
            "long_offset_k_blocks": sum(offset > _MAX_SHORT_LOAD_OFFSET for offset in load_offsets),
            "loop": min(self.unrolling.iteration_count, 1),
            "signed_rounding": int(self.spec.is_signed),
        }
        return Microkernel(self.variant.macro, arguments, prefix_keys(self.variant.name, components))

    def count_operations(self, call_count: int) -> Mapping[str, float]:
        spec, lane_count = self.spec, self.variant.lane_count
        # A span is the consecutive positions that are split into runs: those of a call, or of a row.
        spans, repeat_count = [spec.width], spec.height
        if self.spans_rows:
            spans, repeat_count = [spec.width * height for height in self.list_call_heights(call_count)], 1
        run_count = repeat_count * sum(ceil_div(span, self.max_run_length) for span in spans)
        lane_groups = spec.group_count * repeat_count * sum(ceil_div(span, lane_count) for span in spans)
        split_runs, split_lane_groups = self._estimate_ring_splits(call_count)
        output_runs = run_count // spec.pool_size
        return {
            "calls": call_count,
            "runs": output_runs + split_runs,
            "microkernel_calls": run_count * spec.group_count + split_runs,
            **self._count_im2col_operations(call_count, run_count),
            **self._count_gemm_operations(lane_groups + split_lane_groups),
            **self._count_staging_operations(output_runs),
            **self.count_clamp_operations(),
        }

    def _estimate_ring_splits(self, call_count: int) -> tuple[float, float]:
        """Return the runs and lane groups that are added because runs stop at the end of a ring buffer.

        The ring's size is not known yet, so this assumes one row more than a call writes. A run that stops
        after an odd number of positions wastes a lane.
        """
        if call_count == 1 or not self.spans_rows:
            return 0, 0
        height = ceil_div(self.spec.height, call_count)
        wrap_count = call_count / (height + 1)
        wastes_lane = self.spec.width % self.variant.lane_count and height % 2 == 0
        return wrap_count * (height - 1), wrap_count * height / 2 if wastes_lane else 0

    def _count_gemm_operations(self, lane_groups: float) -> dict[str, float]:
        """Count the microkernel's loops. A tile is one group of lanes by one block of filters."""
        tile_count = lane_groups * self.filter_block_count
        counts = {
            "lane_groups": lane_groups,
            "lane_group_k_blocks": lane_groups * self.k_block_count,
            "tiles": tile_count,
            "signed_tiles": tile_count if self.spec.is_signed else 0,
            "iterations": tile_count * self.unrolling.iteration_count,
            "k_blocks": tile_count * self.k_block_count,
        }
        return prefix_keys(self.variant.name, counts)

    def _count_staging_operations(self, run_count: int) -> dict[str, float]:
        spec, block_count = self.spec, self.filter_block_count
        pixel_count = self.layer.output.size // spec.group_output_channels if self.is_staged else 0
        return {
            "staged_blocks": run_count * spec.group_count * block_count if self.is_staged else 0,
            "pooled_words": pixel_count * block_count if spec.is_pooled else 0,
            "staged_words": pixel_count * block_count,
            "staged_tail_bytes": pixel_count * (spec.group_output_channels % BLOCK_SIZE),
        }

    def _count_im2col_operations(self, call_count: int, run_count: int) -> dict[str, float]:
        """Count the loops that fill the im2col buffer. A segment is the part of a run in one output row."""
        spec, stride_x = self.spec, self.spec.stride[1]
        height, width, kernel_width = spec.height, spec.width, spec.kernel_width
        # A segment ends at the end of a run or of a row; `common_ends` counts where both end.
        common_ends = height * width // math.lcm(width, self.max_run_length) if self.spans_rows else height
        common_ends = min(max(common_ends, call_count), run_count, height)
        segment_count = spec.group_count * (run_count + height - common_ends)

        # An input row's left padding, pixels and right padding are widened by separate calls.
        pad_left = spec.padding[1][0]
        pad_right = (width - 1) * stride_x + kernel_width - pad_left - spec.input_width
        pad_widths = [min(pad, kernel_width) for pad in (pad_left, pad_right) if pad > 0]
        valid_rows = spec.group_count * spec.count_valid_taps(0)
        reused_rows = 0.0
        if self.reuses_padding_columns:
            reused_rows = valid_rows * max(1 - call_count * spec.pool_size / height, 0)

        position_count = spec.group_count * height * width
        if self.shares_columns:
            fill_count, pad_calls = segment_count, len(pad_widths)
            column_count = position_count * stride_x + segment_count * (kernel_width - stride_x)
        else:
            fill_count, pad_calls = segment_count * kernel_width, sum(pad_widths)
            column_count = position_count * kernel_width
        kernel_rows = fill_count * spec.kernel_height
        widen_calls = kernel_rows + (valid_rows - reused_rows) * pad_calls
        widened_pixels = spec.kernel_height * column_count - reused_rows * sum(pad_widths)
        # Several calls usually imply a ring buffer, and finding each of its rows takes a division.
        divisions = {} if self.core.has_divide else {"divisions": kernel_rows if call_count > 1 else 0}
        return {
            **divisions,
            "spanned_rows": height if self.spans_rows else 0,
            "segments": segment_count,
            "fills": fill_count,
            "kernel_rows": kernel_rows,
            **self._count_widen_operations(widen_calls, widened_pixels),
        }

    def _count_widen_operations(self, call_count: float, pixel_count: float) -> dict[str, float]:
        spec, channels = self.spec, self.spec.group_input_channels
        counts = {"calls": call_count}
        if self.widen_function == "widen_words":
            # Contiguous pixels are widened as one span. If spans vary in length, a tail averages 6 bytes.
            is_contiguous = spec.tap_count == spec.stride[1] == spec.group_count == 1
            span_count = call_count if is_contiguous else pixel_count
            span_bytes = pixel_count * channels / call_count if is_contiguous else channels
            tail_bytes = span_bytes % 16 if span_bytes.is_integer() else (6 if channels % 16 else 0)
            counts["spans"] = span_count
            counts["unrolled_iterations"] = span_count * (span_bytes - tail_bytes) / 16
            counts["tail_words"] = span_count * tail_bytes / 4
        elif self.widen_function == "widen_bytes":
            word_count, tail_bytes = divmod(channels, 4)
            counts["channel_iterations"] = call_count * (word_count + tail_bytes)
            counts["words"] = pixel_count * word_count
            counts["tail_bytes"] = pixel_count * tail_bytes
        else:
            counts["pixels"] = pixel_count
        return prefix_keys(self.widen_function, counts)

    def pack_weights(self) -> dict[str, np.ndarray]:
        spec, layout = self.spec, self.variant.layout
        blocks = packing.compute_block_indices(spec.group_output_channels)[::-1]
        group_starts = np.arange(spec.group_count)[:, None, None] * spec.group_output_channels
        filter_indices = (group_starts + blocks).reshape(-1, BLOCK_SIZE)
        weights = self._order_weights()[filter_indices]
        input_offset = _INPUT_OFFSET if layout == WEIGHTS_OFFSET_INPUT else 0
        requant = packing.fold_requantization(spec, input_offset)[filter_indices]
        # The upper bits of the shifts hold a block's first channel and a filter's count of negative weights.
        requant[:, -1, 3] |= np.tile(blocks[:, 0], spec.group_count).astype(np.int32) << 8
        if layout == WEIGHTS_OFFSET_INPUT:
            requant[..., 3] |= (weights < 0).sum(axis=2, dtype=np.int32) << 20
        # The axes are block, pair of filters, filter in the pair, K block and value in the K block.
        weights = weights.reshape(len(weights), 2, 2, self.k_block_count, 2)
        if layout == WEIGHTS_INTERLEAVED:
            weights[:, :, 1] -= weights[:, :, 0] < 0
        return {"packed_weights": packing.concatenate_rows(weights.transpose(0, 3, 1, 4, 2), requant)}

    def _order_weights(self) -> np.ndarray:
        """Return filters x (2 * k_block_count) int8 weights, in the order of the im2col buffer."""
        spec, order = self.spec, np.arange(self.spec.group_input_channels)
        end = 3 if self.widen_function == "widen_rgb" else len(order) // 4 * 4
        order[1:end:4], order[2:end:4] = order[2:end:4].copy(), order[1:end:4].copy()
        columns = spec.weight[..., order].swapaxes(1, 2).reshape(spec.output_channels, spec.kernel_width, -1)
        columns = np.pad(columns, ((0, 0), (0, 0), (0, self.column_size - columns.shape[2])))
        return np.pad(columns.reshape(len(columns), -1), ((0, 0), (0, 4)))[:, : 2 * self.k_block_count]

    def build_layer_fields(self, symbol: str) -> dict[str, object]:
        return {
            "packed_weights": f"(const int8_t *){symbol}_packed_weights",
            "widen": f"simmer_{self.widen_function}",
            "microkernel": self.microkernel.name,
            "store_staged": "simmer_store_staged_output" if self.is_staged else "0",
            "group_bytes": self.group_bytes,
            "group_output_channels": self.spec.group_output_channels,
            "max_run_length": self.max_run_length,
            "spans_rows": self.spans_rows,
            "shares_columns": self.shares_columns,
            "reuses_padding_columns": self.reuses_padding_columns,
            "column_size": self.column_size,
            "column_stride": self.column_size * (1 if self.shares_columns else self.spec.kernel_width),
            "im2col_offset": self.im2col_offset,
            "staging_stride": self.staging_stride,
        }
