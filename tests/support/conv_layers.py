"""Convolutions and linear layers with random and irregular shapes."""

from dataclasses import replace

import numpy as np

from simmer.codegen.kernels.base import Layer
from simmer.codegen.rounding import ceil_div, round_up
from simmer.graph.operators import NO_CLAMP, RELU, RELU6
from support.graphs import RandomNetwork

CONV_KINDS = ("first", "pointwise", "square", "strided", "depthwise", "linear", "other")


def build_conv_layer(
    shape, output_channels, seed=0, has_uint8_input=False, has_pad_values=False, is_pooled=False, **options
):
    """Return a convolution of an input of `shape`. `options` are those of `RandomNetwork.conv`."""
    network = RandomNetwork(shape, seed, has_uint8_input)
    node = network[network.conv(output_channels, **options)]
    values = network.rng.integers(-128, 128, shape[2]).astype(np.int8) if has_pad_values else None
    return Layer(node, (network["input"],), values, network[network.max_pool()] if is_pooled else None)


def build_linear_layer(shape, output_count, seed=0, **options):
    network = RandomNetwork(shape, seed)
    return Layer(network[network.linear(output_count, **options)], (network["input"],))


def build_random_conv_layer(kind, seed, max_size=9, max_channels=20):
    """Return a layer with at most `max_size` rows and columns, and about `max_channels` channels."""
    rng = np.random.default_rng([CONV_KINDS.index(kind), seed])

    def choose(*values):
        return values[rng.integers(len(values))]

    def draw_channels(minimum=1):
        count = int(rng.integers(minimum, max_channels + 1))
        return choose(count, round_up(count, 4), round_up(count, 8))

    def draw_size(minimum=1):
        return tuple(rng.integers(minimum, max_size + 1, 2).tolist())

    options = {"seed": seed, "clamp": choose(NO_CLAMP, RELU, RELU, RELU6), "extreme": seed % 5 == 4}
    if kind == "linear":
        leading_shape = choose((), (), (), (3,), draw_size(), (2, *draw_size()))
        return build_linear_layer(
            (*leading_shape, draw_channels() * (1 if leading_shape else choose(1, 3, 10))),
            draw_channels(),
            **options,
        )
    if kind == "first":
        stride, window = choose(1, 2), choose(3, 3, 3, 5, (5, 2))
        padding = choose("same", 1)
        options |= {
            "has_uint8_input": choose(True, False),
            "has_pad_values": choose(True, False),
            "is_pooled": stride == 1 and seed % 2 == 1,
        }
        return build_conv_layer(
            (*draw_size(5), choose(1, 3, 3)),
            draw_channels(),
            window=window,
            stride=stride,
            padding=padding,
            **options,
        )
    if kind == "pointwise":
        return build_conv_layer(
            (*draw_size(), draw_channels()), draw_channels(), window=1, stride=choose(1, 1, 1, 2), **options
        )
    if kind == "square":
        options |= {
            "padding": choose("same", "same", "same", "valid", ((0, 2), (2, 1))),
            "has_pad_values": seed % 4 == 3,
        }
        return build_conv_layer(
            (*draw_size(4), draw_channels(4)), draw_channels(4), is_pooled=seed % 3 == 1, **options
        )
    if kind == "strided":
        return build_conv_layer(
            (*draw_size(2), draw_channels()), draw_channels(), stride=2, padding=choose("same", 1), **options
        )
    if kind == "depthwise":
        groups, window = draw_channels(3), choose(3, 3, 3, 3, 5, 7, 2, 4, (1, 3), (3, 1))
        options |= {"stride": choose(1, 1, 1, 2, 2, (2, 1), (1, 2), 3), "padding": choose("same", "same", 3)}
        dilation = choose(1, 1, 1, 1, 2) if window in (2, 3) else 1
        output_channels = groups * choose(1, 1, 1, 1, 2, 3)
        return build_conv_layer(
            (*draw_size(), groups),
            output_channels,
            window=window,
            dilation=dilation,
            groups=groups,
            **options,
        )
    groups = choose(1, 1, 2, 3)
    options |= {"window": choose(1, 2, 3, 5, (1, 4), (3, 1)), "stride": choose(1, 1, 2, 3, (1, 2))}
    options |= {
        "dilation": choose(1, 1, 2, (1, 3)),
        "has_uint8_input": seed % 6 == 0,
        "has_pad_values": seed % 4 == 1,
    }
    group_inputs, group_outputs = (ceil_div(draw_channels(), groups) for _ in range(2))
    is_pooled = options["stride"] == 1 and seed % 2 == 0
    return build_conv_layer(
        (*draw_size(2), groups * group_inputs),
        groups * group_outputs,
        groups=groups,
        is_pooled=is_pooled,
        **options,
    )


def replace_operator(layer, **fields):
    return replace(layer, node=replace(layer.node, operator=replace(layer.node.operator, **fields)))


def replace_min_weights(layer):
    """Return `layer` with weights of -128, which some tools write although TensorFlow Lite does not."""
    weight = layer.node.operator.weight
    return replace_operator(
        layer, weight=np.where(weight <= max(weight.min(), -100), -128, weight).astype(np.int8)
    )
