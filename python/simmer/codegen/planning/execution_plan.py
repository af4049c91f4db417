"""The planner's result: the kernel calls in order, the offsets of their data, and the total cost."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, NamedTuple

from simmer.budget import Cost
from simmer.codegen import overheads
from simmer.codegen.kernels.base import Kernel, Placement, View, get_row_count
from simmer.codegen.planning.allocator import Arena, CompactionMove, Step
from simmer.codegen.planning.cascades import KernelOption
from simmer.codegen.planning.problem import Buffer, SchedulingProblem
from simmer.codegen.planning.selection import collect_shared_code
from simmer.cores import Core
from simmer.graph import Graph


@dataclass(frozen=True, eq=False)
class PlacedKernel:
    kernel: Kernel
    placement: Placement


class Call(NamedTuple):
    """The work of one `NAME_step`: a range of a kernel's output rows, or a compaction move."""

    action: PlacedKernel | CompactionMove
    rows: range


@dataclass(frozen=True, eq=False)
class ExecutionPlan:
    problem: SchedulingProblem
    arena: Arena

    @property
    def graph(self) -> Graph:
        return self.problem.graph

    @property
    def core(self) -> Core:
        return self.problem.core

    @property
    def arena_bytes(self) -> int:
        return self.arena.size

    @property
    def stack_bytes(self) -> int:
        return self.problem.stack_bytes

    @property
    def output_offsets(self) -> list[int]:
        return [self.arena.steps[-1].offsets[buffer] for buffer in self.problem.outputs]

    @cached_property
    def options(self) -> list[KernelOption]:
        """The selected option of each layer, in execution order."""
        return [option for step in self.arena.steps for option in step.options]

    @cached_property
    def cost(self) -> Cost:
        """Upper bounds on the linked firmware's flash and RAM, and its modeled cycles."""
        move_count = sum(len(step.moves) for step in self.arena.steps)
        flash_bytes = self.problem.fixed_flash_bytes + sum(collect_shared_code(self.options).values())
        flash_bytes += sum(option.flash_bytes for option in self.options)
        if move_count:
            flash_bytes += move_count * overheads.MOVE_FLASH_BYTES + overheads.MOVE_SHARED_CODE_BYTES
        cycles = overheads.PROGRAM_CYCLES + self.problem.extra.cycles
        cycles += sum(option.cycles for option in self.options)
        cycles += int(self.arena.moved_bytes * overheads.MOVE_CYCLES_PER_BYTE[self.core.instruction_set])
        return Cost(flash_bytes, self.arena_bytes + self.stack_bytes, cycles)

    @cached_property
    def calls(self) -> list[Call]:
        return [call for step in self.arena.steps for call in _iterate_calls(step)]

    def describe(self) -> dict[str, Any]:
        """Return the report's `plan` section. Its `arena` lists the blocks that are in use at each step."""
        layers = [
            _describe_layer(option) | {"step": index, "calls": stage.call_count}
            for index, step in enumerate(self.arena.steps)
            for stage, option in zip(step.stages, step.options, strict=True)
        ]
        return asdict(self.cost) | {
            "arena_bytes": self.arena_bytes,
            "stack_bytes": self.stack_bytes,
            "shared_flash_bytes": self.cost.flash_bytes - sum(option.flash_bytes for option in self.options),
            "layers": layers,
            "arena": [_describe_blocks(step) for step in self.arena.steps],
        }


def _get_ring_rows(step: Step) -> dict[Buffer, int]:
    ring_rows = {stage.layer.output: stage.ring_rows for stage in step.stages}
    return {buffer: ring_rows.get(buffer, buffer.row_count) for buffer in step.offsets}


def _iterate_placed_kernels(step: Step) -> Iterator[PlacedKernel]:
    ring_rows = _get_ring_rows(step)
    for stage, option in zip(step.stages, step.options, strict=True):
        inputs, output = option.kernel.layer.inputs, stage.layer.output
        views: list[View | None] = [None] * len(inputs)
        for index, (buffer, _) in enumerate(stage.layer.reads):
            row_count = get_row_count(inputs[index])
            stored_rows = ring_rows[buffer] if row_count == buffer.row_count else row_count
            views[index] = View(step.offsets[buffer], inputs[index].size // row_count, stored_rows)
        output_view = View(step.offsets[output], output.row_bytes, stage.ring_rows)
        yield PlacedKernel(option.kernel, Placement(tuple(views), output_view, step.scratch_offset))


def _iterate_calls(step: Step) -> Iterator[Call]:
    yield from (Call(move, range(0)) for move in step.moves)
    kernels = list(_iterate_placed_kernels(step))
    for remaining_count in reversed(range(max(len(stage.end_rows) for stage in step.stages))):
        for kernel, stage in zip(kernels, step.stages, strict=True):
            end_row, first_row = (*stage.end_rows[remaining_count : remaining_count + 2], 0, 0)[:2]
            if first_row < end_row:
                yield Call(kernel, range(first_row, end_row))


def _describe_layer(option: KernelOption) -> dict[str, Any]:
    layer = option.kernel.layer
    return {
        "name": layer.output.name,
        "operator": layer.node.operator.kind,
        "fused": layer.fused_names,
        "shape": list(layer.output.shape),
        "kernel": option.kernel.name,
        "macs": layer.node.macs,
        "flash_bytes": option.flash_bytes,
        "cycles": option.cycles,
    }


def _describe_blocks(step: Step) -> list[dict[str, Any]]:
    blocks = [
        {
            "name": buffer.node.name,
            "kind": "tensor" if row_count == buffer.row_count else "ring",
            "offset": step.offsets[buffer],
            "bytes": row_count * buffer.row_bytes,
        }
        for buffer, row_count in _get_ring_rows(step).items()
    ]
    if size := max(option.kernel.scratch_bytes for option in step.options):
        blocks.append({"name": "scratch", "kind": "scratch", "offset": step.scratch_offset, "bytes": size})
    return blocks
