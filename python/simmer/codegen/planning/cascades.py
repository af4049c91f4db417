"""Enumerates cascades of consecutive layers, with the arena size that each needs.

A cascade executes its layers depth-first. In each iteration every stage computes the stripe of rows that its
consumers need, so the intermediate tensors are ring buffers of a few rows. A single layer is a cascade of one
call. The output may alias an input whose live range ends in the cascade, by trailing the rows that are read.

Lists with an entry for each iteration start at the last iteration. A cascade is built from its last layer, so
the warm-up iterations that a new first layer needs are then appended.
"""

import math
from collections.abc import Iterator
from functools import cache, partial
from itertools import zip_longest
from typing import NamedTuple

from simmer.codegen.kernels.base import Kernel
from simmer.codegen.kernels.contract import AccessContract
from simmer.codegen.overheads import CALL_CYCLES, CALL_FLASH_BYTES, LAYER_FLASH_BYTES
from simmer.codegen.planning.problem import Buffer, LayerPlanInput, Read, SchedulingProblem
from simmer.codegen.rounding import align_size, round_up

MAX_CASCADE_LENGTH = 16
ROWS_PER_ITERATION = (1, 2, 4, 8)

type RowsByBuffer = dict[Buffer, list[int]]


class Overlap(NamedTuple):
    """The output may start `aliasing_offset` or more bytes below `buffer`, or exactly on it if that is 0."""

    buffer: Buffer
    aliasing_offset: int
    saved_bytes: int


class KernelOption(NamedTuple):
    """A kernel and its cost in one cascade. `flash_bytes` excludes the code that layers share."""

    kernel: Kernel
    cycles: int
    flash_bytes: int
    arena_bytes: int
    overlap: Overlap | None

    @property
    def unaliased_bytes(self) -> int:
        return self.arena_bytes + (self.overlap.saved_bytes if self.overlap else 0)


class CascadeStage(NamedTuple):
    """A layer in a cascade. `end_rows` counts the output rows that are complete after each iteration."""

    layer: LayerPlanInput
    end_rows: list[int]
    call_count: int
    ring_rows: int

    def list_aligned_kernels(self) -> list[Kernel]:
        """Return the kernels whose stripe_height divides the first row of every call."""
        divisor = math.gcd(*(row for row in self.end_rows if row < self.layer.output.row_count))
        return [kernel for kernel in self.layer.kernels if divisor % kernel.contract.stripe_height == 0]

    def build_option(self, kernel: Kernel, tensor_bytes: int, overlap: Overlap | None) -> KernelOption:
        """Return the cost of `kernel`. `tensor_bytes` is the size of all live tensors without aliasing."""
        cycles = self.layer.estimate_cycles(kernel, self.call_count) + self.call_count * CALL_CYCLES
        flash_bytes = kernel.flash_bytes + LAYER_FLASH_BYTES + self.call_count * CALL_FLASH_BYTES
        saved_bytes = overlap.saved_bytes if overlap else 0
        arena_bytes = tensor_bytes - saved_bytes + align_size(kernel.scratch_bytes)
        return KernelOption(kernel, cycles, flash_bytes, arena_bytes, overlap)


class Cascade(NamedTuple):
    """The layers from `first_index`, with each stage's options. It needs the largest selected arena size."""

    first_index: int
    stages: list[CascadeStage]
    kernel_options: list[list[KernelOption]]

    @property
    def end_index(self) -> int:
        return self.first_index + len(self.stages)

    @property
    def min_arena_bytes(self) -> int:
        return max(min(option.arena_bytes for option in options) for options in self.kernel_options)


def build_single_layer_cascade(problem: SchedulingProblem, index: int) -> Cascade:
    layer = problem.layers[index]
    stage = CascadeStage(layer, [layer.output.row_count], 1, layer.output.row_count)
    tensor_bytes = problem.live_bytes[index] + layer.output.size
    find_overlap = cache(partial(_find_overlap_within_call, layer, index))
    options = [
        stage.build_option(kernel, tensor_bytes, find_overlap(kernel.contract)) for kernel in layer.kernels
    ]
    return Cascade(index, [stage], [options])


class CascadeCache:
    """Builds the multi-layer cascades of `problem` on demand, each once."""

    def __init__(self, problem: SchedulingProblem) -> None:
        self._problem = problem
        self._get_builder = cache(partial(_CascadeBuilder, problem))

    def iterate_ending_at(self, last_index: int, max_bytes: int, max_first_index: int) -> Iterator[Cascade]:
        """Yield the cascades that fit in `max_bytes`, and have fewer live bytes at their ends than inside."""
        live_bytes = self._problem.live_bytes
        if last_index == 0 or live_bytes[last_index + 1] > min(max_bytes, live_bytes[last_index] - 1):
            return
        for row_count in ROWS_PER_ITERATION:
            if row_count >= self._problem.layers[last_index].output.row_count:
                return
            for cascade, min_arena_bytes in self._get_builder(last_index, row_count).list_cascades(max_bytes):
                if cascade.first_index <= max_first_index and min_arena_bytes <= max_bytes:
                    yield cascade


def _list_end_rows(row_count: int, stripe_height: int) -> list[int]:
    return [row_count, *range((row_count - 1) // stripe_height * stripe_height, 0, -stripe_height)]


def _update_first_live_rows(first_live_rows: RowsByBuffer, read: Read, end_rows: list[int]) -> None:
    """Record the lowest row of `read.buffer` that any consumer needs at the start of each iteration."""
    stride, offset, _ = read.receptive_field
    rows = [row if (row := start * stride + offset) > 0 else 0 for start in (*end_rows[1:], 0)]
    if read.buffer in first_live_rows:
        rows = list(map(min, zip_longest(rows, first_live_rows[read.buffer], fillvalue=0)))
    first_live_rows[read.buffer] = rows


def _find_best_overlap(output: Buffer, end_rows: list[int], first_live_rows: RowsByBuffer) -> Overlap | None:
    """Return the overlap that saves the most bytes, where no write of `output` reaches a live input row."""
    overlaps = []
    for source, live_rows in first_live_rows.items():
        iterations = zip_longest(end_rows, live_rows[: len(end_rows)], fillvalue=0)
        distances = (end * output.row_bytes - row * source.row_bytes for end, row in iterations)
        offset = align_size(max(1, *distances))
        if offset < output.size:
            overlaps.append(Overlap(source, offset, min(source.size, output.size - offset)))
    return max(overlaps, key=lambda overlap: overlap.saved_bytes, default=None)


def _find_overlap_within_call(layer: LayerPlanInput, index: int, contract: AccessContract) -> Overlap | None:
    """Return the overlap that clauses 3 and 4 of `contract` permit."""
    output = layer.output
    first_live_rows: RowsByBuffer = {}
    end_rows = _list_end_rows(output.row_count, contract.stripe_height)
    for read in layer.reads:
        if read.buffer.last_use_index == index:
            if contract.in_place and read.buffer.node.size == output.node.size:
                return Overlap(read.buffer, 0, output.size)
            _update_first_live_rows(first_live_rows, read, end_rows)
    return _find_best_overlap(output, end_rows, first_live_rows)


class _CascadeBuilder:
    """Extends a cascade from layer `last_index` toward the input, one layer at a time."""

    def __init__(self, problem: SchedulingProblem, last_index: int, rows_per_iteration: int) -> None:
        self.problem, self.first_index, self.last_index = problem, last_index, last_index
        self.stages: list[CascadeStage] = []  # The last stage is first.
        self.cascades: list[tuple[Cascade, int]] = []
        self.buffer_bytes = 0  # The ring buffers and the output.
        # For each input buffer, the rows [first_live_row, required_end_row) that each iteration needs.
        self.first_live_rows: RowsByBuffer = {}
        self.required_end_rows: RowsByBuffer = {}
        self.rows_per_iteration: dict[Buffer, int] = {}
        self.fully_read: set[Buffer] = set()
        layer = problem.layers[last_index]
        self._add_stage(layer, _list_end_rows(layer.output.row_count, rows_per_iteration), rows_per_iteration)

    def list_cascades(self, max_bytes: int) -> list[tuple[Cascade, int]]:
        """Return (cascade, minimum arena bytes) pairs that include every cascade within `max_bytes`."""
        live_bytes = self.problem.live_bytes
        while self.buffer_bytes <= max_bytes and self._try_extend():
            if live_bytes[self.first_index] < live_bytes[self.first_index + 1]:
                cascade = self._build_cascade()
                self.cascades.append((cascade, cascade.min_arena_bytes))
        return self.cascades

    def _try_extend(self) -> bool:
        if self.first_index == 0 or len(self.stages) == MAX_CASCADE_LENGTH:
            return False
        layer = self.problem.layers[self.first_index - 1]
        if layer.output not in self.required_end_rows or layer.output in self.fully_read:
            return False
        if self.problem.live_bytes[self.first_index] <= self.buffer_bytes - self.stages[0].layer.output.size:
            return False  # The full tensors that are live here are smaller than the ring buffers so far.
        self.first_index -= 1
        self._add_stage(layer, self.required_end_rows[layer.output], self.rows_per_iteration[layer.output])
        return True

    def _build_cascade(self) -> Cascade:
        released_inputs = {
            buffer: rows
            for buffer, rows in self.first_live_rows.items()
            if buffer.producer_index < self.first_index and buffer.last_use_index <= self.last_index
        }
        stages = self.stages[::-1]
        overlap = _find_best_overlap(stages[-1].layer.output, stages[-1].end_rows, released_inputs)
        tensor_bytes = self.problem.live_bytes[self.first_index] + self.buffer_bytes
        options = [
            [stage.build_option(kernel, tensor_bytes, overlap) for kernel in stage.list_aligned_kernels()]
            for stage in stages
        ]
        return Cascade(self.first_index, stages, options)

    def _add_stage(self, layer: LayerPlanInput, required_end_rows: list[int], row_step: int) -> None:
        output = layer.output
        heights = {kernel.contract.stripe_height for kernel in layer.kernels}
        stripe_height = max((height for height in heights if row_step % height == 0), default=min(heights))
        row_step = round_up(row_step, stripe_height)
        end_rows = [output.row_count]
        end_rows += (min(output.row_count, round_up(row, stripe_height)) for row in required_end_rows[1:])
        while end_rows[-1] > row_step:
            end_rows.append(round_up(end_rows[-1], stripe_height) - row_step)

        ring_rows = output.row_count
        if output.last_use_index <= self.last_index:
            live_rows = self.first_live_rows[output][: len(end_rows)]
            iterations = zip_longest(end_rows, end_rows[1:], live_rows, fillvalue=0)
            ring_rows = max(end - (row if row < start else start) for end, start, row in iterations)
        self.buffer_bytes += align_size(ring_rows * output.row_bytes)
        self.stages.append(CascadeStage(layer, end_rows, len({0, *end_rows}) - 1, ring_rows))
        for read in layer.reads:
            self._require_input_rows(read, end_rows, row_step)

    def _require_input_rows(self, read: Read, end_rows: list[int], row_step: int) -> None:
        buffer, (stride, offset, extent) = read
        if stride == 0:
            self.fully_read.add(buffer)
        rows = [max(0, (end - 1) * stride + offset + extent) if end else 0 for end in end_rows]
        if buffer in self.required_end_rows:
            rows = list(map(max, zip_longest(rows, self.required_end_rows[buffer], fillvalue=0)))
        self.required_end_rows[buffer] = rows
        self.rows_per_iteration[buffer] = max(self.rows_per_iteration.get(buffer, 1), row_step * stride)
        _update_first_live_rows(self.first_live_rows, read, end_rows)
