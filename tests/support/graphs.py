"""Random int8 layers and networks, with scales chosen so that outputs spread out and seldom saturate.

net = RandomNetwork((7, 8, 3), seed=1)
net.conv(5, window=3, stride=2, padding="same", clamp=RELU)
graph = net.finish()
expected = reference.run(graph, generate_input(graph, 4))
"""

from dataclasses import replace

import numpy as np

from simmer.graph import GraphBuilder, Quantization
from simmer.graph import operators as ops
from simmer.graph.operators import NO_CLAMP, NO_PADDING, RELU, RELU6
from simmer.int8.qparams import (
    PIXEL_QPARAMS,
    PROBABILITY_QPARAMS,
    TANH_QPARAMS,
    choose_qparams,
    dequantize_array,
)
from simmer.quantize import reference


def generate_input(graph, count=1, seed=0):
    """Return a batch that covers the full range of the input's dtype."""
    return _generate_random_bytes(
        np.random.default_rng(seed), (count, *graph.input.shape), graph.input.qparams.dtype
    )


def _generate_random_bytes(rng, shape, dtype="int8"):
    return rng.integers(0, 256, shape, np.uint8).view(dtype)


def _to_pair(value):
    return (value, value) if isinstance(value, int) else tuple(value)


class RandomNetwork:
    """Each method adds a layer after `source` (by default the last one added) and returns its name.

    A window, stride or dilation is a number or a pair. Padding is "same" (TensorFlow's), "valid", a number
    (PyTorch's) or ((top, bottom), (left, right)). With `pixels`, the input is uint8.
    """

    def __init__(self, shape, seed=0, pixels=False, zero_point=None):
        self.rng = np.random.default_rng(seed)
        self.builder = GraphBuilder()
        if zero_point is None:
            zero_point = int(self.rng.integers(-60, 60))
        qparams = (
            PIXEL_QPARAMS
            if pixels
            else Quantization(float(np.float32(self.rng.uniform(0.02, 0.05))), zero_point)
        )
        self.last = self.builder.add("input", ops.Input(tuple(shape)), quantization=qparams)
        count = int(np.clip(4096 // np.prod(shape), 2, 16))
        self._samples = {self.last: _generate_random_bytes(self.rng, (count, *shape), qparams.dtype)}
        if pixels:
            self.requantize(Quantization(1.0, -128))

    def __getitem__(self, name):
        return self.builder[name]

    def finish(self, *outputs):
        return self.builder.finish(*(outputs or [self.last]))

    def layer(self, operator, *inputs, quantization=None):
        """Add any operator. Without `quantization`, it has the qparams of its first input."""
        if operator.arity != 0:
            inputs = [name or self.last for name in inputs or [None]]
        qparams = quantization or self[inputs[0]].qparams
        name = self.builder.add(operator.kind.lower(), operator, *inputs, quantization=qparams)
        values = reference.evaluate_node(
            self[name], [self[i] for i in inputs], [self._samples[i] for i in inputs]
        )
        self._samples[name] = np.broadcast_to(values, (len(self._samples["input"]), *self[name].shape))
        self.last = name
        return name

    def conv(self, filters, window=3, stride=1, padding="same", dilation=1, groups=1, source=None, **options):
        """`options` are `clamp`, `per_channel` (True) and `extreme`, which makes every weight 127 or -127."""
        shape = self[source or self.last].shape
        window, stride, dilation = _to_pair(window), _to_pair(stride), _to_pair(dilation)
        padding = _resolve_padding(padding, shape, window, stride, dilation)
        fields = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
        return self._add_weighted(ops.Conv, (filters, *window, shape[2] // groups), source, fields, **options)

    def depthwise(self, window=3, multiplier=1, source=None, **options):
        channels = self[source or self.last].shape[2]
        return self.conv(channels * multiplier, window, groups=channels, source=source, **options)

    def linear(self, outputs, source=None, **options):
        return self._add_weighted(
            ops.Linear, (outputs, self[source or self.last].shape[-1]), source, {}, **options
        )

    def polynomial(self, outputs, source=None, **options):
        (size,) = self[source or self.last].shape
        return self._add_weighted(ops.Polynomial, (outputs, size * (size + 3) // 2), source, {}, **options)

    def max_pool(self, window=2, stride=None, padding="valid", clamp=NO_CLAMP, source=None):
        return self._add_pool(ops.MaxPool, window, stride, padding, clamp, source)

    def average_pool(self, window=2, stride=None, padding="valid", clamp=NO_CLAMP, source=None):
        return self._add_pool(ops.AveragePool, window, stride, padding, clamp, source)

    def mean(self, axes=(0, 1), keep_dims=False, source=None):
        real = self._dequantize_samples(source).mean(tuple(axis + 1 for axis in axes))
        return self.layer(ops.Mean(tuple(axes), keep_dims), source, quantization=self._choose_qparams(real))

    def add(self, first, second, clamp=NO_CLAMP):
        return self._add_binary(ops.Add(clamp=clamp), np.add, first, second)

    def mul(self, first, second, clamp=NO_CLAMP):
        return self._add_binary(ops.Mul(clamp=clamp), np.multiply, first, second)

    def constant(self, shape):
        return self.layer(
            ops.Constant(_generate_random_bytes(self.rng, shape)),
            quantization=self._choose_qparams(np.array([-1, 2])),
        )

    def activation(self, function, alpha=0.0, clamp=NO_CLAMP, source=None):
        real = self._dequantize_samples(source)
        fixed = {"sigmoid": PROBABILITY_QPARAMS, "hard_sigmoid": PROBABILITY_QPARAMS, "tanh": TANH_QPARAMS}
        qparams = fixed.get(function) or self._choose_qparams(np.maximum(real, 0.3 * real), clamp)
        return self.layer(ops.Activation(function, alpha, clamp=clamp), source, quantization=qparams)

    def softmax(self, beta=1.0, source=None):
        return self.layer(ops.Softmax(beta), source, quantization=PROBABILITY_QPARAMS)

    def requantize(self, quantization=None, source=None):
        return self.layer(
            ops.Requantize(),
            source,
            quantization=quantization or self._choose_qparams(self._dequantize_samples(source)),
        )

    def concat(self, *inputs, axis=-1):
        """Concatenate `inputs`, after requantizing them to the qparams of the first."""
        first = self[inputs[0]]
        inputs = [
            i if self[i].qparams == first.qparams else self.requantize(first.qparams, i) for i in inputs
        ]
        return self.layer(ops.Concat(axis % len(first.shape)), *inputs)

    def pad(self, amounts, per_channel=False, source=None):
        channels = self[source or self.last].shape[-1] + sum(amounts[-1])
        return self.layer(
            ops.Pad(tuple(amounts), _generate_random_bytes(self.rng, channels) if per_channel else None),
            source,
        )

    def flatten(self, source=None):
        return self.layer(ops.Reshape((self[source or self.last].size,)), source)

    def _dequantize_samples(self, source):
        return dequantize_array(self._samples[source or self.last], self[source or self.last].qparams)

    def _choose_qparams(self, real, clamp=NO_CLAMP):
        """Choose qparams whose range sometimes exceeds `clamp`, so that clamping differs from saturation."""
        low, high = np.clip([real.min(), real.max()], *clamp) * self.rng.uniform(1.0, 1.2, 2)
        return choose_qparams(float(min(low, -0.2 * high * self.rng.integers(2))), float(high))

    def _add_pool(self, kind, window, stride, padding, clamp, source):
        window, stride = _to_pair(window), _to_pair(stride or window)
        padding = _resolve_padding(padding, self[source or self.last].shape, window, stride)
        return self.layer(kind(window, stride, padding, clamp=clamp), source)

    def _add_binary(self, operator, function, *inputs):
        real = np.array(
            [function(*pair) for pair in zip(*map(self._dequantize_samples, inputs), strict=True)]
        )
        return self.layer(operator, *inputs, quantization=self._choose_qparams(real, operator.clamp))

    def _add_weighted(self, kind, shape, source, fields, clamp=NO_CLAMP, per_channel=True, extreme=False):
        source = self[source or self.last]
        weight = np.clip(self.rng.normal(0, 50, shape).round(), -127, 127)
        weight = np.where(weight < 0, -127, 127) if extreme else weight
        operator = kind(weight.astype(np.int8), np.zeros(shape[0], np.int32), clamp=clamp, **fields)
        centered = self._samples[source.name].astype(np.int32) - source.qparams.zero_point
        sums = reference.compute_accumulators(operator, centered).reshape(-1, shape[0])
        std = max(float(np.sqrt(sums.var(axis=0).mean())), 50)
        bias = (self.rng.normal(0.3, 0.4, shape[0]) * std - sums.mean(axis=0)).astype(np.int32)
        gain = self.rng.uniform(1, 2.5, shape[0] if per_channel else 1) / std * np.ones(shape[0])
        unit = source.qparams.scale ** (2 if kind is ops.Polynomial else 1)
        operator = replace(operator, bias=bias, weight_scale=(gain / unit).astype(np.float32))
        real = np.append((sums + bias) * gain, [-4, 4])
        return self.layer(operator, source.name, quantization=self._choose_qparams(real, clamp))


def _resolve_padding(padding, shape, window, stride, dilation=(1, 1)):
    if padding == "valid":
        return NO_PADDING
    if padding == "same":
        return ops.compute_same_padding(shape, window, stride, dilation)
    return ((padding, padding),) * 2 if isinstance(padding, int) else padding


def build_conv_graph(shape, filters, seed=0, pixels=False, **options):
    """Return a graph of one convolution. `options` are those of `RandomNetwork.conv`."""
    net = RandomNetwork(shape, seed, pixels)
    return net.finish(net.conv(filters, **options))


def build_linear_graph(inputs, outputs, seed=0, **options):
    net = RandomNetwork((inputs,), seed)
    return net.finish(net.linear(outputs, **options))


def build_random_network(seed, shape=(12, 13, 3), blocks=5, pixels=True, classes=5):
    """Return a classifier of random blocks, with sizes that are not multiples of the kernels' tiles."""
    net = RandomNetwork(shape, seed, pixels)

    def choose(*values):
        return values[net.rng.integers(len(values))]

    def choose_width():
        return choose(3, 4, 5, 7, 8, 12, 16, 17)

    def add_convolution(start):
        net.conv(
            choose_width(),
            choose(1, 3, 3, 5, (1, 3)),
            choose(1, 1, 2),
            dilation=choose(1, 1, 1, 2),
            clamp=RELU,
        )

    def add_pooled_convolution(start):
        net.conv(choose_width(), padding=1, clamp=RELU)
        even = min(net[net.last].shape[:2]) >= 4
        choose(net.max_pool, net.max_pool, net.average_pool)(*((2, 2, "valid") if even else (3, 1, "same")))

    def add_separable(start):
        net.depthwise(choose(3, 3, 5), choose(1, 1, 2), stride=choose(1, 2), clamp=RELU6)
        net.conv(choose_width(), 1, clamp=RELU6)

    def add_residual(start):
        net.conv(choose_width(), choose(1, 3), clamp=RELU)
        net.add(start, net.conv(net[start].shape[2], choose(1, 3)), choose(RELU, NO_CLAMP))

    def add_gate(start):
        features = net.activation("hard_swish")
        net.mean(keep_dims=True)
        net.conv(net[start].shape[2], 1)
        net.mul(features, net.activation(choose("sigmoid", "hard_sigmoid"), 1 / 6))

    def add_fire(start):
        net.concat(
            net.conv(choose_width(), 1, clamp=RELU), net.conv(choose_width(), 3, source=start, clamp=RELU)
        )

    net.conv(choose_width(), padding=1, stride=choose(1, 2), clamp=RELU)
    for _ in range(blocks):
        choose(add_convolution, add_pooled_convolution, add_separable, add_residual, add_gate, add_fire)(
            net.last
        )
    choose(net.mean, net.flatten)()
    return net.finish(net.linear(classes, per_channel=choose(True, False)))
