"""Removes the channels of an int8 graph that cannot affect its outputs, which stay bit-exact.

Weight decay and pruning leave filters with a constant output, and channels whose weights are all zero.
Interval analysis, which propagates the bounds of each channel through the graph, identifies them.
"""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from simmer.graph import Graph, Node
from simmer.graph import operators as ops
from simmer.graph.model import Model
from simmer.int8 import layer_parameters
from simmer.int8.fixed_point import multiply_by_quantized_multiplier
from simmer.quantize import reference

_BLOCK_CHANNELS, _VECTOR_CHANNELS = 4, 16


def build_device_graph(model: Model) -> Graph:
    """Return the graph that the firmware computes. The cut is not pruned, since the head also runs alone."""
    return eliminate_dead_channels(model.graph, [model.cut])


def eliminate_dead_channels(graph: Graph, preserved_names: Collection[str | None] = ()) -> Graph:
    """Remove the dead channels of all nodes except the outputs and `preserved_names`."""
    bounds: dict[str, np.ndarray] = {}
    for node in graph.nodes:
        bounds[node.name] = _compute_bounds(node, graph, bounds)
    nodes = {node.name: node for node in graph.nodes}
    for name in reversed(nodes):
        if _is_dense(nodes[name]) and (path := _find_exclusive_path(graph, name, preserved_names)):
            nodes |= _remove_dead_inputs(
                [nodes[path_name] for path_name in path], nodes[name], bounds[path[-1]]
            )
    return Graph(tuple(nodes.values()), graph.outputs)


def _is_dense(node: Node) -> bool:
    operator = node.operator
    return isinstance(operator, ops.Linear) or (isinstance(operator, ops.Conv) and operator.groups == 1)


def _is_channelwise(node: Node, graph: Graph) -> bool:
    """Return whether the operator is channelwise, and `_select_channels` can prune it."""
    if len(node.inputs) != 1 or isinstance(node.operator, ops.Slice | ops.Transpose):
        return False
    return node.operator.is_channelwise(graph[node.inputs[0]].shape)


def _compute_bounds(node: Node, graph: Graph, node_bounds: dict[str, np.ndarray]) -> np.ndarray:
    """Return the minimum and the maximum quantized value of each channel, as a 2 x channels array."""
    limits = np.iinfo(node.qparams.dtype)
    full_range = np.repeat([[limits.min], [limits.max]], node.shape[-1], axis=1)
    if not (_is_dense(node) or _is_channelwise(node, graph)):
        return full_range
    producer = graph[node.inputs[0]]
    input_bounds = node_bounds[producer.name]
    if isinstance(node.operator, ops.Weighted):
        return _compute_weighted_bounds(node, producer, input_bounds, full_range)
    if isinstance(node.operator, ops.Pad):
        return _extend_bounds(input_bounds, layer_parameters.compute_pad_values(node))
    # The other operators map a constant channel to a constant channel.
    constant_input = np.broadcast_to(input_bounds[0].astype(producer.qparams.dtype), (1, *producer.shape))
    values = reference.evaluate_node(node, [producer], [constant_input]).reshape(-1, node.shape[-1])
    return np.where(input_bounds[0] == input_bounds[1], [values.min(axis=0), values.max(axis=0)], full_range)


def _extend_bounds(bounds: np.ndarray, values: np.ndarray | int) -> np.ndarray:
    lower: np.ndarray = np.minimum(bounds[0], values)
    upper: np.ndarray = np.maximum(bounds[1], values)
    return np.stack([lower, upper])


def _center_bounds(node: Node, producer: Node, bounds: np.ndarray) -> np.ndarray:
    """Return the bounds of the values that the weights multiply, including the padding."""
    centered = bounds - producer.qparams.zero_point
    is_padded = isinstance(node.operator, ops.Conv) and node.operator.padding != ops.NO_PADDING
    return _extend_bounds(centered, 0) if is_padded else centered


def _sum_over_window(weight: np.ndarray) -> np.ndarray:
    """Return the int64 sums of `weight` over the spatial axes, as filters x channels."""
    return weight.reshape(len(weight), -1, weight.shape[-1]).sum(axis=1, dtype=np.int64)


def _compute_weighted_bounds(
    node: Node, producer: Node, input_bounds: np.ndarray, full_range: np.ndarray
) -> np.ndarray:
    assert isinstance(node.operator, ops.Weighted)
    weight, centered = node.operator.weight, _center_bounds(node, producer, input_bounds)
    centered = centered[:, None, :] if _is_dense(node) else centered[:, :, None]
    positive, negative = _sum_over_window(np.maximum(weight, 0)), _sum_over_window(np.minimum(weight, 0))
    sums = (positive * centered + negative * centered[::-1]).sum(axis=2) + node.operator.bias
    multiplier, shift = layer_parameters.compute_filter_multipliers(node, producer)
    outputs = multiply_by_quantized_multiplier(sums, multiplier, shift) + node.qparams.zero_point
    outputs = np.clip(outputs, *layer_parameters.compute_activation_range(node))
    # Requantization is monotonic only while the shifted accumulator does not overflow.
    overflow_limit = 1 << 31 - np.maximum(shift, 0).astype(np.int64)
    return np.where(np.abs(sums).max(axis=0) < overflow_limit, outputs, full_range)


def _find_exclusive_path(graph: Graph, consumer: str, preserved_names: Collection[str | None]) -> list[str]:
    """Return the nodes from the last dense layer to the input of `consumer`, or [] if any has another use."""
    path = [graph[graph[consumer].inputs[0]]]
    while path[0].name not in preserved_names and graph.get_single_consumer(path[0]):
        if _is_dense(path[0]):
            return [node.name for node in path]
        if not _is_channelwise(path[0], graph):
            break
        path.insert(0, graph[path[0].inputs[0]])
    return []


def _remove_dead_inputs(path: list[Node], consumer: Node, bounds: np.ndarray) -> dict[str, Node]:
    """Fold the constant input channels of `consumer` into its bias, and return the nodes that change."""
    operator = consumer.operator
    assert isinstance(operator, ops.Weighted)
    lower, upper = _center_bounds(consumer, path[-1], bounds)
    is_live = (lower != upper) & operator.weight.reshape(-1, len(lower)).any(axis=0)
    # Keep a multiple of the kernels' block size, or of the vector size if at most a quarter is removed.
    live_count = max(int(is_live.sum()), 1)
    live_count += -live_count % (_BLOCK_CHANNELS if 4 * live_count <= 3 * len(is_live) else _VECTOR_CHANNELS)
    live, dead = (np.sort(part) for part in np.split(np.argsort(~is_live, kind="stable"), [live_count]))
    if not len(dead):
        return {}
    changed = [_select_channels(node, live) for node in path]
    bias = operator.bias + _sum_over_window(operator.weight)[:, dead] @ lower[dead]
    pruned = replace(operator, weight=operator.weight[..., live], bias=bias.astype(np.int32))
    return {node.name: node for node in (*changed, replace(consumer, operator=pruned))}


def _select_channels(node: Node, live: np.ndarray) -> Node:
    operator, shape = node.operator, (*node.shape[:-1], len(live))
    if isinstance(operator, ops.Conv) and operator.groups > 1:
        operator = replace(operator, groups=len(live))
    if isinstance(operator, ops.Weighted):
        assert operator.weight_scale is not None
        weight, bias, scale = operator.weight[live], operator.bias[live], operator.weight_scale[live]
        operator = replace(operator, weight=weight, bias=bias, weight_scale=scale)
    elif isinstance(operator, ops.Reshape):
        operator = ops.Reshape(shape)
    elif isinstance(operator, ops.Pad) and operator.value is not None:
        operator = replace(operator, value=layer_parameters.compute_pad_values(node)[live])
    return replace(node, operator=operator, shape=shape)
