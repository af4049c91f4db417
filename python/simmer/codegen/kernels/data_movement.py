"""The kernel of Concat, Pad, Slice, Transpose and Constant, which copies strided regions to the output."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from simmer.codegen.c_syntax import format_block, format_braces, format_constant
from simmer.codegen.kernels import loops
from simmer.codegen.kernels.base import Kernel, Layer, Placement, get_row_count
from simmer.codegen.kernels.contract import AccessContract, ReceptiveField
from simmer.codegen.kernels.loops import NO_SIMD_LOOP, Axis, LaneCounts, compute_strides
from simmer.cores import Core
from simmer.graph import operators as ops
from simmer.graph.operators import Shape
from simmer.int8.layer_parameters import compute_pad_values

RUNS_STRUCT_BYTES = 16
_LANE_COUNTS = LaneCounts(thumb1=NO_SIMD_LOOP, thumb2=8, dsp=8, helium=8, neon=8)


class Region(NamedTuple):
    """Runs of `run_bytes` along `axes`, from `target_offset` in each of the output's `rows`."""

    input_index: int | None
    """None selects the kernel's constant."""
    rows: range
    receptive_field: ReceptiveField | None
    """None if the input is not read row by row. Each output row then starts `row_stride` further into it."""
    row_stride: int
    source_offset: int
    target_offset: int
    axes: list[Axis]
    """The strides are the output's, then the input's."""
    run_bytes: int


def _is_rowwise(operator: ops.Operator) -> bool:
    """Return whether each output row reads one input row, in ascending order."""
    if isinstance(operator, ops.Transpose):
        return operator.order[0] == 0
    return not isinstance(operator, ops.Slice) or operator.step[0] > 0


class CopyKernel(Kernel):
    family = "copy"
    sources = ("simmer_copy.h", "simmer_copy.c")

    def __init__(self, layer: Layer, core: Core) -> None:
        super().__init__(layer, core)
        self.regions = list(self._generate_regions())
        receptive_fields = (
            region.receptive_field or ReceptiveField(0, 0, get_row_count(source))
            for region, source in zip(self.regions, layer.inputs, strict=False)
        )
        self.contract = AccessContract(tuple(receptive_fields))
        guard_count = sum(len(region.rows) < self.row_count for region in self.regions)
        self.extra_statement_count = guard_count + sum(len(region.axes) for region in self.regions)

    def _generate_regions(self) -> Iterator[Region]:
        shape, inputs = self.layer.node.shape, self.layer.inputs
        origin = (0,) * len(shape)
        strides = compute_strides(inputs[0].shape if inputs else shape)
        match self.layer.node.operator:
            case ops.Constant():
                yield self._build_region(None, origin, shape, 0, strides)
            case ops.Transpose(order=order):
                yield self._build_region(0, origin, shape, 0, tuple(strides[axis] for axis in order))
            case ops.Slice(start=starts, step=steps):
                offset = math.sumprod(starts, strides)
                strides = tuple(stride * step for stride, step in zip(strides, steps, strict=True))
                yield self._build_region(0, origin, shape, int(offset), strides)
            case ops.Concat(axis=axis):
                corner = list(origin)
                for index, source in enumerate(inputs):
                    yield self._build_region(index, corner, source.shape, 0, compute_strides(source.shape))
                    corner[axis] += source.shape[axis]
            case ops.Pad(amounts=amounts):
                interior, size = tuple(before for before, _ in amounts), inputs[0].shape
                yield self._build_region(0, interior, size, 0, strides)
                for axis, (before, after) in enumerate(amounts):
                    for start, length in ((0, before), (before + size[axis], after)):
                        if length:
                            edge = (*interior[:axis], start, *origin[axis + 1 :])
                            extent = (*size[:axis], length, *shape[axis + 1 :])
                            yield self._build_region(None, edge, extent, edge[-1], (*origin[1:], 1))

    def _build_region(
        self, index: int | None, corner: Sequence[int], size: Shape, offset: int, strides: Shape
    ) -> Region:
        """Return the region of `size` at the output's `corner`, read from input `index` at `offset`."""
        shape, receptive_field = self.layer.node.shape, None
        if len(shape) < 3:
            shape, corner, size, strides = (1, *shape), (0, *corner), (1, *size), (0, *strides)
        elif index is not None and _is_rowwise(self.layer.node.operator):
            row_bytes = compute_strides(self.layer.inputs[index].shape)[0]
            first_row, offset = divmod(offset, row_bytes)
            row_step = strides[0] // row_bytes
            receptive_field = ReceptiveField(row_step, first_row - corner[0] * row_step, 1)
        output_strides = compute_strides(shape)[1:]
        axes = loops.coalesce_axes(size[1:], output_strides, strides[1:])
        run_bytes = axes.pop().size if axes[-1].strides == (1, 1) else 1
        rows, axes = range(corner[0], corner[0] + size[0]), axes or [Axis(1, (0, 0))]
        target_offset = int(math.sumprod(corner[1:], output_strides))
        return Region(index, rows, receptive_field, strides[0], offset, target_offset, axes, run_bytes)

    def count_operations(self, call_count: int) -> Mapping[str, float]:
        counts = Counter(calls=call_count, regions=self.row_count * len(self.regions))
        for region in self.regions:
            run_count = len(region.rows) * loops.count_iterations(region.axes)
            counts["copies"] += run_count // region.axes[-1].size
            if region.run_bytes == 1:
                counts["single_byte_runs"] += run_count
            else:
                simd_count, tail_bytes = _LANE_COUNTS.split_run(region.run_bytes, self.core)
                counts.update(runs=run_count, simd_iterations=run_count * simd_count)
                counts.update(tails=run_count * min(tail_bytes, 1), tail_bytes=run_count * tail_bytes)
        return counts

    def count_constant_bytes(self) -> int:
        node = self.layer.node
        value_bytes = {ops.Constant: node.size, ops.Pad: node.shape[-1]}.get(type(node.operator), 0)
        return value_bytes + RUNS_STRUCT_BYTES * len(self.regions)

    def build_constants(self) -> dict[str, np.ndarray]:
        node = self.layer.node
        if isinstance(node.operator, ops.Constant):
            return {"values": node.operator.value}
        is_padded = any(region.input_index is None for region in self.regions)
        return {"values": compute_pad_values(node)} if is_padded else {}

    def emit(self, symbol: str, placement: Placement) -> str:
        body = [f"int8_t *const output = {loops.format_row_address(placement.output, self.row_count)};"]
        runs = []
        for index, region in enumerate(self.regions):
            *outer_axes, inner_axis = region.axes
            runs.append(format_braces(inner_axis.size, region.run_bytes, *inner_axis.strides))
            target = f"output + {region.target_offset}{loops.format_offset(outer_axes, 0)}"
            source = self._format_source(region, symbol, placement) + loops.format_offset(outer_axes, 1)
            call = f"simmer_copy(&{symbol}_runs[{index}], {target}, {source});"
            lines = loops.format_loops(outer_axes, [call])
            if len(region.rows) < self.row_count:
                lines = format_block(f"if (y >= {region.rows.start} && y < {region.rows.stop})", lines)
            body += lines
        table = format_constant("simmer_runs", f"{symbol}_runs[]", format_braces(*runs))
        return table + loops.format_row_function(symbol, body)

    def _format_source(self, region: Region, symbol: str, placement: Placement) -> str:
        index, field = region.input_index, region.receptive_field
        if index is None or field is None:
            base = f"{symbol}_values" if index is None else loops.format_address(placement.inputs[index])
            return f"{base} + ({region.source_offset} + (y - {region.rows.start}) * {region.row_stride})"
        row_count, y = get_row_count(self.layer.inputs[index]), f"(y * {field.stride} + {field.first})"
        return f"{loops.format_row_address(placement.inputs[index], row_count, y)} + {region.source_offset}"
