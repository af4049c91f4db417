"""Empirical bias correction: subtracts from each bias the mean quantization error at its layer's output."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from simmer.graph import Graph, Node
from simmer.graph import operators as ops
from simmer.int8.assemble import QParamsByName
from simmer.int8.shared_qparams import needs_rounding
from simmer.nn.graph_module import GraphModule
from simmer.nn.layers import to_channels_first, to_channels_last
from simmer.quantize.observers import sample_evenly
from simmer.quantize.weights import dequantize_weights, quantize_weights

_MAX_IMAGE_COUNT = 128
_MAX_BATCH_ELEMENT_COUNT = 1 << 24


@torch.no_grad()
def correct_biases(
    graph: Graph, qparams: QParamsByName, batches: Sequence[Tensor], device: torch.device
) -> Graph:
    """Run one batch in float and then fake-quantized, correcting each layer before its consumers run."""
    image_count = _MAX_BATCH_ELEMENT_COUNT // max(node.size for node in graph.nodes)
    images = sample_evenly(batches, int(np.clip(image_count, 4, _MAX_IMAGE_COUNT))).to(device)
    float_means: dict[str, Tensor] = {}
    corrected = {node.name: node.operator for node in graph.nodes}

    def record_mean(node: Node, _layer: nn.Module, _inputs: object, values: Tensor) -> Tensor:
        if isinstance(node.operator, ops.Weighted):
            float_means[node.name] = _compute_channel_means(values)
            values.clamp_(*node.operator.clamp)
        return values

    def correct_and_round(node: Node, _layer: nn.Module, _inputs: object, values: Tensor) -> Tensor:
        if isinstance(layer := node.operator, ops.Weighted):
            mean_error = _compute_channel_means(values) - float_means[node.name]
            corrected[node.name] = replace(layer, bias=layer.bias - mean_error.cpu().numpy())
            values = to_channels_first(to_channels_last(values) - mean_error).clamp_(*layer.clamp)
        if not needs_rounding(layer):
            return values
        scale, low = qparams[node.name].scale, -128 - qparams[node.name].zero_point
        return (values / scale).round_().clamp_(low, low + 255).mul_(scale)

    for hook, weight_qparams in ((record_mean, None), (correct_and_round, qparams)):
        module = GraphModule(graph.map_operators(partial(_remove_clamp, weight_qparams))).to(device).eval()
        for node in graph.nodes[1:]:
            module[node.name].register_forward_hook(partial(hook, node))
        module(images)
    return graph.map_operators(lambda node: corrected[node.name])


def _compute_channel_means(values: Tensor) -> Tensor:
    return to_channels_last(values).flatten(0, -2).mean(0)


def _remove_clamp(qparams: QParamsByName | None, node: Node) -> ops.Operator:
    """Return a weighted layer without its clamp and, given `qparams`, with fake-quantized weights."""
    if not isinstance(layer := node.operator, ops.Weighted):
        return layer
    if qparams:
        source = qparams[node.inputs[0]]
        weight = dequantize_weights(quantize_weights(layer, source, qparams[node.name]), source)
        layer = replace(layer, weight=weight)
    return replace(layer, clamp=ops.NO_CLAMP)
