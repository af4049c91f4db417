"""Assigns an arena offset to every tensor, ring buffer and scratch buffer.

An output that aliases its input starts below it, so a sequence of such layers drifts toward offset 0. There,
compaction moves the live tensors back up. With compaction, the arena need not exceed the peak usage of one
step. A beam search over the offsets minimizes the bytes that are moved.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from simmer.codegen.planning.cascades import Cascade, CascadeStage, KernelOption, Overlap
from simmer.codegen.planning.problem import Buffer, SchedulingProblem
from simmer.codegen.planning.selection import Selection
from simmer.codegen.rounding import align_size

BEAM_WIDTH = 4

type Offsets = dict[Buffer, int]
type Interval = tuple[int, int]


class CompactionMove(NamedTuple):
    source: int
    target: int
    size: int


class Step(NamedTuple):
    """A cascade with its kernels and the `offsets` of all live buffers. `moves` run first, in order."""

    moves: list[CompactionMove]
    stages: list[CascadeStage]
    options: list[KernelOption]
    offsets: Offsets
    scratch_offset: int


class Arena(NamedTuple):
    size: int
    input_offset: int
    steps: list[Step]
    moved_bytes: int


def allocate_arena(problem: SchedulingProblem, selection: Selection, size: int) -> Arena:
    """Allocate an arena of `size` bytes, which is at least `selection.arena_bytes`."""
    input_offsets = dict.fromkeys((size - problem.input.size, 0))
    beam = [(Arena(size, offset, [], 0), {problem.input: offset}) for offset in input_offsets]
    for cascade in selection.cascades:
        options, end = selection.options[cascade.first_index : cascade.end_index], cascade.end_index
        states: dict[tuple[int, ...], tuple[Arena, Offsets]] = {}
        for arena, live in beam:
            steps = list(_iterate_steps(cascade, options, live, [], size))
            overlap = options[-1].overlap
            for step in steps or _iterate_steps(cascade, options, *_compact(live, overlap, size), size):
                live_after = {
                    buffer: offset for buffer, offset in step.offsets.items() if buffer.last_use_index >= end
                }
                moved_bytes = arena.moved_bytes + sum(move.size for move in step.moves)
                key = tuple(live_after.values())
                if key not in states or moved_bytes < states[key][0].moved_bytes:
                    extended = Arena(size, arena.input_offset, [*arena.steps, step], moved_bytes)
                    states[key] = extended, live_after
        beam = sorted(states.values(), key=lambda state: state[0].moved_bytes)[:BEAM_WIDTH]
    return beam[0][0]


def _iterate_steps(
    cascade: Cascade, options: list[KernelOption], live: Offsets, moves: list[CompactionMove], size: int
) -> Iterator[Step]:
    """Yield a step for each candidate output offset at which the ring buffers and the scratch also fit."""
    *intermediates, output = (stage.layer.output for stage in cascade.stages)
    sizes = [align_size(stage.ring_rows * stage.layer.output.row_bytes) for stage in cascade.stages[:-1]]
    sizes.append(align_size(max(option.kernel.scratch_bytes for option in options)))
    occupied = [(offset, offset + buffer.size) for buffer, offset in live.items()]
    for offset in _list_output_offsets(output, live, options[-1].overlap, size):
        if starts := _allocate_first_fit(sizes, [*occupied, (offset, offset + output.size)], size):
            offsets = live | dict(zip(intermediates, starts[:-1], strict=True)) | {output: offset}
            yield Step(moves, cascade.stages, options, offsets, starts[-1])


def _list_output_offsets(output: Buffer, live: Offsets, overlap: Overlap | None, size: int) -> list[int]:
    """Return the in-place offset if there is one, then the highest and the lowest valid offset."""
    excluded = []
    for buffer, offset in live.items():
        aliasing_offset = overlap.aliasing_offset if overlap and overlap.buffer is buffer else 0
        excluded.append((offset - (aliasing_offset or output.size), offset + buffer.size))
    gaps = list(_iterate_gaps(excluded, size - output.size))
    offsets = [gaps[-1][1], gaps[0][0]] if gaps else []
    if overlap and overlap.aliasing_offset == 0:
        offsets.insert(0, live[overlap.buffer])
    return list(dict.fromkeys(offsets))


def _iterate_gaps(excluded: Iterable[Interval], max_offset: int) -> Iterator[Interval]:
    """Yield the closed intervals of [0, `max_offset`] that are outside all open intervals in `excluded`."""
    offset = 0
    for start, end in sorted(excluded):
        if offset <= min(start, max_offset):
            yield offset, min(start, max_offset)
        offset = max(offset, end)
    if offset <= max_offset:
        yield offset, max_offset


def _allocate_first_fit(sizes: list[int], occupied: list[Interval], arena_bytes: int) -> list[int] | None:
    gaps = [list(gap) for gap in _iterate_gaps(occupied, arena_bytes)]
    offsets = []
    for size in sizes:
        if not (gap := next((gap for gap in gaps if gap[1] - gap[0] >= size), None)):
            return None
        offsets.append(gap[0])
        gap[0] += size
    return offsets


def _compact(live: Offsets, overlap: Overlap | None, size: int) -> tuple[Offsets, list[CompactionMove]]:
    """Merge all free space into one gap, directly below the tensor that the output will alias."""
    split_offset = live[overlap.buffer] if overlap else size
    ascending = sorted(live, key=live.__getitem__)
    targets: Offsets = {}
    bottom, top = 0, size
    for buffer in ascending:
        if live[buffer] < split_offset:
            targets[buffer], bottom = bottom, bottom + buffer.size
    for buffer in reversed(ascending):
        if live[buffer] >= split_offset:
            targets[buffer] = top = top - buffer.size
    moves = [CompactionMove(live[each], to, each.size) for each, to in targets.items() if to != live[each]]
    return {buffer: targets[buffer] for buffer in live}, moves
