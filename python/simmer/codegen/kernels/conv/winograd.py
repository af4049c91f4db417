"""3 x 3 convolutions of stride 1 by Winograd's algorithm, which simmer_winograd.h describes."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from simmer.codegen.kernels.conv import packing
from simmer.codegen.kernels.conv.packing import BLOCK_SIZE, FOLDED_REQUANT_BYTES
from simmer.codegen.kernels.conv.scalar import Microkernel, ScalarKernel, Unrolling
from simmer.codegen.kernels.conv.spec import ConvSpec
from simmer.codegen.rounding import ceil_div, get_balanced_tile_size, round_up
from simmer.cores import Core

TILE_POSITION_BYTES = 24
_MAX_BATCH_SIZES = (2, 4, 8, 16, 32)
_MAX_SCRATCH_BYTES = 160 << 10


class Transform(NamedTuple):
    """Winograd's F(tile_size x tile_size, 3 x 3)."""

    tile_size: int
    weight_matrix: tuple[tuple[int, int, int], ...]
    """The matrix G without its scales: the coefficients of three taps at each interpolation point."""
    input_offset: int
    accumulator_bits: int
    """The bits that remain of 32 after an output is divided by the transform's scale."""


_TRANSFORMS = (
    Transform(2, ((1, 0, 0), (1, 1, 1), (1, -1, 1), (0, 0, 1)), 0, 30),
    Transform(4, ((1, 0, 0), (1, 1, 1), (1, -1, 1), (1, 2, 4), (1, -2, 4), (0, 0, 1)), 128, 26),
)


def list_winograd_kernels(spec: ConvSpec, core: Core) -> list[WinogradKernel]:
    is_dense = spec.stride == spec.dilation == (1, 1) and spec.group_count == 1
    has_full_blocks = min(spec.input_channels, spec.output_channels) >= BLOCK_SIZE
    if spec.kernel_size != (3, 3) or not is_dense or not has_full_blocks or spec.has_uint8_input:
        return []
    kernels = []
    for transform in _TRANSFORMS:
        if spec.can_accumulate_in(transform.accumulator_bits, transform.input_offset):
            tile_count = math.prod(ceil_div(size, transform.tile_size) for size in (spec.height, spec.width))
            sizes = {round_up(get_balanced_tile_size(tile_count, size), 2) for size in _MAX_BATCH_SIZES}
            kernels += [WinogradKernel(spec, core, transform, size) for size in (None, *sorted(sizes))]
    return [kernel for kernel in kernels if kernel.scratch_bytes <= _MAX_SCRATCH_BYTES]


class WinogradKernel(ScalarKernel):
    function_name = "simmer_winograd"

    def __init__(self, spec: ConvSpec, core: Core, transform: Transform, batch_size: int | None) -> None:
        """Transform the weights once for each `batch_size` tiles. None stores them transformed in flash."""
        is_pretransformed, batch_size = batch_size is None, batch_size or 2
        self.transform, self.batch_size, self.is_pretransformed = transform, batch_size, is_pretransformed
        tile_size, input_tile_size = transform.tile_size, len(transform.weight_matrix)
        self.family, self.prefix = f"winograd{tile_size}", f"simmer_winograd{tile_size}"
        super().__init__(spec, core, f"{self.prefix}.c")
        variant = "weights in flash" if is_pretransformed else f"{batch_size} tiles"
        self.name = f"winograd {tile_size} x {tile_size}, {variant}"
        self.contract = self.contract._replace(stripe_height=tile_size // spec.pool_size)

        self.k_block_count = k_block_count = 2 * ceil_div(spec.input_channels, BLOCK_SIZE)
        point_count, phase_point_count = input_tile_size**2, 2 * input_tile_size
        self.tile_positions_offset = batch_size // 2 * (8 + 2 * k_block_count) * point_count * 4
        self.weight_points_offset = self.tile_positions_offset + batch_size * TILE_POSITION_BYTES
        self.scratch_bytes = self.weight_points_offset
        if not is_pretransformed:
            self.sources += (f"{self.prefix}_weights.c",)
            self.scratch_bytes += k_block_count * BLOCK_SIZE * phase_point_count * 4
        filter_bytes = FOLDED_REQUANT_BYTES + k_block_count * (4 * point_count if is_pretransformed else 18)
        self.packed_bytes = round_up(spec.output_channels, BLOCK_SIZE) * filter_bytes

        # A K block of the Thumb-2 microkernel has twice the code of the others.
        unroll_limit = 8 if core.instruction_set == "thumb2" else 17
        peeled_count, self.iteration_count, unroll_factor = Unrolling.from_limit(k_block_count, unroll_limit)
        arguments = {"kblocks": k_block_count, "peeled": peeled_count, "iterations": self.iteration_count}
        arguments |= {"points": point_count, "phase": phase_point_count}
        components = {"base": 1, "k_blocks": peeled_count + unroll_factor, "loop": min(unroll_factor, 1)}
        self.microkernel = Microkernel("SIMMER_WINOGRAD", arguments, components)

    def count_operations(self, call_count: int) -> Mapping[str, float]:
        spec, tile_size = self.spec, self.transform.tile_size
        block_count, row_tiles = ceil_div(spec.output_channels, BLOCK_SIZE), ceil_div(spec.width, tile_size)
        call_tiles = [ceil_div(rows, tile_size) * row_tiles for rows in self.list_call_heights(call_count)]
        tile_count = sum(call_tiles)
        batch_count = sum(ceil_div(count, self.batch_size) for count in call_tiles)
        pair_blocks = sum(ceil_div(count, 2) for count in call_tiles) * block_count
        weight_transforms = 0 if self.is_pretransformed else batch_count * block_count
        pooled_pixels = self.layer.output.size // spec.output_channels if spec.is_pooled else 0
        return {
            "calls": call_count,
            "tiles": tile_count,
            "edge_tiles": tile_count // row_tiles * min(row_tiles, 2) if spec.is_padded else 0,
            "input_transform_k_blocks": tile_count * self.k_block_count,
            "batches": batch_count,
            "batch_blocks": batch_count * block_count,
            "weight_transforms": weight_transforms,
            "weight_transform_k_blocks": weight_transforms * self.k_block_count,
            "tile_pair_blocks": pair_blocks,
            "iterations": pair_blocks * self.iteration_count,
            "k_blocks": pair_blocks * self.k_block_count,
            "output_transforms": tile_count * block_count,
            "stored_rows": block_count * row_tiles * self.row_count,
            "pooled_words": pooled_pixels * block_count,
            **self.count_clamp_operations(),
        }

    def pack_weights(self) -> dict[str, np.ndarray]:
        spec = self.spec
        channels, filters = map(packing.compute_block_indices, (spec.input_channels, spec.output_channels))
        # Channels that the last block repeats have zero weights the second time.
        is_first_use = channels >= np.arange(len(channels))[:, None] * BLOCK_SIZE
        weights = np.where(is_first_use, spec.weight[..., channels], 0)[..., [0, 2, 1, 3]]
        # The axes are block, filter, row, column, K block and channel.
        weights = weights.reshape(spec.output_channels, 3, 3, self.k_block_count, 2)[filters]
        if self.is_pretransformed:
            matrix = np.array(self.transform.weight_matrix, np.int16)
            phases = matrix[[0, -1, *range(1, len(matrix) - 1)]].reshape(-1, 2, 3)
            weights = np.einsum("pry,qx,bfyxsc->bpsfrqc", phases, matrix, weights, optimize=True)
        else:
            weights = weights.reshape(-1, 2, 2, 9, self.k_block_count, 2).transpose(0, 4, 1, 3, 5, 2)
        requant = packing.fold_requantization(spec, self.transform.input_offset)[filters]
        return {"weights": packing.concatenate_rows(requant, weights)}

    def build_layer_fields(self, symbol: str) -> dict[str, object]:
        return {
            "weights": f"{symbol}_weights",
            "transform_inputs": f"{self.prefix}_inputs",
            "transform_weights": "0" if self.is_pretransformed else f"{self.prefix}_weights",
            "microkernel": self.microkernel.name,
            "transform_outputs": f"{self.prefix}_outputs",
            "tile_size": self.transform.tile_size,
            "k_block_count": self.k_block_count,
            "batch_size": self.batch_size,
            "tile_positions_offset": self.tile_positions_offset,
            "weight_points_offset": self.weight_points_offset,
        }
