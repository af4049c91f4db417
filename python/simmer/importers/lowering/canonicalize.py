"""Canonicalization of a lowered graph: merging of adjacent nodes that form one layer, and final naming."""

import math
from dataclasses import replace

import numpy as np

from simmer.graph import Graph, GraphBuilder, Node
from simmer.graph import operators as ops
from simmer.graph.passes.fold_normalization import scale_outputs


def canonicalize(graph: Graph, preferred_names: dict[str, str]) -> tuple[Graph, dict[str, str]]:
    """Return the merged graph, and a mapping from each remaining node's old name to its final name."""
    merged_nodes: dict[str, Node] = {}
    preferred_names = dict(preferred_names)
    normalization = graph.nodes[1].name  # stays a separate node, for `set_normalization` to replace
    for node in graph.nodes:
        if len(node.inputs) == 1 and node.inputs[0] != normalization:
            source = merged_nodes[node.inputs[0]]
            if graph.get_single_consumer(source) and (
                merged := _merge_operators(source.operator, node.operator)
            ):
                del merged_nodes[source.name]
                node = replace(node, operator=merged, inputs=source.inputs)
                if isinstance(source.operator, ops.Weighted):
                    preferred_names[node.name] = preferred_names[source.name]
        merged_nodes[node.name] = node

    builder, names = GraphBuilder(), dict[str, str]()
    for node in merged_nodes.values():
        inputs = (names[name] for name in node.inputs)
        names[node.name] = builder.add(preferred_names[node.name], node.operator, *inputs)
    return builder.finish(*(names[name] for name in graph.outputs)), names


def _merge_operators(first: ops.Operator, second: ops.Operator) -> ops.Operator | None:
    match first, second:
        case ops.Weighted() as layer, ops.Affine(scale=scale, shift=shift):
            return scale_outputs(layer, scale, shift)
        case ops.Affine() as earlier, ops.Affine() as later:
            return earlier.compose(later)
        case ops.Pad(amounts=(rows, columns, (0, 0)), value=None), ops.Conv() as conv:
            return replace(conv, padding=_add_padding(conv.padding, rows, columns))
        case ops.Pad(amounts=(rows, columns, (0, 0)), value=np.ndarray() as value), ops.MaxPool() as pool:
            if value == -math.inf:
                return replace(pool, padding=_add_padding(pool.padding, rows, columns))
        case ops.Slice() as outer, ops.Slice() as part:
            start = np.add(outer.start, np.multiply(part.start, outer.step))
            step = np.multiply(outer.step, part.step)
            return ops.Slice(tuple(start.tolist()), part.size, tuple(step.tolist()))
        case ops.Reshape(), ops.Reshape():
            return second
    return None


def _add_padding(padding: ops.Padding, rows: ops.Pair, columns: ops.Pair) -> ops.Padding:
    (top, bottom), (left, right) = padding
    return (top + rows[0], bottom + rows[1]), (left + columns[0], right + columns[1])
