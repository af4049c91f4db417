"""Attenuates the few filters whose requantization multiplier is too large for the optimized kernels.

Batch norm produces such filters after a nearly dead channel. One input level moves their output by fifty
levels or more, so their int8 output is mostly quantization noise.
"""

import numpy as np

from simmer.graph import Graph, Node
from simmer.graph import operators as ops
from simmer.graph.passes.fold_normalization import compute_constant_response, scale_outputs
from simmer.int8.assemble import QParamsByName
from simmer.quantize.observers import StatisticsByName

_MAX_MULTIPLIER = 0.4
"""The optimized kernels need a multiplier below 0.5. The difference is headroom for QAT."""
_MAX_ATTENUATION = 4
_MAX_FILTER_FRACTION = 1 / 8
"""A layer in which a larger fraction of the filters exceeds `_MAX_MULTIPLIER` is left unchanged."""


def limit_requantization_scales(graph: Graph, qparams: QParamsByName, statistics: StatisticsByName) -> Graph:
    """Return `graph` with those filters scaled down about their mean output."""

    def attenuate_filters(node: Node) -> ops.Operator:
        if not isinstance(layer := node.operator, ops.Conv | ops.Linear):
            return layer
        source = qparams[node.inputs[0]]
        if source == qparams[graph.input.name]:  # pixels have no quantization noise
            return layer
        weight_scales = np.abs(layer.weight).reshape(len(layer.weight), -1).max(axis=1) / 127
        excess = np.maximum(weight_scales * source.scale / qparams[node.name].scale / _MAX_MULTIPLIER, 1)
        if not 1 < excess.max() <= _MAX_ATTENUATION or np.mean(excess > 1) > _MAX_FILTER_FRACTION:
            return layer
        means = compute_constant_response(layer, statistics[node.inputs[0]].mean) + layer.bias
        return scale_outputs(layer, 1 / excess, means * (1 - 1 / excess))

    return graph.map_operators(attenuate_filters)
