"""Rewrites of a float graph that preserve its function, reduce its quantization error and need no images.

A tensor whose values change is renamed, so that it is never compared with the original graph's tensor.
"""

import math
from collections.abc import Collection

import numpy as np

from simmer.graph import Graph, Node
from simmer.graph import operators as ops
from simmer.graph.cuts import require_device_operators
from simmer.graph.passes.fold_normalization import fold_normalization, fuse_clamp, scale_outputs
from simmer.graph.rewrite import GraphRewriter, rewrite_graph
from simmer.int8.shared_qparams import separate_fixed_qparams

SATURATION_BOUNDS: dict[str, ops.Clamp] = {
    "hard_swish": (-3.0, math.inf),
    "softplus": (-7.0, math.inf),
    "silu": (-9.0, math.inf),
    "gelu": (-4.0, math.inf),
    "elu": (-7.0, math.inf),
    "sigmoid": (-7.0, 7.0),
    "tanh": (-4.0, 4.0),
}
"""Outside these input bounds, each activation function changes by about 0.001 or less."""


def preprocess_graph(graph: Graph, keep: Collection[str]) -> Graph:
    """Return `graph` with the layers of its int8 form. The nodes named in `keep` retain their values."""
    require_device_operators(graph)
    graph = rewrite_graph(fold_normalization(graph, keep), keep, _fold_hard_sigmoid, _clip_saturated_input)
    return separate_fixed_qparams(graph)


def _fold_hard_sigmoid(rewriter: GraphRewriter, node: Node) -> None:
    """Fold a hard sigmoid, which is an affine function and a clamp, into the preceding layer."""
    if isinstance(gate := node.operator, ops.Activation) and gate.function == "hard_sigmoid":
        producer = rewriter.get_exclusive_producer(node)
        if producer and isinstance(layer := producer.operator, ops.Weighted) and layer.clamp == ops.NO_CLAMP:
            layer = scale_outputs(layer, np.full(len(layer.weight), gate.alpha), 0.5)
            rewriter.set(node, fuse_clamp(fuse_clamp(layer, (0.0, 1.0)), gate.clamp), producer.inputs)


def _clip_saturated_input(rewriter: GraphRewriter, node: Node) -> None:
    """Clip an activation's input where the function saturates, which narrows the range to quantize."""
    if not isinstance(activation := node.operator, ops.Activation):
        return
    bounds, producer = SATURATION_BOUNDS.get(activation.function), rewriter.get_exclusive_producer(node)
    if activation.function == "hard_sigmoid" and activation.alpha > 0:
        bounds = -0.5 / activation.alpha, 0.5 / activation.alpha
    if bounds and producer and isinstance(producer.operator, ops.Weighted | ops.Binary):
        clipped = fuse_clamp(producer.operator, bounds)
        rewriter.set(
            node, activation, [rewriter.insert(f"{producer.name}/clipped", clipped, *producer.inputs)]
        )
