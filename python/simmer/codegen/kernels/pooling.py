"""The kernels of MaxPool, AveragePool and Mean."""

from collections.abc import Mapping

from simmer.codegen.c_syntax import IGNORE_ROWS, format_braces, format_constant, format_function, format_view
from simmer.codegen.kernels import loops
from simmer.codegen.kernels.base import Kernel, Layer, Placement, get_row_count
from simmer.codegen.kernels.clamp import RowClamp
from simmer.codegen.kernels.contract import AccessContract, ReceptiveField
from simmer.codegen.kernels.loops import NO_SIMD_LOOP, Axis, LaneCounts
from simmer.cores import Core
from simmer.graph.operators import Mean, Pool
from simmer.int8.layer_parameters import compute_mean_multiplier

_POOL_STRUCT_BYTES = 64
_MAX_LANE_COUNTS = LaneCounts(thumb1=NO_SIMD_LOOP, thumb2=NO_SIMD_LOOP, dsp=4, helium=16, neon=8)
_SUM_LANE_COUNTS = LaneCounts(thumb1=4, thumb2=4, dsp=4, helium=8, neon=8)


class PoolKernel(Kernel):
    scratch_type: str

    def __init__(self, layer: Layer, core: Core, *extra_sources: str) -> None:
        super().__init__(layer, core)
        pool, input_shape = layer.node.operator, layer.inputs[0].shape
        assert isinstance(pool, Pool)
        self.axes = [(input_shape[i], pool.window[i], pool.stride[i], pool.padding[i][0]) for i in (0, 1)]
        """The fields of a `simmer_pool_axis`, for rows and for columns."""
        self.width, self.channels = layer.node.shape[1:]
        self.row_tap_count = _count_valid_taps(self.row_count, *self.axes[0])
        self.column_tap_count = _count_valid_taps(self.width, *self.axes[1])
        self.clamp = RowClamp(layer.node)
        self.sources = ("simmer_pool.h", f"simmer_{self.family}.c", *extra_sources, *self.clamp.sources)
        self.extra_statement_count = self.clamp.statement_count

    def count_constant_bytes(self) -> int:
        return _POOL_STRUCT_BYTES

    def emit(self, symbol: str, placement: Placement) -> str:
        views = map(format_view, (placement.inputs[0], placement.output))
        axes = (format_braces(*axis) for axis in self.axes)
        fields = format_braces(*views, *axes, self.width, self.channels)
        scratch = loops.format_scratch_address(placement, self.scratch_type)
        body = [f"simmer_{self.family}(&{symbol}_layer, arena, {scratch}, first_row, end_row);"]
        if self.clamp.is_needed:
            body += loops.format_row_loop(self.clamp.emit(placement))
        return format_constant("simmer_pool_layer", f"{symbol}_layer", fields) + format_function(symbol, body)


class MaxPoolKernel(PoolKernel):
    """Reduces the rows of a window into scratch memory, and then the columns."""

    family = "max_pool"
    scratch_type = "int8_t"

    def __init__(self, layer: Layer, core: Core) -> None:
        super().__init__(layer, core)
        self.scratch_bytes = layer.inputs[0].shape[1] * self.channels

    def count_operations(self, call_count: int) -> Mapping[str, float]:
        pixel_count = self.row_count * self.width
        row_merges = max(0, self.row_tap_count - self.row_count)
        pixel_merges = max(pixel_count, self.row_count * self.column_tap_count - pixel_count)
        row_simd_count, row_tail = _MAX_LANE_COUNTS.split_run(self.scratch_bytes, self.core)
        pixel_simd_count, pixel_tail = _MAX_LANE_COUNTS.split_run(self.channels, self.core)
        return {
            "calls": call_count,
            "rows": self.row_count,
            "row_merges": row_merges,
            "pixels": pixel_count,
            "pixel_merges": pixel_merges,
            "simd_iterations": row_merges * row_simd_count + pixel_merges * pixel_simd_count,
            "tails": row_merges * min(row_tail, 1) + pixel_merges * min(pixel_tail, 1),
            "scalar_elements": row_merges * row_tail + pixel_count * pixel_tail,
            "scalar_taps": row_merges * row_tail + pixel_merges * pixel_tail,
            **self.clamp.count_operations(self.core),
        }


class AveragePoolKernel(PoolKernel):
    family = "average_pool"
    scratch_type = "int32_t"

    def __init__(self, layer: Layer, core: Core) -> None:
        super().__init__(layer, core, "simmer_sum.c")
        self.scratch_bytes = 4 * self.channels

    def count_operations(self, call_count: int) -> Mapping[str, float]:
        sum_count, vector_count = self.row_tap_count * self.width, self.row_tap_count * self.column_tap_count
        return {
            "calls": call_count,
            "pixels": self.row_count * self.width,
            "outputs": self.layer.node.size,
            **_count_sum_operations(self.core, self.channels, sum_count, vector_count),
            **self.clamp.count_operations(self.core),
        }


class MeanKernel(Kernel):
    """Sums vectors along the innermost axis that is not reduced, which takes the role of the channels."""

    family = "mean"

    def __init__(self, layer: Layer, core: Core) -> None:
        super().__init__(layer, core)
        mean, source = layer.node.operator, layer.inputs[0]
        assert isinstance(mean, Mean)
        output_shape = tuple(1 if axis in mean.axes else size for axis, size in enumerate(source.shape))
        reduced_shape = tuple(size if axis in mean.axes else 1 for axis, size in enumerate(source.shape))
        input_strides, output_strides = map(loops.compute_strides, (source.shape, output_shape))
        self.output_axes = loops.coalesce_axes(output_shape, input_strides, output_strides)
        self.channels, (self.channel_stride, _) = self.output_axes.pop()
        *self.reduced_axes, self.vector_axis = loops.coalesce_axes(reduced_shape, input_strides)
        if self.vector_axis.size == 1:
            self.vector_axis = Axis(1, (self.channels,))
        self.sum_function = "simmer_sum" if self.channel_stride == 1 else "simmer_sum_strided"
        self.sources = ("simmer_pool.h", "simmer_mean.c", f"{self.sum_function}.c")
        self.contract = AccessContract((ReceptiveField(0, 0, get_row_count(source)),), self.row_count)
        self.extra_statement_count = len(self.output_axes) + len(self.reduced_axes)
        self.scratch_bytes = 4 * self.channels

    def count_operations(self, call_count: int) -> Mapping[str, float]:
        run_count = loops.count_iterations(self.output_axes)
        sum_count = run_count * loops.count_iterations(self.reduced_axes)
        vector_count = sum_count * self.vector_axis.size
        counts = {"calls": call_count, "runs": run_count, "outputs": self.layer.node.size}
        if self.channel_stride == 1:
            return counts | _count_sum_operations(self.core, self.channels, sum_count, vector_count)
        return counts | {
            "strided_sums": sum_count,
            "strided_elements": sum_count * self.channels,
            "strided_taps": vector_count * self.channels,
        }

    def emit(self, symbol: str, placement: Placement) -> str:
        node, source = self.layer.node, self.layer.inputs[0]
        first = loops.format_address(placement.inputs[0]) + loops.format_offset(self.output_axes, 0)
        first += loops.format_offset(self.reduced_axes, 0, "j")
        output = loops.format_address(placement.output) + loops.format_offset(self.output_axes, 1)
        sums = loops.format_scratch_address(placement, "int32_t")
        overwrite = " && ".join(f"j{level} == 0" for level in range(len(self.reduced_axes))) or "1"
        stride_argument = "" if self.channel_stride == 1 else f", {self.channel_stride}"
        vectors = format_braces(first, self.channels, self.vector_axis.size, *self.vector_axis.strides)
        accumulate = [
            f"const simmer_vectors vectors = {vectors};",
            f"{self.sum_function}({sums}, &vectors, {overwrite}{stride_argument});",
        ]
        offset = -source.qparams.zero_point * (source.size // node.size)
        requantize = f"simmer_mean(&{symbol}_requant, {output}, {sums}, {self.channels}, {offset});"
        body = [*loops.format_loops(self.reduced_axes, accumulate, "j"), requantize]
        requant = format_braces(*compute_mean_multiplier(node, source), node.qparams.zero_point)
        struct = format_constant("simmer_requant_params", f"{symbol}_requant", requant)
        return struct + format_function(symbol, [IGNORE_ROWS, *loops.format_loops(self.output_axes, body)])


def _count_valid_taps(output_size: int, input_size: int, kernel_size: int, stride: int, padding: int) -> int:
    """Return the taps of all windows along one axis that read the input and not its padding."""
    starts = range(-padding, output_size * stride - padding, stride)
    return sum(max(0, min(input_size, start + kernel_size) - max(0, start)) for start in starts)


def _count_sum_operations(core: Core, channels: int, sum_count: int, vector_count: int) -> dict[str, int]:
    """Return the operations of `sum_count` calls of `simmer_sum` that add `vector_count` vectors in all."""
    simd_count, tail_count = _SUM_LANE_COUNTS.split_run(channels, core)
    return {
        "sums": sum_count,
        "simd_iterations": sum_count * simd_count,
        "simd_taps": vector_count * simd_count,
        "scalar_elements": sum_count * tail_count,
        "scalar_taps": vector_count * tail_count,
    }
