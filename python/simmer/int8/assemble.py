"""Builds the int8 graph from a preprocessed float graph and the qparams of its tensors."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from simmer.graph import Graph, GraphBuilder, Quantization
from simmer.graph import operators as ops
from simmer.int8.qparams import PIXEL_QPARAMS, quantize_array

type QParamsByName = Mapping[str, Quantization]
type WeightQuantizer = Callable[[ops.Weighted, Quantization, Quantization], ops.Weighted]
"""A function from a float layer and the qparams of its input and output to the int8 layer."""


def assemble_int8_graph(graph: Graph, qparams: QParamsByName, quantize_weights: WeightQuantizer) -> Graph:
    builder = GraphBuilder()
    pixels = builder.add(graph.input.name, graph.input.operator, quantization=PIXEL_QPARAMS)
    signed_pixels = builder.add(f"{pixels}/signed", ops.Requantize(), pixels, quantization=qparams[pixels])
    for node in graph.nodes[1:]:
        match operator := node.operator:
            case ops.Weighted():
                operator = quantize_weights(operator, qparams[node.inputs[0]], qparams[node.name])
            case ops.Constant() | ops.Pad() if operator.value is not None:
                operator = replace(operator, value=quantize_array(operator.value, qparams[node.name]))
            case ops.Activation(function="clamp", clamp=ops.NO_CLAMP):
                operator = ops.Requantize()
        inputs = (signed_pixels if name == pixels else name for name in node.inputs)
        builder.add(node.name, operator, *inputs, quantization=qparams[node.name])
    return builder.finish(*graph.outputs)
