"""The dependency groups of channels that must be pruned together, and their removal from a graph.

A dense layer's filters define a group. The group propagates through channelwise operators, is adjacent to
others after a concatenation, and merges with the other operand of an addition or multiplication. A residual
stage's trunk is therefore one group, as is a block's expansion with its squeeze-and-excitation gate.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from simmer.graph import Graph, GraphBuilder, Node
from simmer.graph import operators as ops

type ChannelIndices = Mapping[str, np.ndarray]
"""The indices of the retained channels of each group. A group that is absent is not pruned."""


def is_dense(node: Node) -> bool:
    """Return whether each of the node's filters reads every input channel."""
    operator = node.operator
    return isinstance(operator, ops.Linear) or (isinstance(operator, ops.Conv) and operator.groups == 1)


def is_depthwise(node: Node) -> bool:
    conv = node.operator
    return isinstance(conv, ops.Conv) and 1 < conv.groups == node.shape[-1] and conv.weight.shape[-1] == 1


def is_layer_boundary(graph: Graph, node: Node) -> bool:
    """Return whether `node` ends a layer: its only consumer is not a batch norm or an activation."""
    consumer = graph.get_single_consumer(node)
    return consumer is None or not (consumer.operator.is_elementwise and consumer.operator.arity == 1)


class ChannelGroups:
    """The groups of a graph, each named after the first dense layer that produces it."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._sets = DisjointSet(node.name for node in graph.nodes)
        self._unprunable: set[str] = set()
        self._parts: dict[str, tuple[str, ...]] = {}
        for node in graph.nodes:
            self._parts[node.name] = self._propagate_groups(node)

        names: dict[str, str] = {}
        for node in sorted(graph.nodes, key=lambda node: not is_dense(node)):
            names.setdefault(self._sets[node.name], node.name)
        self.tensor_groups = {
            tensor: tuple(names[self._sets[part]] for part in parts) for tensor, parts in self._parts.items()
        }
        """The groups along each tensor's last axis, in order."""
        unprunable = {names[self._sets[part]] for part in self._unprunable}
        self.widths = {
            name: graph[name].shape[-1]
            for name in names.values()
            if is_dense(graph[name]) and name not in unprunable
        }
        """The channel count of each prunable group."""
        self.output_groups = {group for output in graph.outputs for group in self.tensor_groups[output]}
        """The groups in the graph's outputs."""

    def get_channel_indices(self, tensor: str, retained: ChannelIndices) -> np.ndarray:
        """Return the retained indices of the last axis of `tensor`."""
        columns, start = [], 0
        for group in self.tensor_groups[tensor]:
            width = self.graph[group].shape[-1]
            columns.append(start + (retained[group] if group in retained else np.arange(width)))
            start += width
        return np.concatenate(columns)

    def iterate_slices(self, tensor: str, group: str) -> Iterator[slice]:
        """Yield each range of `group` in the last axis of `tensor`."""
        start = 0
        for part in self.tensor_groups[tensor]:
            width = self.graph[part].shape[-1]
            if part == group:
                yield slice(start, start + width)
            start += width

    def select_channels(self, retained: ChannelIndices) -> Graph:
        """Return the graph with only the `retained` channels. The remaining weights are not refitted."""
        builder = GraphBuilder()
        for node in self.graph.nodes:
            builder.add(node.name, self._prune_operator(node, retained), *node.inputs)
        return builder.finish(*self.graph.outputs)

    def truncate_channels(self, widths: Mapping[str, int]) -> Graph:
        """Return the graph with the first `widths` channels of each group, for use of its shapes."""
        return self.select_channels({group: np.arange(width) for group, width in widths.items()})

    def _propagate_groups(self, node: Node) -> tuple[str, ...]:
        if is_dense(node) or isinstance(node.operator, ops.Constant):
            return (node.name,)
        producers = self.graph.get_producers(node)
        inputs = [self._parts[producer.name] for producer in producers]
        match node.operator:
            case ops.Concat(axis=axis) if axis == len(node.shape) - 1:
                return sum(inputs, ())
            case ops.Concat() | ops.Binary():
                full_width = [
                    self._parts[source.name] for source in producers if source.shape[-1] == node.shape[-1]
                ]
                if self._try_merge(full_width):
                    return full_width[0]
            case ops.Reshape():
                # Flattening repeats the groups along the last axis, and the reverse undoes that.
                period = math.gcd(node.shape[-1], producers[0].shape[-1])
                repeats = producers[0].shape[-1] // period
                unit = inputs[0][: len(inputs[0]) // repeats]
                if unit * repeats == inputs[0]:
                    return unit * (node.shape[-1] // period)
            case _ if producers and node.operator.is_channelwise(producers[0].shape):
                return inputs[0]
        self._unprunable.update(*inputs, [node.name])
        return (node.name,)

    def _try_merge(self, tensors: list[tuple[str, ...]]) -> bool:
        """Merge the corresponding groups of `tensors`, and return False if their widths differ."""
        if len({tuple(self.graph[part].shape[-1] for part in parts) for parts in tensors}) > 1:
            return False
        for first, *others in zip(*tensors, strict=True):
            for other in others:
                self._sets.merge(first, other)
        return True

    def _prune_operator(self, node: Node, retained: ChannelIndices) -> ops.Operator:
        operator = node.operator
        indices = self.get_channel_indices(node.name, retained)
        if is_dense(node):
            assert isinstance(operator, ops.Weighted)
            input_indices = self.get_channel_indices(node.inputs[0], retained)
            weight = operator.weight[indices].take(input_indices, axis=-1)
            return replace(operator, weight=weight, bias=operator.bias[indices])
        if np.array_equal(indices, np.arange(node.shape[-1])):
            return operator
        match operator:
            case ops.Conv():
                weight, bias = operator.weight[indices], operator.bias[indices]
                return replace(operator, weight=weight, bias=bias, groups=len(indices))
            case ops.Reshape():
                return replace(operator, shape=(*operator.shape[:-1], len(indices)))
            case ops.Slice():
                return replace(operator, size=(*operator.size[:-1], len(indices)))
        arrays = operator.get_arrays().items()
        pruned = {name: array[..., indices] for name, array in arrays if array.shape[-1:] == node.shape[-1:]}
        return replace(operator, **pruned)
