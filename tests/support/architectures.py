"""Small float networks of the families that channel pruning and the width search must support."""

import numpy as np
import torch

from simmer.graph import Graph
from simmer.graph import operators as ops
from support import float_graphs

CPU = torch.device("cpu")

run = float_graphs.run_float_graph


class BlockNetwork(float_graphs.FloatNetwork):
    """Builds a float network whose layers are named by the caller."""

    def __init__(self, size: int = 16) -> None:
        super().__init__((size, size, 3), mean=None)
        self.input = self.add_layer(ops.Affine(np.full(3, 1 / 64, np.float32), np.full(3, -2, np.float32)))

    def block(self, name, source, filters=None, window=3, stride=1, groups=1, norm=False, relu=True) -> str:
        """Add a convolution with its batch norm and activation. Without `filters` it is depthwise."""
        channels = self.builder[source].shape[-1]
        filters, groups = (filters, groups) if filters else (channels, channels)
        depth = channels // groups
        weight = self.sample_normal(filters, window, window, depth, scale=(2 / window**2 / depth) ** 0.5)
        bias, padding = self.sample_normal(filters, scale=0.1), ((window // 2,) * 2,) * 2
        conv = ops.Conv(weight, bias, stride=(stride, stride), padding=padding, groups=groups)
        self.add_layer(conv, source, name=name)
        if norm:
            gain, bias, mean, variance = self.sample_normal(4, filters, scale=0.1)
            self.add_layer(ops.BatchNorm(1 + gain, bias, mean, 1 + variance), name=f"{name}_norm")
        return self.add_layer(float_graphs.RELU, name=f"{name}_relu") if relu else self.last

    def classify(self, source: str, classes: int = 3, flatten: bool = False) -> Graph:
        pooling = ops.Reshape((self.builder[source].size,)) if flatten else ops.Mean((0, 1))
        size = self.builder[self.add_layer(pooling, source, name="features")].size
        linear = ops.Linear(
            self.sample_normal(classes, size, scale=size**-0.5), self.sample_normal(classes, scale=0.1)
        )
        return self.finish(self.add_layer(linear, name="logits"))


def build_vgg(size: int = 16) -> Graph:
    """Return a VGG-like network, without batch norm and with a flattened final feature map."""
    net = BlockNetwork(size)
    last = net.input
    for stage, width in zip("abc", (16, 24, 32), strict=True):
        net.block(f"{stage}2", net.block(f"{stage}1", last, width), width)
        last = net.add_layer(ops.MaxPool((2, 2), (2, 2)), name=f"{stage}_pool")
    return net.classify(last, flatten=True)


def build_resnet(size: int = 16) -> Graph:
    """Return a ResNet-20-like network, whose second stage's shortcut subsamples and zero-pads channels."""
    net = BlockNetwork(size)
    last = net.block("stem", net.input, 8, norm=True)
    for block, width, stride in (("a", 8, 1), ("b", 16, 2), ("c", 16, 1)):
        inner = net.block(f"{block}1", last, width, stride=stride, norm=True)
        outer = net.block(f"{block}2", inner, width, norm=True, relu=False)
        if stride == 2:
            net.add_layer(ops.Slice((0, 0, 0), (size // 2, size // 2, 8), (2, 2, 1)), last, name="subsample")
            last = net.add_layer(ops.Pad(((0, 0), (0, 0), (4, 4))), name="widen")
        net.add_layer(ops.Add(), outer, last, name=f"{block}_sum")
        last = net.add_layer(float_graphs.RELU, name=f"{block}_relu")
    return net.classify(last)


def build_mobilenet(size: int = 16) -> Graph:
    """Return a MobileNetV3-like network: expansion, depthwise, squeeze-and-excitation and projection."""
    net = BlockNetwork(size)
    last = net.block("stem", net.input, 12, stride=2, norm=True)
    for block, stride in (("a", 2), ("b", 1)):
        expanded = net.block(f"{block}_expand", last, 32, 1, norm=True)
        expanded = net.block(f"{block}_depthwise", expanded, stride=stride, norm=True)
        mean = net.add_layer(ops.Mean((0, 1), keep_dims=True), name=f"{block}_mean")
        net.block(f"{block}_excite", net.block(f"{block}_squeeze", mean, 8, 1), 32, 1, relu=False)
        gate = net.add_layer(ops.Activation("sigmoid"), name=f"{block}_gate")
        gated = net.add_layer(ops.Mul(), expanded, gate, name=f"{block}_gated")
        projected = net.block(f"{block}_project", gated, 16, 1, norm=True, relu=False)
        last = net.add_layer(ops.Add(), projected, last, name=f"{block}_sum") if stride == 1 else projected
    return net.classify(net.block("top", last, 48, 1, norm=True))


def build_squeezenet(size: int = 16) -> Graph:
    """Return a SqueezeNet-like network that also has a grouped convolution."""
    net = BlockNetwork(size)
    last = net.block("grouped", net.block("stem", net.input, 8, stride=2), 8, groups=2)
    for block in "ab":
        squeeze = net.block(f"{block}_squeeze", last, 8, 1)
        branches = net.block(f"{block}_left", squeeze, 12, 1), net.block(f"{block}_right", squeeze, 16)
        last = net.add_layer(ops.Concat(2), *branches, name=f"{block}_joined")
    return net.classify(last)


FAMILIES = {
    "plain": build_vgg,
    "residual": build_resnet,
    "inverted": build_mobilenet,
    "branching": build_squeezenet,
}


def generate_smooth_images(count: int, size: int = 16, seed: int = 0) -> np.ndarray:
    coarse = torch.rand(count, 3, 4, 4, generator=torch.Generator().manual_seed(seed))
    fine = torch.nn.functional.interpolate(coarse, size, mode="bilinear")
    return (255 * fine).byte().permute(0, 2, 3, 1).contiguous().numpy()
