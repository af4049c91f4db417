"""The planner's input: buffers with live ranges, and scheduled layers with their candidate kernels."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Self

from simmer import limits
from simmer.budget import Cost
from simmer.codegen import overheads
from simmer.codegen.kernels.base import Kernel, Layer, get_row_count
from simmer.codegen.kernels.contract import ReceptiveField
from simmer.codegen.kernels.registry import list_kernels
from simmer.codegen.passes.fusion import FusedGraph
from simmer.codegen.rounding import align_size
from simmer.cores import Core
from simmer.graph import Graph, Node

MAX_ROW_COUNT = 65_535
"""The call table stores row indices in 16 bits."""


class Buffer:
    """A tensor with its own storage. It is live from layer `producer_index` to layer `last_use_index`."""

    def __init__(self, node: Node, producer_index: int) -> None:
        self.node = node
        self.row_count = get_row_count(node)
        self.row_bytes = node.size // self.row_count
        self.size = align_size(node.size)
        self.producer_index, self.last_use_index = producer_index, max(producer_index, 0)
        limits.check_limit(f"the height of layer {node.name!r}", self.row_count, MAX_ROW_COUNT)


class Read(NamedTuple):
    """A layer's access to `buffer`. A receptive field of stride 0 reads every row for each output row."""

    buffer: Buffer
    receptive_field: ReceptiveField


@dataclass(frozen=True, eq=False)
class LayerPlanInput:
    """A layer's candidate kernels, the reads of its inputs that are in the arena, and its output."""

    kernels: list[Kernel]
    reads: list[Read]
    output: Buffer
    _cycles: dict[tuple[Kernel, int], int] = field(default_factory=dict)

    def estimate_cycles(self, kernel: Kernel, call_count: int) -> int:
        if (kernel, call_count) not in self._cycles:
            self._cycles[kernel, call_count] = kernel.estimate_cycles(call_count)
        return self._cycles[kernel, call_count]


@dataclass(frozen=True, eq=False)
class SchedulingProblem:
    """The data that all plans of `graph` on `core` share. `extra` is the cost of the other firmware."""

    graph: Graph
    core: Core
    extra: Cost
    layers: list[LayerPlanInput]
    input: Buffer
    outputs: list[Buffer]
    live_bytes: list[int]
    """The total size of the live buffers before each layer, and after the last."""

    @classmethod
    def from_schedule(cls, schedule: list[Layer], fused: FusedGraph, core: Core, extra: Cost) -> Self:
        graph = fused.graph
        buffers = {graph.input.name: Buffer(graph.input, -1)}
        layers = []
        for index, layer in enumerate(schedule):
            kernels, reads = list_kernels(layer, core), []
            for position, name in enumerate(fused.list_input_buffers(layer)):
                buffer, rows = buffers[name], kernels[0].contract.receptive_fields[position]
                buffer.last_use_index = index
                is_reshaped = get_row_count(layer.inputs[position]) != buffer.row_count
                reads.append(Read(buffer, ReceptiveField(0, 0, buffer.row_count) if is_reshaped else rows))
            buffers[layer.output.name] = Buffer(layer.output, index)
            layers.append(LayerPlanInput(kernels, reads, buffers[layer.output.name]))
        outputs = [buffers[name] for name in fused.output_buffers]
        for buffer in outputs:
            buffer.last_use_index = len(layers)
        live_bytes = [0] * (len(layers) + 1)
        for buffer in buffers.values():
            for index in range(buffer.producer_index + 1, buffer.last_use_index + 1):
                live_bytes[index] += buffer.size
        return cls(graph, core, extra, layers, buffers[graph.input.name], outputs, live_bytes)

    @cached_property
    def stack_bytes(self) -> int:
        """The maximum over all candidate kernels, so that a RAM budget determines the arena size."""
        kernel_bytes = max(kernel.stack_bytes for layer in self.layers for kernel in layer.kernels)
        return overheads.PROGRAM_STACK_BYTES + kernel_bytes + self.extra.ram_bytes

    @property
    def fixed_flash_bytes(self) -> int:
        size = overheads.PROGRAM_FLASH_BYTES + overheads.OUTPUT_FLASH_BYTES * len(self.outputs)
        if self.core.pointer_bytes == 8:
            size += overheads.PROGRAM_64_BIT_FLASH_BYTES
            size += overheads.LAYER_64_BIT_FLASH_BYTES * len(self.layers)
        return size + self.extra.flash_bytes
