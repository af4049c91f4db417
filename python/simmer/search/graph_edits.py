"""Edits of a network's depth and resolution. Nodes keep their names, for refitting to the teacher."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import chain, groupby, pairwise

import numpy as np

from simmer.codegen.rounding import ceil_div
from simmer.graph import Graph, GraphBuilder, Node
from simmer.graph import operators as ops
from simmer.reduction.pruning.groups import is_dense, is_depthwise, is_layer_boundary


@dataclass(frozen=True)
class Block:
    """The nodes between two consecutive points at which only one tensor is live."""

    source: Node
    nodes: tuple[Node, ...]

    @property
    def is_optional(self) -> bool:
        """Whether it preserves its input's shape and contains a spatial convolution, so is worth removing."""
        return self.source.shape == self.nodes[-1].shape and any(map(is_spatial_convolution, self.nodes))


def is_feature_map(node: Node) -> bool:
    return len(node.shape) == 3 and node.shape[:2] != (1, 1)


def is_spatial_convolution(node: Node) -> bool:
    """Return False for depthwise layers, and for the layers of a squeeze-and-excitation gate."""
    return is_dense(node) and is_feature_map(node)


def find_blocks(graph: Graph) -> list[Block]:
    """Return the residual blocks and single layers. A depthwise layer belongs to the next block."""
    last_use = {name: index for index, node in enumerate(graph.nodes) for name in node.inputs}
    last_use.update(dict.fromkeys(graph.outputs, len(graph.nodes)))
    ends, live_until, after_depthwise = [], 0, False
    for index, node in enumerate(graph.nodes):
        if isinstance(node.operator, ops.Weighted):
            after_depthwise = is_depthwise(node)
        if live_until <= index and is_layer_boundary(graph, node) and not after_depthwise:
            ends.append(index)
        live_until = max(live_until, last_use.get(node.name, 0))
    return [Block(graph.nodes[start], graph.nodes[start + 1 : end + 1]) for start, end in pairwise(ends)]


def find_stages(graph: Graph) -> list[list[Block]]:
    """Return the sequences of consecutive optional blocks, excluding the first convolution's block."""
    first = next(filter(is_dense, graph.nodes), None)
    runs = groupby(find_blocks(graph), key=lambda block: block.is_optional and first not in block.nodes)
    return [list(run) for is_optional, run in runs if is_optional]


def limit_depth(graph: Graph, blocks_per_stage: int) -> Graph:
    """Retain the first `blocks_per_stage` optional blocks of each stage, and any that ends in an output."""
    return _remove_blocks(graph, chain(*(stage[blocks_per_stage:] for stage in find_stages(graph))))


def drop_first_stage(graph: Graph) -> Graph:
    """Remove the optional blocks that have the input's resolution."""
    optional, size = chain(*find_stages(graph)), graph.input.shape[:2]
    return _remove_blocks(graph, (block for block in optional if block.source.shape[:2] == size))


def insert_early_pool(graph: Graph) -> Graph:
    """Insert a max pool after the first convolution, and remove the first downsampler if it is a pool."""
    size = graph.input.shape[:2]
    stem = next((block.nodes[-1] for block in find_blocks(graph) if any(map(is_dense, block.nodes))), None)
    if stem is None or stem.shape[:2] != size or min(size) < 8 or stem.name in graph.outputs:
        return graph
    nodes = graph.nodes[graph.nodes.index(stem) + 1 :]
    downsampler = next((node for node in nodes if node.shape[:2] != size), None)
    if downsampler is nodes[0] and isinstance(downsampler.operator, ops.Pool):
        return graph
    builder = GraphBuilder(graph.nodes[: -len(nodes)])
    renamed = {stem.name: builder.add(f"{stem.name}_pool", ops.MaxPool((2, 2), (2, 2)), stem.name)}
    for node in nodes:
        inputs = [renamed.get(name, name) for name in node.inputs]
        if node is downsampler and isinstance(node.operator, ops.Pool) and node.name not in graph.outputs:
            renamed[node.name] = inputs[0]
        else:
            builder.add(node.name, node.operator, *inputs)
    return builder.finish(*graph.outputs)


def make_last_convolution_pointwise(graph: Graph) -> Graph:
    """Reduce the last convolution to 1 x 1, so that the same cost allows more output channels."""
    last = find_blocks(graph)[-1].nodes
    conv = last[0].operator
    if not (is_dense(last[0]) and isinstance(conv, ops.Conv) and conv.window != (1, 1)):
        return graph
    if any(len(node.inputs) > 1 for node in last):
        return graph
    row, column = conv.window[0] // 2, conv.window[1] // 2
    center = conv.weight[:, row : row + 1, column : column + 1]
    return _rebuild_graph(graph, {last[0].name: replace(conv, weight=center, padding=ops.NO_PADDING)}, {})


def replace_padded_shortcuts(graph: Graph) -> Graph:
    """Replace each shortcut that subsamples and zero-pads channels with the equivalent 1 x 1 convolution.

    Such a shortcut otherwise makes the channels of both stages unprunable.
    """
    operators: dict[str, ops.Operator] = {}
    bypassed = {}
    for node in graph.nodes:
        pad = node.operator
        if not (isinstance(pad, ops.Pad) and pad.value is None and is_feature_map(node)):
            continue
        if pad.amounts[:2] != ops.NO_PADDING or not any(pad.amounts[2]):
            continue
        (source,) = graph.get_producers(node)
        stride = (1, 1)
        while graph.get_single_consumer(source) and (step := _get_subsampling_stride(graph, source)):
            stride = (stride[0] * step[0], stride[1] * step[1])
            bypassed[source.name] = source.inputs[0]
            (source,) = graph.get_producers(source)
        identity = np.eye(node.shape[2], source.shape[2], -pad.amounts[2][0], dtype=np.float32)
        bias = np.zeros(node.shape[2], np.float32)
        operators[node.name] = ops.Conv(identity[:, None, None], bias, stride=stride)
    return _rebuild_graph(graph, operators, bypassed)


def _get_subsampling_stride(graph: Graph, node: Node) -> ops.Pair | None:
    """Return the stride of `node` if it only selects every nth row and column."""
    match node.operator:
        case ops.Slice(start=(0, 0, 0), step=(rows, columns, 1)):
            height, width, channels = graph.get_producers(node)[0].shape
            if node.shape == (ceil_div(height, rows), ceil_div(width, columns), channels):
                return rows, columns
    return None


def _remove_blocks(graph: Graph, removed: Iterable[Block]) -> Graph:
    sources = {block.nodes[-1].name: block.source.name for block in removed}
    bypassed = {name: source for name, source in sources.items() if name not in graph.outputs}
    return _rebuild_graph(graph, {}, bypassed)


def _rebuild_graph(graph: Graph, operators: Mapping[str, ops.Operator], bypassed: Mapping[str, str]) -> Graph:
    """Replace the nodes' `operators`, and connect the consumers of each key of `bypassed` to its value."""
    if not operators and not bypassed:
        return graph

    def resolve_name(name: str) -> str:
        return resolve_name(bypassed[name]) if name in bypassed else name

    builder = GraphBuilder()
    for node in graph.nodes:
        if node.name not in bypassed:
            builder.add(node.name, operators.get(node.name, node.operator), *map(resolve_name, node.inputs))
    return builder.finish(*graph.outputs)
