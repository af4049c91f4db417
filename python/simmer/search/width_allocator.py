"""The greedy order in which a network's channel groups are widened.

A channel's marginal utility increases with the teacher's layer size, and decreases steeply with the current
width. Each step widens the group with the most marginal utility per marginal cost. A flash limit then gives
layers of similar width, and a cycle limit gives narrow early layers and wide late ones. The costs here are
approximate: they determine only the order, and the planner determines where to stop.
"""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from simmer.budget import Budget
from simmer.codegen.rounding import round_up
from simmer.cores import Core
from simmer.graph import Graph
from simmer.graph import operators as ops
from simmer.reduction.pruning.groups import ChannelGroups, is_dense

type Widths = dict[str, int]

FILTER_BYTES = 12
"""A filter's bias, multiplier and shift."""
OUTPUT_MACS = 16
"""The cost of requantizing and storing one value, in MACs."""
UTILITY_EXPONENT = 2.5
"""Marginal utility is proportional to width ** -this. Near 1, wide and narrow layers would alternate."""
MIN_RESOURCE_WEIGHT = 0.1
"""The weight of a resource that is not binding, since smaller networks also train and run faster."""


def get_channel_block_size(core: Core) -> int:
    """Return the channel multiple at which the kernels of `core` need no padding."""
    return 8 if core.vector_bytes else 4


@dataclass(frozen=True)
class HeadCostModel:
    """The head that `attach` appends to a pre-model, whose size is linear in the pre-model's output width."""

    attach: Callable[[Graph], Graph]
    weights_per_channel: int
    min_channel_count: int = 1


class GreedyWidthAllocator:
    """Models a graph's constant bytes and weighted MACs as functions of its groups' widths."""

    def __init__(self, groups: ChannelGroups, core: Core, head: HeadCostModel | None = None) -> None:
        graph = groups.graph
        self._block_size = get_channel_block_size(core)
        self.max_widths = {
            name: width for name, width in groups.widths.items() if head or name not in groups.output_groups
        }
        min_output_width = round_up(head.min_channel_count if head else 1, self._block_size)
        self.min_widths = {
            name: min(width, min_output_width if name in groups.output_groups else self._block_size)
            for name, width in self.max_widths.items()
        }
        self._columns = {name: index for index, name in enumerate(self.max_widths)}

        # A layer's channels are linear in the widths; the last column is the constant term.
        # The last row is the head.
        layers = [node for node in graph.nodes if isinstance(node.operator, ops.Weighted)]
        self._filters = np.zeros((len(layers) + 1, len(self._columns) + 1))
        self._inputs = np.zeros_like(self._filters)
        self._window_sizes = np.ones(len(layers) + 1)
        for row, node in enumerate(layers):
            assert isinstance(node.operator, ops.Weighted)
            self._window_sizes[row] = math.prod(node.operator.weight.shape[1:-1])
            self._add_channels(self._filters[row], groups, node.name)
            if is_dense(node):
                self._add_channels(self._inputs[row], groups, node.inputs[0])
            else:
                self._inputs[row, -1] = node.operator.weight.shape[-1]
        if head:
            self._filters[-1, -1] = head.weights_per_channel
            self._add_channels(self._inputs[-1], groups, graph.outputs[0])
        self._positions = np.array([*(node.size // node.shape[-1] for node in layers), 1])
        dense_layer_counts = self._filters[[*map(is_dense, layers), False]].sum(axis=0)
        self._importance = dense_layer_counts * self._to_vector(self.max_widths)

    def estimate_size(self, widths: Mapping[str, int]) -> tuple[float, float]:
        """Return the bytes of constants, and the MACs weighted with `OUTPUT_MACS` for each output value."""
        vector = self._to_vector(widths)
        filters, fan_in = self._filters @ vector, self._window_sizes * (self._inputs @ vector)
        return filters @ (fan_in + FILTER_BYTES), filters @ (self._positions * (fan_in + OUTPUT_MACS))

    def compute_usage(
        self, widths: Mapping[str, int], budget: Budget, cycles_per_mac: float
    ) -> tuple[float, float]:
        """Return the approximate fractions of the flash and of the cycles of `budget` that `widths` use."""
        constant_bytes, weighted_macs = self.estimate_size(widths)
        cycles = weighted_macs * cycles_per_mac
        return constant_bytes / (budget.flash_bytes or math.inf), cycles / (budget.cycles or math.inf)

    def iterate_steps(
        self, start: Mapping[str, int], budget: Budget, cycles_per_mac: float, frozen: Collection[str] = ()
    ) -> Iterator[tuple[str, Widths]]:
        """Yield each step's group and resulting widths, until all groups outside `frozen` are unpruned."""
        widths = dict(start)
        names = list(self.max_widths)
        growing = np.array(
            [name not in frozen and widths[name] < self.max_widths[name] for name in names], bool
        )
        while growing.any():
            vector = self._to_vector(widths)
            usage = np.array(self.compute_usage(widths, budget, cycles_per_mac))
            costs = self._compute_marginal_costs(vector, usage)
            utility_per_cost = (self._importance / vector**UTILITY_EXPONENT / np.maximum(costs, 1e-12))[:-1]
            index = int(np.argmax(np.where(growing, utility_per_cost, -1)))
            name = names[index]
            widths = {**widths, name: min(self.get_next_width(widths[name]), self.max_widths[name])}
            growing[index] = widths[name] < self.max_widths[name]
            yield name, widths

    def _compute_marginal_costs(self, vector: np.ndarray, usage: np.ndarray) -> np.ndarray:
        """Return the relative cost of one more channel in each group, weighted toward the binding limit."""
        pressure = (usage / usage.max()) ** 4 if usage.any() else usage
        filters, fan_in = self._filters @ vector, self._window_sizes * (self._inputs @ vector)
        costs = np.zeros_like(vector)
        for resource_weight, repeat_count, overhead in zip(
            pressure + MIN_RESOURCE_WEIGHT, (1, self._positions), (FILTER_BYTES, OUTPUT_MACS), strict=True
        ):
            per_filter = repeat_count * (fan_in + overhead)
            slope = per_filter @ self._filters + (repeat_count * filters * self._window_sizes) @ self._inputs
            costs += resource_weight * slope / (filters @ per_filter)
        return costs

    def get_next_width(self, width: int) -> int:
        """Return the next multiple of the block size, or of a larger power of two up to `width` / 8."""
        step = max(self._block_size, 1 << max(width.bit_length() - 4, 0))
        return (width // step + 1) * step

    def _to_vector(self, widths: Mapping[str, int]) -> np.ndarray:
        return np.array([*(widths[name] for name in self._columns), 1.0])

    def _add_channels(self, row: np.ndarray, groups: ChannelGroups, tensor: str) -> None:
        for group in groups.tensor_groups[tensor]:
            if group in self._columns:
                row[self._columns[group]] += 1
            else:
                row[-1] += groups.graph[group].shape[-1]
