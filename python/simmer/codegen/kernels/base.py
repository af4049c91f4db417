"""The base class of kernels. A kernel is one implementation of one layer on one core.

A tensor of shape (height, ...) with three or more axes has `height` rows; any other tensor has one row.
Each call of a kernel computes a range of output rows. The planner can therefore overlap an output with its
input, and run a cascade of layers stripe by stripe through small ring buffers.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from simmer.codegen.costs.cost_table import list_linked_code, load_cost_table, sum_costs
from simmer.codegen.kernels.contract import AccessContract, get_receptive_field
from simmer.cores import Core
from simmer.graph import Node

_STATEMENT_BYTES = 24


def get_row_count(node: Node) -> int:
    return node.shape[0] if len(node.shape) >= 3 else 1


@dataclass(frozen=True, eq=False)
class Layer:
    """A node with the neighbors that were fused into it."""

    node: Node
    inputs: tuple[Node, ...]
    """The tensors that it reads. A uint8 input stands for its value minus 128: its `Requantize` is fused."""
    pad_values: np.ndarray | None = None
    """The int8 pad value of each channel of a convolution, if it is not the input's zero point."""
    pool: Node | None = None
    """A 2 x 2 max pool of stride 2 without padding, after a convolution that is not depthwise."""
    fused: tuple[Node, ...] = ()
    """The nodes before `node` that the layer also computes, in order."""

    @property
    def output(self) -> Node:
        return self.pool or self.node

    @property
    def fused_names(self) -> list[str]:
        """The names of the nodes that it computes without storing their tensors in the arena."""
        return [node.name for node in (*self.fused, self.node) if node.name != self.output.name]


@dataclass(frozen=True)
class View:
    """A tensor in the arena. Row y starts at `offset + (y % ring_rows) * row_bytes`.

    `offset` is a multiple of 4. Unless the tensor is a ring buffer, `ring_rows` equals its row count.
    """

    offset: int
    row_bytes: int
    ring_rows: int


@dataclass(frozen=True)
class Placement:
    """The location of a kernel's data in the arena. An input in flash has no view: the kernel emits it."""

    inputs: tuple[View | None, ...]
    output: View
    scratch_offset: int
    """A multiple of 16. Scratch memory does not keep its contents between calls."""


class Kernel(ABC):
    """One implementation of a layer. Its costs are linear in counts that it derives from shapes."""

    family: str
    """Its key in the cost table. Kernels of one family have the same stack size and cycles per operation."""
    sources: tuple[str, ...]
    """The names of the runtime files that the emitted code needs; their `#include`s are followed."""
    scratch_bytes: int = 0
    in_place: ClassVar[bool] = False
    extra_statement_count: int = 0
    """The loops and calls that the emitted function has beyond the shortest of its family."""

    def __init__(self, layer: Layer, core: Core) -> None:
        """Set the defaults: `name` for reports, and the `contract` of a kernel that runs row by row."""
        self.layer, self.core = layer, core
        self.name = self.family.replace("_", " ")
        self.row_count = get_row_count(layer.output)
        receptive_field = get_receptive_field(layer.node.operator, is_pooled=layer.pool is not None)
        self.contract = AccessContract((receptive_field,), in_place=self.in_place)

    @classmethod
    def list_variants(cls, layer: Layer, core: Core) -> list[Kernel]:
        """Return the kernels of an operator that has a single implementation."""
        return [cls(layer, core)]

    @cached_property
    def shared_code_bytes(self) -> Mapping[str, int]:
        """The size of each file or function that it links. Layers that share one count it once."""
        sizes = load_cost_table(self.core).shared_code_bytes
        return {name: sizes[name] for name in list_linked_code(self.sources, self.core)}

    @cached_property
    def stack_bytes(self) -> int:
        """An upper bound on the stack that one call uses."""
        return load_cost_table(self.core).stack_bytes[self.family]

    @cached_property
    def flash_bytes(self) -> int:
        """A tight upper bound on the constants and code that only this layer uses."""
        return load_cost_table(self.core).wrapper_bytes[self.family] + self.count_variable_bytes()

    def count_variable_bytes(self) -> int:
        """Return the part of `flash_bytes` that differs between the layers of a family."""
        return self.count_constant_bytes() + _STATEMENT_BYTES * self.extra_statement_count

    def estimate_cycles(self, call_count: int = 1) -> int:
        """Return the modeled cycles of the whole layer when its rows are split over `call_count` calls."""
        unit_cycles = load_cost_table(self.core).cycles_per_operation[self.family]
        return round(sum_costs(unit_cycles, self.count_operations(call_count)))

    @abstractmethod
    def count_operations(self, call_count: int) -> Mapping[str, float]:
        """Return how often each loop of the C code runs in `call_count` calls, by cost table key."""

    def count_constant_bytes(self) -> int:
        """Return the size of the layer's arrays and structs, without building them."""
        return 0

    def build_constants(self) -> dict[str, np.ndarray]:
        """Return integer arrays for flash, which the self-test's checksum covers.

        Each is defined before the emitted code as `{symbol}_{key}`, flat and aligned to 4 bytes.
        """
        return {}

    @abstractmethod
    def emit(self, symbol: str, placement: Placement) -> str:
        """Return C that defines `static void symbol(uint8_t *arena, int first_row, int end_row)`.

        Every name that it defines starts with `symbol`, except microkernels that layers share.
        """
