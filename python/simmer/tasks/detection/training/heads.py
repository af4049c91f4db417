"""The small detector: a top-down feature pyramid (FPN) with one output map, and a depthwise head."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from simmer.errors import InputError
from simmer.graph import Graph, GraphBuilder, Node
from simmer.graph import operators as ops
from simmer.graph.cuts import find_legal_cuts, require_device_operators
from simmer.graph.decoding import Decoding, Size
from simmer.graph.model import Model

PREFIX = "detector."
"""The prefix of the name of every node after the backbone."""
FEATURES = f"{PREFIX}features"
"""The feature map that the predictors read."""
INITIAL_SCORE = 0.01
STEM_STRIDE = 4
MAX_BACKBONE_STRIDE = 32
HEAD_WIDTH, BLOCK_COUNT = 96, 2


@dataclass(frozen=True)
class HeadConfig:
    labels: tuple[str, ...]
    priors: tuple[Size, ...]
    stride: int
    background: bool = False
    """If true, the head is a multibox head like that of SSD."""

    @property
    def decoding(self) -> Decoding:
        if self.background:
            return Decoding((self.priors,), background=True, centre_step=0.1, size_step=0.2)
        return Decoding((self.priors,))


def is_head_node(name: str) -> bool:
    return name.startswith(PREFIX)


def extract_backbone(graph: Graph) -> Graph:
    """Return a classifier or detector up to the last feature map that a detection head can use."""
    for last, node in pairwise(graph.nodes):
        if is_head_node(node.name):
            return graph.extract_prefix(last.name)
    cut_maps = filter(None, (_find_feature_map(graph, name) for name in find_legal_cuts(graph).values()))
    maps = [node for node in cut_maps if get_stride(graph, node) <= MAX_BACKBONE_STRIDE]
    if not maps:
        require_device_operators(graph)
        raise InputError("a detector needs a network that starts with convolutions, and this one does not")
    return graph.extract_prefix(maps[-1].name)


def list_head_inputs(backbone: Graph) -> dict[int, Node]:
    """Return the nodes that a head may read by cut index, except those inside inverted bottlenecks."""
    cuts = [(index, backbone[name]) for index, name in find_legal_cuts(backbone).items()]
    return {
        index: node
        for position, (index, node) in enumerate(cuts)
        if all(node.shape[2] <= 1.5 * later.shape[2] for _, later in cuts[position + 1 : position + 4])
    }


def get_stride(graph: Graph, node: Node) -> int:
    return 2 ** round(math.log2(graph.input.shape[1] / node.shape[1]))


def find_frozen_stem(graph: Graph, trained: Graph) -> str | None:
    """Return the last node of the first layers that still have the shapes of `trained`.

    Low-level features transfer from any data, and their large maps would take half of the training time.
    """
    end = None
    for node in list_head_inputs(extract_backbone(graph)).values():
        is_intact = all(one.shape == trained[one.name].shape for one in graph.extract_prefix(node.name).nodes)
        feeds_head = any(is_head_node(consumer.name) for consumer in graph.consumers[node.name])
        if get_stride(graph, node) > STEM_STRIDE or not is_intact or feeds_head:
            break
        end = node.name
    return end


def attach_head(
    backbone: Graph, head: HeadConfig, seed: int = 0, pretrained_graph: Graph | None = None
) -> Model:
    """Return a detector. Layers that `pretrained_graph` has with the same shape keep its weights."""
    layers = HeadBuilder(backbone, seed, pretrained_graph)
    last_maps = {get_stride(backbone, node): node for node in list_head_inputs(backbone).values()}
    taps = [pair for pair in last_maps.items() if pair[0] >= head.stride] or [max(last_maps.items())]
    merged = None
    for stride, tap in reversed(taps):
        name = layers.add_conv_bn(f"lateral{stride}", tap.name)
        if merged:
            upsampled = layers.add_upsampling(f"up{stride}", merged, tap.shape)
            name = layers.add(f"merge{stride}", ops.Add(), name, upsampled)
        merged = name
    assert merged
    for block in range(BLOCK_COUNT):
        merged = layers.add_conv_bn(f"block{block}.spread", merged, window=5, groups=HEAD_WIDTH)
        merged = layers.add(f"block{block}.gate", ops.Activation("clamp", clamp=ops.RELU6), merged)
        merged = layers.add_conv_bn(f"block{block}.mix", merged)
        name = "features" if block == BLOCK_COUNT - 1 else f"block{block}.out"
        merged = layers.add(name, ops.Activation("clamp", clamp=ops.RELU6), merged)
    outputs = layers.add_predictor("", merged, len(head.priors), len(head.labels), head.background)
    return Model(layers.graph.finish(*outputs), None, head.labels, taps[0][1].name, head.decoding)


class HeadBuilder:
    """Adds new layers behind a backbone."""

    def __init__(self, backbone: Graph, seed: int, pretrained_graph: Graph | None = None) -> None:
        self.graph = GraphBuilder(backbone.nodes)
        self._random = np.random.default_rng(seed)
        self._pretrained = pretrained_graph

    def add(self, name: str, operator: ops.Operator, *inputs: str) -> str:
        name = PREFIX + name
        if self._pretrained and name in self._pretrained:
            pretrained = self._pretrained[name].operator
            if _get_array_shapes(pretrained) == _get_array_shapes(operator):
                operator = replace(operator, **pretrained.get_arrays())
        return self.graph.add(name, operator, *inputs)

    def add_conv(
        self, name: str, source: str, bias: np.ndarray, window: int = 1, groups: int = 1, norm: float = 1.0
    ) -> str:
        shape = (len(bias), window, window, self.graph[source].shape[2] // groups)
        weight = self._random.normal(0, norm / math.sqrt(math.prod(shape[1:])), shape).astype(np.float32)
        padding = ((window // 2, window // 2),) * 2
        conv = ops.Conv(weight, bias.astype(np.float32), padding=padding, groups=groups)
        return self.add(name, conv, source)

    def add_conv_bn(self, name: str, source: str, window: int = 1, groups: int = 1) -> str:
        conv = self.add_conv(name, source, np.zeros(HEAD_WIDTH), window, groups)
        return self.add_batch_norm(f"{name}.norm", conv)

    def add_batch_norm(self, name: str, source: str) -> str:
        ones = np.ones(self.graph[source].shape[2], np.float32)
        return self.add(name, ops.BatchNorm(ones, 0 * ones, 0 * ones, ones), source)

    def add_predictor(
        self, name: str, source: str, prior_count: int, class_count: int, background: bool, window: int = 1
    ) -> tuple[str, str]:
        """Add the offset and logit layers, initialized to detect almost nothing."""
        odds = np.full(class_count, math.log(INITIAL_SCORE))
        logit_bias = np.tile(np.append(0.0, odds) if background else odds, prior_count)
        norm = 1.0 if background else 0.3
        offsets = self.add_conv(f"{name}offsets", source, np.zeros(4 * prior_count), window, norm=norm)
        return offsets, self.add_conv(f"{name}logits", source, logit_bias, window)

    def add_upsampling(self, name: str, source: str, size: ops.Shape) -> str:
        """Add nearest-neighbor upsampling by two, made of copies, cropped or padded to `size`."""
        height, width, channels = self.graph[source].shape
        source = self.add(f"{name}.columns", ops.Concat(2), source, source)
        source = self.add(f"{name}.rows", ops.Concat(1), source, source)
        source = self.add(name, ops.Reshape((2 * height, 2 * width, channels)), source)
        rows, columns = size[0] - 2 * height, size[1] - 2 * width
        if max(rows, columns) > 0:
            amounts = (0, max(rows, 0)), (0, max(columns, 0)), (0, 0)
            source = self.add(f"{name}.pad", ops.Pad(amounts), source)
        if min(rows, columns) < 0:
            source = self.add(f"{name}.crop", ops.Slice((0, 0, 0), (*size[:2], channels), (1, 1, 1)), source)
        return source


def _get_array_shapes(operator: ops.Operator) -> dict[str, ops.Shape]:
    return {field: array.shape for field, array in operator.get_arrays().items()}


def _find_feature_map(graph: Graph, name: str) -> Node | None:
    """Return the feature map at the cut `name`, before any global pool."""
    node = graph[name]
    while node.operator.is_pooling and node.size == node.shape[-1]:
        node = graph[node.inputs[0]]
    return node if len(node.shape) == 3 and node.size > node.shape[2] else None
