"""Small float graphs with random weights, and functions that run them in float and in int8."""

import numpy as np
import torch

from simmer.graph import GraphBuilder
from simmer.graph import operators as ops
from simmer.int8.qparams import dequantize_array
from simmer.nn.graph_module import GraphModule
from simmer.quantize import reference

RELU = ops.Activation("clamp", clamp=ops.RELU)


class FloatNetwork:
    """Layer methods read `sources`, by default the last node, and return the new name."""

    def __init__(self, shape=(8, 8, 3), mean=(0.49, 0.45, 0.41), std=0.25, seed=0):
        self.rng, self.builder = np.random.default_rng(seed), GraphBuilder()
        self.last = self.builder.add("pixels", ops.Input(shape))
        if mean is not None:
            self.add_layer(ops.Affine(np.full(shape[-1], 1 / 255 / std, np.float32), -np.float32(mean) / std))

    def add_layer(self, operator, *sources, name=None):
        sources = () if operator.arity == 0 else sources or (self.last,)
        self.last = self.builder.add(name or operator.kind.lower(), operator, *sources)
        return self.last

    def sample_normal(self, *shape, scale=1.0):
        return self.rng.normal(0, scale, shape).astype(np.float32)

    def sample_filters(self, *shape):
        return self.sample_normal(*shape, scale=np.prod(shape[1:]) ** -0.5), self.sample_normal(
            shape[0], scale=0.2
        )

    def add_conv(self, filters, window=3, *sources, groups=1, **fields):
        channels = self.builder[sources[0] if sources else self.last].shape[-1]
        arrays = self.sample_filters(filters, window, window, channels // groups)
        return self.add_layer(
            ops.Conv(*arrays, padding=((window // 2,) * 2,) * 2, groups=groups, **fields), *sources
        )

    def add_linear(self, outputs):
        return self.add_layer(ops.Linear(*self.sample_filters(outputs, self.builder[self.last].shape[-1])))

    def add_batch_norm(self):
        weight, bias, mean, log_variance = self.sample_normal(4, self.builder[self.last].shape[-1], scale=0.3)
        return self.add_layer(ops.BatchNorm(1 + weight, bias, mean, np.exp(log_variance)))

    def flatten(self):
        return self.add_layer(ops.Reshape((self.builder[self.last].size,)))

    def finish(self, *outputs):
        return self.builder.finish(*(outputs or [self.last]))


def _add_plain_layers(net):
    net.add_conv(8)
    net.add_batch_norm()
    net.add_layer(RELU)
    net.add_layer(ops.MaxPool((2, 2), (2, 2)))
    net.add_conv(8)
    net.add_layer(ops.MaxPool((3, 3), (2, 2), ((1, 1), (1, 1))))
    net.add_layer(RELU)
    net.flatten()
    net.add_linear(12)
    net.add_batch_norm()
    net.add_linear(10)
    net.add_layer(ops.Activation("softplus"))
    net.add_linear(5)


def _add_preactivated_layers(net):
    start = net.add_conv(8, stride=(2, 2))
    net.add_batch_norm()
    net.add_layer(RELU)
    net.add_conv(8)
    net.add_layer(ops.Add(), start, net.last)
    net.add_batch_norm()
    net.add_conv(6)
    net.add_layer(ops.AveragePool((3, 3), (2, 2), ((1, 1), (1, 1))))
    net.flatten()
    net.add_batch_norm()
    net.add_layer(RELU)
    net.add_linear(5)
    net.add_layer(ops.Softmax())


def _add_mobile_layers(net):
    net.add_conv(8)
    net.add_batch_norm()
    net.add_layer(ops.Activation("clamp", clamp=ops.RELU6))
    net.add_conv(8, groups=8)
    net.add_batch_norm()
    features = net.add_layer(ops.Activation("hard_swish"))
    net.add_layer(ops.Mean((0, 1), keep_dims=True))
    net.add_conv(8, 1)
    net.add_layer(ops.Activation("hard_sigmoid", 1 / 6))
    net.add_layer(ops.Mul(), features, net.last)
    net.add_conv(8, 1)
    net.add_layer(ops.Activation("silu"))
    net.add_layer(ops.Mean((0, 1)))
    net.add_linear(5)


def _add_joined_layers(net):
    net.add_conv(4)
    gate = net.add_layer(ops.Activation("sigmoid"))
    constant = net.add_layer(ops.Constant(net.sample_normal(8, 8, 2)))
    net.add_layer(ops.Concat(2), gate, net.add_conv(5, 3, gate), constant)
    net.add_layer(RELU)
    net.add_layer(ops.Pad(((1, 0), (0, 1), (0, 0)), np.float32([1.5])))
    net.add_conv(4)
    net.add_layer(ops.Activation("clamp", clamp=(-0.5, 0.8)))
    net.add_layer(ops.Transpose((2, 0, 1)))
    net.flatten()
    net.add_linear(5)


def _add_dense_layers(net):
    net.flatten()
    net.add_linear(16)
    net.add_layer(ops.Activation("tanh"))
    net.add_linear(5)


def _add_quadratic_layers(net):
    net.add_conv(4, stride=(2, 2))
    net.add_layer(RELU)
    net.flatten()
    net.add_linear(12)
    net.add_layer(ops.Polynomial(*net.sample_filters(5, 90)))


_NETWORKS = {
    "plain": _add_plain_layers,
    "preactivated": _add_preactivated_layers,
    "mobile": _add_mobile_layers,
    "joined": _add_joined_layers,
    "dense": _add_dense_layers,
    "quadratic": _add_quadratic_layers,
}
NETWORKS = tuple(_NETWORKS)


def build_float_network(name):
    net = FloatNetwork()
    _NETWORKS[name](net)
    return net.finish()


def generate_images(graph, count=64, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (count, *graph.input.shape), np.uint8)


@torch.no_grad()
def run_float_graph(graph, batch, name=None):
    name = name or graph.outputs[0]
    return GraphModule(graph).eval().compute_tensors(torch.from_numpy(batch), [name])[name].numpy()


def run_int8_graph(graph, batch, name=None):
    name = name or graph.outputs[0]
    return dequantize_array(reference.run(graph, batch)[name], graph[name].qparams)


def compute_relative_error(actual, expected):
    return np.sqrt(np.mean((actual - expected) ** 2) / np.mean(expected**2))
