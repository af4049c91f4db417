"""Lays out the line buffer from which vector kernels read patches. simmer_line_buffer.h describes it."""

from typing import NamedTuple

from simmer.codegen.costs.cost_table import prefix_keys
from simmer.codegen.kernels.conv.spec import ConvSpec
from simmer.codegen.rounding import ceil_div, round_up

VECTOR_BYTES = 16
_PADDING_OFFSET = -1


class Run(NamedTuple):
    """Evenly spaced pixels that are copied from an input row, or from the pad values, to the line buffer."""

    buffer_offset: int
    row_offset: int
    pixel_count: int


def count_copy_operations(copy_count: int, pixel_count: int, pixel_bytes: int) -> dict[str, float]:
    """Count the loops of `simmer_copy_pixels`. Helium moves vectors; C moves 16, 8 and single bytes."""
    is_wide = pixel_bytes > VECTOR_BYTES
    chunk_count, tail_bytes = pixel_bytes // VECTOR_BYTES + pixel_bytes % VECTOR_BYTES // 8, pixel_bytes % 8
    wide_pixels = pixel_count if is_wide else 0
    return {
        "copies": copy_count,
        "wide_copies": copy_count if is_wide else 0,
        "channel_iterations": copy_count * (chunk_count + tail_bytes),
        "narrow_pixels": pixel_count - wide_pixels,
        "wide_pixels": wide_pixels,
        "vectors": wide_pixels * ceil_div(pixel_bytes, VECTOR_BYTES),
        "chunks": pixel_count * chunk_count,
        "tail_bytes": pixel_count * tail_bytes,
    }


class LineBuffer:
    """One buffer for each of `group_count` groups, in which a pixel takes `cell_bytes`.

    A patch covers `fold_factor` positions, whose channels are adjacent in a cell. If a GEMM can read its
    patches directly from the input, `size` is 0.
    """

    def __init__(self, spec: ConvSpec, is_depthwise: bool) -> None:
        channels, fold_factor = spec.input_channels, 1
        if is_depthwise:
            group_count, cell_bytes, part_count = ceil_div(channels, VECTOR_BYTES), VECTOR_BYTES, 1
            # Adjacent positions fill the lanes that few channels leave empty.
            if channels in (2, 4, 8) and spec.width * channels % VECTOR_BYTES == 0 and spec.dilation[1] == 1:
                fold_factor = VECTOR_BYTES // channels
        else:
            group_count = part_count = spec.group_count
            cell_bytes = spec.group_input_channels
        self.spec, self.group_count, self.cell_bytes = spec, group_count, cell_bytes
        self.part_count, self.part_bytes = part_count, channels // part_count
        self.fold_factor, self.patch_count = fold_factor, spec.width // fold_factor
        (kernel_height, kernel_width), (stride_y, stride_x) = spec.kernel_size, spec.stride
        self.reused_row_count = max(kernel_height - stride_y, 0) if spec.dilation[0] == 1 else 0
        column_bytes = kernel_height * cell_bytes
        if (spec.dilation[1] == 1 and stride_x <= kernel_width) or fold_factor > 1:
            # Adjacent patches share columns.
            self.run_buffer_stride, self._input_step = column_bytes, 1
            self.patch_stride = fold_factor * stride_x * column_bytes
            column_count, starts = (self.patch_count - 1) * fold_factor * stride_x + kernel_width, [0]
        else:
            # Each patch has its own columns, and each column of the kernel is copied separately.
            self.run_buffer_stride, self._input_step = kernel_width * column_bytes, stride_x
            self.patch_stride = self.run_buffer_stride
            column_count, starts = self.patch_count, [tap * spec.dilation[1] for tap in range(kernel_width)]
        self.runs: list[Run] = []
        is_pointwise = spec.tap_count == 1 and not (spec.has_uint8_input or spec.is_padded)
        if is_pointwise and not is_depthwise and cell_bytes % VECTOR_BYTES == 0:
            self.size, self.group_stride, self.patch_stride = 0, cell_bytes, stride_x * spec.input_channels
            return
        for tap, start in enumerate(starts):
            for position in range(fold_factor):
                offset = tap * column_bytes + position * spec.input_channels
                self.runs += self._list_runs(offset, start + position * stride_x, column_count)
        drift_bytes = (spec.height - 1) * stride_y * cell_bytes if self.reused_row_count else 0
        self.group_stride = column_count * self.run_buffer_stride + drift_bytes
        # The microkernels load up to two vectors past a patch.
        self.size = round_up(group_count * self.group_stride + 2 * VECTOR_BYTES, VECTOR_BYTES)

    def build_fields(self) -> dict[str, int]:
        return {
            "run_count": len(self.runs),
            "run_buffer_stride": self.run_buffer_stride,
            "run_input_stride": self._input_step * self.spec.input_channels,
            "part_count": self.part_count,
            "part_bytes": self.part_bytes,
            "vector_stride": VECTOR_BYTES if self.part_count == self.group_count else self.group_stride,
            "cell_bytes": self.cell_bytes,
            "reused_row_count": self.reused_row_count,
            "patch_count": self.patch_count,
        }

    def count_operations(self, call_count: int) -> dict[str, float]:
        """Count the loops that fill the buffer."""
        spec, reused_count = self.spec, self.reused_row_count
        row_count = spec.height * (spec.kernel_height - reused_count) + call_count * reused_count
        copy_count = row_count * len(self.runs) * self.part_count
        pixel_count = row_count * sum(run.pixel_count for run in self.runs) * self.part_count
        counts = {
            "advances": spec.height if self.runs else 0,
            "rows": row_count if self.runs else 0,
            "runs": row_count * len(self.runs),
            **count_copy_operations(copy_count, pixel_count, self.part_bytes),
        }
        return prefix_keys("line_buffer", counts)

    def _list_runs(self, offset: int, start: int, column_count: int) -> list[Run]:
        """Return the runs that put column `start + i * step` of the padded input in column i at `offset`."""
        spec, step = self.spec, self._input_step
        start -= spec.padding[1][0]
        first, end = (min(max(ceil_div(x - start, step), 0), column_count) for x in (0, spec.input_width))
        spans = (
            (0, first, _PADDING_OFFSET),
            (first, end, (start + first * step) * spec.input_channels),
            (end, column_count, _PADDING_OFFSET),
        )
        return [
            Run(offset + low * self.run_buffer_stride, row_offset, high - low)
            for low, high, row_offset in spans
            if high > low
        ]
