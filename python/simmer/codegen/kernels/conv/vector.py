"""Convolutions for Helium, NEON and the host. simmer_vector_gemm_params.h describes the weight layouts.

A K block is one 16-byte vector of a patch.
"""

from abc import abstractmethod
from collections.abc import Mapping
from functools import cached_property

import numpy as np

from simmer.codegen.c_syntax import format_guarded
from simmer.codegen.costs.cost_table import prefix_keys
from simmer.codegen.kernels.base import Kernel
from simmer.codegen.kernels.conv.base import ConvKernel
from simmer.codegen.kernels.conv.line_buffer import VECTOR_BYTES, LineBuffer, count_copy_operations
from simmer.codegen.kernels.conv.packing import BLOCK_SIZE, concatenate_rows
from simmer.codegen.kernels.conv.spec import ConvSpec
from simmer.codegen.rounding import ceil_div, round_up
from simmer.cores import Core
from simmer.int8.fixed_point import Q31_ONE

REQUANT_BYTES = 12
"""The size of a filter's bias, multiplier and shift factor."""
MAX_UNROLLED_K_BLOCKS = 13
"""Keeps the loop within 1 KiB, for the caches in front of real flash."""
_UNROLLED_BASE_BYTES, _UNROLLED_K_BLOCK_BYTES = 364, 100
_SINGLE_BLOCK_MICROKERNEL = """\
#ifdef SIMMER_HELIUM
SIMMER_VECTOR_GEMM(static, simmer_vector_gemm_kblocks1, 1)
#else
#define simmer_vector_gemm_kblocks1 simmer_vector_gemm
#endif"""
"""Helium's `simmer_vector_gemm` needs two K blocks, and code planned for NEON may be compiled for Helium."""


def list_vector_kernels(spec: ConvSpec, core: Core) -> list[Kernel]:
    if core.vector_bytes != VECTOR_BYTES or not _is_supported(spec):
        return []
    if spec.group_count == spec.input_channels == spec.output_channels > 1:
        return [VectorDepthwiseKernel(spec, core)]
    is_helium, k_block_count = core.instruction_set == "helium", _count_k_blocks(spec)
    classes = [VectorGemmKernel] if k_block_count > 1 or not is_helium else []
    if is_helium and k_block_count <= MAX_UNROLLED_K_BLOCKS:
        classes.append(UnrolledVectorGemmKernel)
    kernels = [kernel_class(spec, core) for kernel_class in classes]
    if kernels[0].can_join_rows and spec.width % 2:
        kernels += [kernel_class(spec, core, stripe_height=2) for kernel_class in classes]
    return [*kernels]


def _count_k_blocks(spec: ConvSpec) -> int:
    return ceil_div(spec.tap_count * spec.group_input_channels, VECTOR_BYTES)


def _is_supported(spec: ConvSpec) -> bool:
    """Return False for two rare cases: a left shift, and a weight of -128.

    Rounding negative ties away from zero needs a right shift of at least 1.
    """
    multiplier, shift = spec.multipliers
    max_shift = -1 if spec.is_signed else 0
    return not ((multiplier != 0) & (shift > max_shift)).any() and spec.has_symmetric_weights


class LineBufferKernel(ConvKernel):
    """A vector microkernel between a line buffer and an optional staging buffer."""

    function_name = "simmer_line_buffer"
    microkernel_name: str
    joins_rows = False

    def __init__(self, spec: ConvSpec, core: Core, is_depthwise: bool) -> None:
        super().__init__(spec, core)
        self.buffer = buffer = LineBuffer(spec, is_depthwise)
        self.k_block_count = spec.tap_count | 1 if is_depthwise else _count_k_blocks(spec)
        self.group_outputs = VECTOR_BYTES if is_depthwise else spec.group_output_channels
        written_count = round_up(self.group_outputs, BLOCK_SIZE)
        weight_bytes = self.k_block_count * (1 if is_depthwise else VECTOR_BYTES)
        self.group_bytes = written_count * (REQUANT_BYTES + weight_bytes)
        self.packed_bytes = buffer.group_count * self.group_bytes + 12 * len(buffer.runs)
        self.output_stride = (buffer.group_count - 1) * self.group_outputs + written_count
        self.is_staged = spec.is_pooled or self.output_stride != spec.output_channels * buffer.fold_factor
        staging_bytes = spec.pool_size * spec.width * self.output_stride if self.is_staged else 0
        self.scratch_bytes = buffer.size + staging_bytes

    @cached_property
    def pad_values(self) -> np.ndarray | None:
        if self.layer.pad_values is None and self.spec.is_padded:
            return np.full(self.spec.input_channels, self.spec.input_zero_point, np.int8)
        return self.layer.pad_values

    @abstractmethod
    def arrange_weights(self, requant: np.ndarray) -> list[np.ndarray]:
        """Return the parts of each block or group. `requant` is filters x (multiplier, factor, bias)."""

    def count_operations(self, call_count: int) -> Mapping[str, float]:
        spec, channels = self.spec, self.spec.output_channels
        copied_rows = spec.height if self.is_staged and not spec.is_pooled else 0
        pooled_pixels = self.layer.output.size // channels if spec.is_pooled else 0
        vector_count, tail_bytes = divmod(channels, VECTOR_BYTES)
        return {
            "calls": call_count,
            "joined_calls": call_count if self.joins_rows else 0,
            "microkernel_calls": self.estimate_microkernel_calls(call_count),
            **self.buffer.count_operations(call_count),
            **prefix_keys("staged", count_copy_operations(copied_rows, copied_rows * spec.width, channels)),
            "pooled_rows": spec.height if spec.is_pooled else 0,
            "pooled_pixels": pooled_pixels,
            "pooled_vectors": pooled_pixels * vector_count,
            "pooled_tails": pooled_pixels if tail_bytes else 0,
            "pooled_tail_bytes": pooled_pixels * tail_bytes,
        }

    def estimate_microkernel_calls(self, call_count: int) -> float:
        """Assume that joined rows are split at the end of a ring that has one row more than a call writes."""
        if not self.joins_rows:
            return self.spec.height
        height = self.spec.height / call_count
        return 1 if call_count == 1 else call_count * (1 + (height - 1) / (height + 1))

    def pack_weights(self) -> dict[str, np.ndarray]:
        multiplier, shift = self.spec.multipliers
        factor = np.minimum(1 << 31 + shift.astype(np.int64), Q31_ONE)
        requant = np.stack([multiplier, factor, self.spec.fold_bias()], axis=1).astype("<i4")
        runs = {"runs": np.array(self.buffer.runs, np.int32)} if self.buffer.runs else {}
        return {"packed_weights": concatenate_rows(*self.arrange_weights(requant), dtype=np.int8), **runs}

    def build_layer_fields(self, symbol: str) -> dict[str, object]:
        params = {
            "packed_weights": f"{symbol}_packed_weights",
            "group_count": self.buffer.group_count,
            "group_bytes": self.group_bytes,
            "k_block_count": self.k_block_count,
            "filter_block_count": ceil_div(self.group_outputs, BLOCK_SIZE),
            "patch_stride": self.buffer.patch_stride,
            "output_stride": self.output_stride,
            "group_patch_stride": self.buffer.group_stride,
            "group_output_stride": self.group_outputs,
            "zero_point": self.spec.output_zero_point,
            "nudge": self.spec.is_signed,
            "activation_min": self.spec.activation_range[0],
            "activation_max": self.spec.activation_range[1],
        }
        return {
            "params": params,
            "microkernel": self.microkernel_name,
            "runs": f"{symbol}_runs" if self.buffer.runs else "0",
            **self.buffer.build_fields(),
            "staging_offset": self.buffer.size,
            "is_staged": self.is_staged,
            "joins_rows": self.joins_rows,
        }


class VectorGemmKernel(LineBufferKernel):
    """Any convolution or linear layer, as dot products over whole patches, two positions at a time."""

    family = "vector_gemm"
    register_k_blocks = 2
    """The K blocks of an unpaired position that Helium keeps in registers."""

    def __init__(self, spec: ConvSpec, core: Core, stripe_height: int = 1) -> None:
        super().__init__(spec, core, is_depthwise=False)
        # Groups are the outer loop, so over joined rows one group would overwrite the input of the next.
        is_single_pass = spec.group_count == 1 and not (self.buffer.runs or self.is_staged)
        self.can_join_rows = is_single_pass and spec.stride == (1, 1) and spec.height > 1
        # With an odd width, a pair of positions spans two rows, which must then be in one stripe.
        self.contract = self.contract._replace(stripe_height=stripe_height)
        self.joins_rows = self.can_join_rows and spec.width * stripe_height % 2 == 0
        self.select_microkernel()

    def select_microkernel(self) -> None:
        self.name, self.microkernel_name = "vector GEMM", "simmer_vector_gemm"
        self.sources += ("simmer_vector_gemm.c",)
        if self.k_block_count == 1:
            self.microkernel_name += "_kblocks1"
            self.sources += ("simmer_vector_gemm.h",)

    def emit_microkernel(self) -> str:
        is_single_block = self.k_block_count == 1
        return format_guarded(self.microkernel_name, _SINGLE_BLOCK_MICROKERNEL) if is_single_block else ""

    def arrange_weights(self, requant: np.ndarray) -> list[np.ndarray]:
        weights = self.spec.weight.swapaxes(1, 2).reshape(self.spec.output_channels, -1)
        weights = np.pad(weights, ((0, 0), (0, -weights.shape[1] % VECTOR_BYTES)))
        weights = self._split_into_blocks(weights.reshape(-1, self.k_block_count, VECTOR_BYTES))
        return [self._split_into_blocks(requant).mT, weights.swapaxes(1, 2)]

    def _split_into_blocks(self, values: np.ndarray) -> np.ndarray:
        """Split the first axis, of filters, into blocks, padding each group's last block with zeros."""
        filter_shape = values.shape[1:]
        grouped = values.reshape(self.spec.group_count, self.group_outputs, -1)
        padded = np.pad(grouped, ((0, 0), (0, -self.group_outputs % BLOCK_SIZE), (0, 0)))
        return padded.reshape(-1, BLOCK_SIZE, *filter_shape)

    def count_operations(self, call_count: int) -> Mapping[str, float]:
        spec, microkernel_calls = self.spec, self.estimate_microkernel_calls(call_count)
        position_count, block_count = spec.height * spec.width, ceil_div(self.group_outputs, BLOCK_SIZE)
        split_count = microkernel_calls - call_count
        odd_calls = position_count % 2 + 2 * split_count if self.joins_rows else spec.height
        single_count = spec.group_count * odd_calls if spec.width % 2 else 0
        pair_count = (spec.group_count * position_count - single_count) / 2
        return {
            **super().count_operations(call_count),
            "groups": spec.group_count * microkernel_calls,
            "pairs": pair_count,
            "pair_tiles": pair_count * block_count,
            "pair_k_blocks": pair_count * block_count * self.k_block_count,
            "singles": single_count,
            "single_tiles": single_count * block_count,
            "single_k_blocks": single_count * block_count * self.k_block_count,
            "single_loads": single_count * block_count * max(self.k_block_count - self.register_k_blocks, 0),
        }


class UnrolledVectorGemmKernel(VectorGemmKernel):
    """For Helium: one microkernel for each number of K blocks, shared by the layers with that number."""

    family = "unrolled_vector_gemm"
    register_k_blocks = 4

    def select_microkernel(self) -> None:
        self.name = "vector GEMM, unrolled"
        self.microkernel_name = f"simmer_vector_gemm_kblocks{self.k_block_count}"
        self.sources += ("simmer_vector_gemm.h",)

    @cached_property
    def shared_code_bytes(self) -> Mapping[str, int]:
        microkernel_bytes = _UNROLLED_BASE_BYTES + _UNROLLED_K_BLOCK_BYTES * self.k_block_count
        return {**super().shared_code_bytes, self.microkernel_name: microkernel_bytes}

    def emit_microkernel(self) -> str:
        name = self.microkernel_name
        return format_guarded(name, f"SIMMER_VECTOR_GEMM(static, {name}, {self.k_block_count})")


class VectorDepthwiseKernel(LineBufferKernel):
    """A depthwise convolution with one channel in each lane, so that a K block is one tap."""

    family = "vector_depthwise"
    microkernel_name = "simmer_vector_depthwise"

    def __init__(self, spec: ConvSpec, core: Core) -> None:
        super().__init__(spec, core, is_depthwise=True)
        self.sources += ("simmer_vector_depthwise.c",)

    def arrange_weights(self, requant: np.ndarray) -> list[np.ndarray]:
        taps = self.spec.weight[..., 0].mT.reshape(self.spec.output_channels, -1)
        taps = np.pad(taps, ((0, 0), (0, self.k_block_count - self.spec.tap_count)))
        # Vector i of a requantization parameter holds lanes i, i + 4, i + 8 and i + 12.
        vectors = self._split_into_groups(requant).reshape(-1, 4, 4, 3).transpose(0, 2, 3, 1)
        return [vectors[:, :, 2], self._split_into_groups(taps).mT, vectors[:, :, :2]]

    def _split_into_groups(self, values: np.ndarray) -> np.ndarray:
        """Split the first axis, of channels, into groups of lanes."""
        lanes = np.tile(values, (self.buffer.fold_factor, 1))
        padded = np.pad(lanes, ((0, -len(lanes) % VECTOR_BYTES), (0, 0)))
        return padded.reshape(self.buffer.group_count, VECTOR_BYTES, -1)

    def count_operations(self, call_count: int) -> Mapping[str, float]:
        group_count = self.spec.height * self.buffer.group_count
        vector_count = group_count * self.buffer.patch_count
        counts = {"groups": group_count, "vectors": vector_count, "taps": vector_count * self.k_block_count}
        return {**super().count_operations(call_count), **counts}
