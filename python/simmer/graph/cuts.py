"""The points at which a network can be split into a pre-model and a post-model.

The index of a cut is the number of convolution and linear layers before it. A cut is legal if exactly one
tensor is live there and the device supports every operator before it.
"""

from collections.abc import Iterator
from itertools import takewhile

from simmer.errors import InputError
from simmer.graph import operators as ops
from simmer.graph.graph import Graph, Node


def find_legal_cuts(graph: Graph) -> dict[int, str]:
    """Return the name of the pre-model's last node for each legal cut index, in ascending order."""
    device_nodes = set(takewhile(lambda node: not isinstance(node.operator, ops.Foreign), graph.nodes))
    return {index: name for index, name in _find_cut_points(graph).items() if graph[name] in device_nodes}


def get_cut_node_name(graph: Graph, index: int) -> str:
    """Return the name of the pre-model's last node for cut `index`. Raise InputError if it is illegal."""
    if index in (cut_points := _find_cut_points(graph)):
        require_device_operators(graph.extract_prefix(cut_points[index]))
        return cut_points[index]
    if not find_legal_cuts(graph):
        require_device_operators(graph)
    layer_count = _count_weighted_layers(graph)
    if not 0 < index <= layer_count:
        reason = f"the network has {layer_count} convolution and linear layers, counted from 1"
    elif index == layer_count:
        reason = "that layer computes the network's output"
    else:
        reason = "more than one tensor crosses there, as inside a residual block"
    raise InputError(f"cut {index} is not legal: {reason}. {_format_legal_cuts(graph)}")


def require_device_operators(graph: Graph) -> None:
    """Raise InputError if `graph` has a host-only (`Foreign`) operator."""
    for node in graph.nodes:
        if isinstance(node.operator, ops.Foreign):
            raise InputError(
                f"layer {node.name!r} uses the operator {node.operator.kind}, which Simmer cannot run on the "
                f"device. Replace it, or reduce with a cut before it. {_format_legal_cuts(graph)}"
            )


def _format_legal_cuts(graph: Graph) -> str:
    return f"Legal cuts: {', '.join(map(str, find_legal_cuts(graph))) or 'none'}."


def _count_weighted_layers(graph: Graph) -> int:
    return sum(isinstance(node.operator, ops.Weighted) for node in graph.nodes)


def _find_cut_points(graph: Graph) -> dict[int, str]:
    """Return all cuts, legal or not. Elementwise and pooling operators stay with the layer before them."""
    cut_points: dict[int, str] = {}
    final_indices = set()
    for index, node in _find_single_live_tensors(graph):
        extends_layer = node.operator.is_elementwise or node.operator.is_pooling
        if index not in cut_points or (extends_layer and index not in final_indices):
            cut_points[index] = node.name
        elif not (node.operator.is_data_movement and node.operator.arity == 1):
            final_indices.add(index)
    cut_points.pop(0, None)
    if len(graph.outputs) == 1 and len(graph[graph.outputs[0]].shape) == 1:
        # A cut after a classifier's last layer leaves no post-model to replace.
        cut_points.pop(_count_weighted_layers(graph), None)
    return cut_points


def _find_single_live_tensors(graph: Graph) -> Iterator[tuple[int, Node]]:
    """Yield each node whose output is the only live tensor, after the count of weighted layers up to it."""
    live_names: set[str] = set()
    layer_count = 0
    for node in graph.nodes:
        if isinstance(node.operator, ops.Constant):
            continue
        layer_count += isinstance(node.operator, ops.Weighted)
        live_names -= {name for name in node.inputs if graph.consumers[name][-1] is node} - {*graph.outputs}
        live_names.add(node.name)
        if len(live_names) == 1:
            yield layer_count, node
