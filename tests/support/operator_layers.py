"""Random layers of every kernel family but the convolutions, with aligned and unaligned channel counts."""

import numpy as np

from simmer.codegen.kernels.registry import list_kernels
from simmer.codegen.passes.fusion import fuse_layers
from simmer.graph import Quantization
from simmer.graph import operators as ops
from simmer.graph.operators import NO_CLAMP, RELU, RELU6
from support.graphs import RandomNetwork

CHANNEL_COUNTS = (1, 3, 4, 5, 7, 8, 12, 16, 17, 24, 32, 40, 64, 65)


def _choose(network, *values):
    return values[network.rng.integers(len(values))]


def _add_operand(network):
    height, width, channels = network["input"].shape
    requantized = network.requantize(Quantization(float(np.float32(network.rng.uniform(0.01, 0.1))), 9))
    shape = _choose(network, None, None, None, (channels,), (1, 1, channels), (height, width, 1), (1,))
    return network.constant(shape) if shape else requantized


def _add_pool(network, add_pool):
    window = _choose(network, 2, 2, 3, 3, (1, 3), network["input"].shape[:2])
    add_pool(
        window,
        _choose(network, 1, 2, None),
        _choose(network, "valid", "same"),
        _choose(network, NO_CLAMP, NO_CLAMP, RELU),
    )


def _add_polynomial(network):
    network.layer(
        ops.Slice((0,), (min(network["input"].size, int(network.rng.integers(1, 51))),), (1,)),
        network.flatten(),
    )
    network.polynomial(int(network.rng.integers(1, 12)), clamp=_choose(network, NO_CLAMP, RELU6))


def _add_copy(network):
    shape = network["input"].shape
    amounts = [tuple(network.rng.integers(0, 3, 2).tolist()) for _ in shape]
    _choose(
        network,
        lambda: network.concat("input", "input", axis=_choose(network, 0, 1, 2, 2, 2)),
        lambda: network.concat("input", network.conv(_choose(network, *CHANNEL_COUNTS), 1)),
        lambda: network.pad(
            [*amounts[:2], _choose(network, (0, 0), amounts[2])], _choose(network, False, False, True)
        ),
        lambda: network.layer(ops.Transpose(_choose(network, (2, 1, 0), (1, 0, 2), (1, 2, 0)))),
        lambda: network.layer(ops.Slice((1, 0, 0), (shape[0] // 2, shape[1] // 2, shape[2]), (2, 2, 1))),
    )()


_BUILDERS = {
    "add": lambda network: network.add(
        "input", _add_operand(network), _choose(network, NO_CLAMP, NO_CLAMP, RELU)
    ),
    "mul": lambda network: network.mul("input", _add_operand(network), _choose(network, NO_CLAMP, RELU)),
    "lookup table": lambda network: network.activation("hard_swish"),
    "softmax": lambda network: network.softmax(),
    "max pool": lambda network: _add_pool(network, network.max_pool),
    "average pool": lambda network: _add_pool(network, network.average_pool),
    "mean": lambda network: network.mean(
        _choose(network, (0, 1), (0, 1), (0, 1), (0,), (1,), (2,), (0, 2), (1, 2))
    ),
    "polynomial": _add_polynomial,
    "copy": _add_copy,
}
FAMILIES = tuple(_BUILDERS)
"""The names of the families in reports."""


def build_random_kernel(family, core, seed):
    """Return the kernel of one random layer of `family`."""
    rng = np.random.default_rng(seed)
    height, width = rng.integers(3, 15, 2).tolist()
    network = RandomNetwork((height, width, CHANNEL_COUNTS[seed % len(CHANNEL_COUNTS)]), seed)
    _BUILDERS[family](network)
    (kernel,) = list_kernels(fuse_layers(network.finish()).layers[-1], core)
    return kernel
