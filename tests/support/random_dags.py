"""Random int8 networks that stress the planner: long skip connections, shared tensors and several outputs."""

import numpy as np

from simmer.graph import operators as ops
from simmer.graph.operators import NO_CLAMP, RELU, RELU6
from support.graphs import RandomNetwork


def build_random_dag(seed, layer_count=14):
    net = RandomNetwork((17 + seed % 16, 5 + seed % 3, 3), seed, pixels=seed % 2 == 0)
    return _add_layers(net, layer_count)


def build_small_dag(seed):
    """Return a network that compiles quickly. Seeds cover every operator, a width of 1 and wide layers."""
    rng = np.random.default_rng(seed)
    height, width = int(rng.integers(5, 34)), int(rng.choice((1, 1, 2, 3, 4, 5, 6, 9)))
    channels = int(rng.choice((1, 3, 3, 4, 7, 16, 16, 32)))
    net = RandomNetwork((height, width, channels), seed, pixels=channels <= 3 and seed % 2 == 0)
    return _add_layers(net, int(rng.integers(2, 6)), has_every_operator=True)


def _add_layers(net, layer_count, has_every_operator=False):
    tensors = [net.last]

    def choose(*values):
        return values[net.rng.integers(len(values))]

    def choose_compatible(source, axes):
        """Return a tensor whose `axes` have the sizes of those of `source`, possibly `source` itself."""
        return choose(*(name for name in tensors if net[name].shape[axes] == net[source].shape[axes]))

    def add_slice(source):
        height, width, channels = net[source].shape
        step = choose(1, 2, -1)
        size = (max(1, (height - 1) // abs(step)), width, channels)
        net.layer(
            ops.Slice((height - 1 if step < 0 else min(1, height - 1), 0, 0), size, (step, 1, 1)), source
        )

    def add_reshape(source):
        height, width, channels = net[source].shape
        net.layer(
            choose(ops.Reshape((width, height, channels)), ops.Reshape((height, channels, width))), source
        )

    def add_bottleneck(source):
        net.conv(24, 1, source=source, clamp=RELU)
        net.depthwise(choose(3, 5))
        net.add(source, net.conv(net[source].shape[2], 1))

    def add_pooled_convolution(source):
        net.conv(choose(4, 9), source=source, padding=choose(2, 1) if min(net[source].shape[:2]) > 1 else 2)
        net.max_pool()

    def add_padding(source):
        net.pad(((choose(0, 1, 4), choose(0, 2)), (1, 0), (0, 0)), choose(True, False), source)
        choose(lambda: net.conv(6, (1, 2), padding="valid"), lambda: net.activation("tanh"))()

    def add_pointwise_pair(source):
        net.conv(choose(16, 32, 48, 128), 1, source=source, clamp=choose(NO_CLAMP, RELU6))
        channels = net[net.last].shape[2]
        net.conv(choose(8, 16, 32, 64, 128), 1, groups=choose(1, 1, 2) if channels % 32 == 0 else 1)

    def add_polynomial_gate(source):
        net.linear(choose(3, 8), net.mean(source=source))
        net.mul(source, net.polynomial(net[source].shape[2]))

    builders = (
        lambda x: net.conv(
            choose(2, 8, 16), choose(1, 3, 3, 5), choose(1, 1, 2), dilation=choose(1, 1, 2), source=x
        ),
        lambda x: net.conv(net[x].shape[2], source=x, clamp=RELU),
        lambda x: net.depthwise(source=x, stride=choose(1, 2)),
        lambda x: net.add(x, choose_compatible(x, slice(3))),
        lambda x: net.mul(net.mean(choose((0, 1), (1,), (2,)), True, x), x),
        lambda x: net.concat(x, choose_compatible(x, slice(2))),
        lambda x: net.concat(choose_compatible(x, slice(1, 3)), x, axis=0),
        lambda x: choose(net.max_pool, net.average_pool)(3, choose(1, 2), "same", source=x),
        lambda x: [net.activation("leaky_relu", 0.1, source=x), net.requantize()],
        lambda x: net.linear(5, x),
        lambda x: net.layer(ops.Transpose(choose((1, 0, 2), (0, 2, 1))), x),
        *(add_slice, add_reshape, add_bottleneck, add_bottleneck, add_pooled_convolution, add_padding),
    )
    if has_every_operator:
        builders += (
            *[add_pointwise_pair] * 5,
            add_polynomial_gate,
            lambda x: [net.conv(choose(4, 5, 8), source=x, clamp=RELU6), net.conv(choose(4, 7, 12))],
            lambda x: net.depthwise(choose(2, 3, (3, 1)), choose(1, 2), x, clamp=RELU),
            lambda x: choose(net.add, net.mul)(x, net.constant(net[x].shape[choose(0, 2) :]), RELU),
            lambda x: net.softmax(source=x),
        )
    for _ in range(layer_count):
        choose(*builders)(choose(tensors[-1], tensors[-1], tensors[-1], tensors[-1], choose(*tensors[-4:])))
        tensors.append(net.last)
    return net.finish(*dict.fromkeys([tensors[-1], choose(*tensors), choose(*tensors[-3:])]))
