"""One small int8 graph for each operator and each of its edge cases."""

from typing import get_args

import numpy as np

from simmer.graph import Quantization
from simmer.graph import operators as ops
from simmer.graph.operators import RELU, RELU6
from support.graphs import RandomNetwork

INPUT_SHAPE = (7, 8, 5)
_BUILDERS = {
    "uneven same padding": lambda net: net.conv(4, 3, stride=2),
    "pytorch padding": lambda net: net.conv(4, 3, stride=2, padding=1, clamp=RELU),
    "wide padding": lambda net: net.conv(3, (1, 3), padding=((2, 0), (1, 3)), clamp=RELU6),
    "dilated": lambda net: net.conv(4, 3, dilation=(2, 3), clamp=(-1.0, 1.0)),
    "strided pointwise": lambda net: net.conv(7, 1, stride=2, per_channel=False),
    "grouped": lambda net: [net.conv(6), net.conv(4, groups=2)],
    "odd clamp": lambda net: net.conv(4, clamp=(0.5, 3.0)),
    "depthwise": lambda net: net.depthwise(3, stride=2, clamp=RELU6),
    "depthwise multiplier": lambda net: net.depthwise((5, 3), 3, dilation=2, padding=3),
    "linear": lambda net: [net.flatten(), net.linear(9)],
    "linear with one scale": lambda net: [net.flatten(), net.linear(9, per_channel=False, clamp=RELU)],
    "linear on a map": lambda net: [net.linear(6), net.linear(4, per_channel=False)],
    "max pool": lambda net: net.max_pool(),
    "same max pool": lambda net: net.max_pool(3, 2, "same", RELU),
    "padded max pool": lambda net: net.max_pool(3, 2, 1),
    "average pool": lambda net: net.average_pool((2, 3)),
    "same average pool": lambda net: net.average_pool(3, 2, "same", RELU),
    "padded average pool": lambda net: net.average_pool((5, 3), 2, ((2, 2), (1, 1))),
    "mean": lambda net: net.mean(),
    "mean of channels": lambda net: net.mean((2,), keep_dims=True),
    "mean of everything": lambda net: net.mean((0, 1, 2)),
    "add": lambda net: net.add("input", net.conv(5), RELU),
    "add a constant": lambda net: net.add("input", net.constant((5,))),
    "mul": lambda net: net.mul("input", net.conv(5), RELU6),
    "mul by channel": lambda net: net.mul(net.mean(), "input"),
    "relu": lambda net: net.activation("clamp", clamp=RELU),
    "relu6": lambda net: net.layer(
        ops.Activation("clamp", clamp=RELU6), net.requantize(Quantization(0.1, -9))
    ),
    "hardtanh": lambda net: net.activation("clamp", clamp=(-0.4, 0.7)),
    "leaky relu": lambda net: net.activation("leaky_relu", 0.2),
    **{
        function: lambda net, function=function: net.activation(function, 0.2)
        for function in get_args(ops.Function)
        if function not in ("clamp", "leaky_relu")
    },
    "softmax": lambda net: net.softmax(1.7),
    "requantize": lambda net: net.requantize(Quantization(0.031, 11)),
    "uint8 output": lambda net: net.requantize(Quantization(0.04, 120, "uint8")),
    "concat": lambda net: net.concat("input", net.conv(3)),
    "concat of many": lambda net: net.concat(*["input"] * 23, axis=0),
    "pad": lambda net: net.pad(((1, 2), (0, 1), (2, 0))),
    "pad with a value": lambda net: net.layer(ops.Pad(((1, 0), (0, 1), (0, 0)), np.array([99], np.int8))),
    "pad by channel": lambda net: net.pad(((1, 2), (1, 0), (1, 1)), per_channel=True),
    "transpose": lambda net: net.layer(ops.Transpose((2, 0, 1))),
    "slice": lambda net: net.layer(ops.Slice((1, 7, 4), (3, 3, 5), (2, -3, -1))),
}
LAYERS = tuple(_BUILDERS)


def build_layer_graph(name, seed=0):
    net = RandomNetwork(INPUT_SHAPE, seed)
    _BUILDERS[name](net)
    return net.finish()
