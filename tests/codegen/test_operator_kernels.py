"""The kernels of all operators but convolutions match the integer reference."""

import numpy as np
import pytest

from simmer.codegen.kernels.base import Layer
from simmer.codegen.kernels.registry import list_kernels
from simmer.cores import CORES
from simmer.graph import Node, Quantization
from simmer.graph import operators as ops
from simmer.int8.qparams import PROBABILITY_QPARAMS
from support.graphs import RandomNetwork
from support.kernel_tester import Case, check_cases
from support.operator_layers import CHANNEL_COUNTS, FAMILIES, build_random_kernel

ALL_INPUT_PAIRS = tuple(np.mgrid[-128:128, -128:128].astype(np.int8).reshape(2, 4, 16, 1024))
# Scales of the inputs and the output: typical, with exact ties, and too far apart for the fast path.
SCALES = (
    (0.031, 0.017, 0.043),
    (0.25, 0.125, 0.5),
    (0.1, 0.1, 0.1),
    (1.0, 0.003, 0.02),
    (0.004, 0.004, 0.00001),
)


def build_random_cases(core, seeds):
    return [
        Case(
            build_random_kernel(family, core, seed),
            stripes_per_call=(None, 1)[seed % 2],
            uses_rings=seed % 2 == 1,
        )
        for family in FAMILIES
        for seed in seeds
    ]


def build_exhaustive_case(operator, scales, core):
    shape = ALL_INPUT_PAIRS[0].shape
    a, b, output = (
        Quantization(scale, zero_point) for scale, zero_point in zip(scales, (-128, 5, -7), strict=True)
    )
    inputs = tuple(Node(name, ops.Input(shape), (), shape, qparams) for name, qparams in (("a", a), ("b", b)))
    (kernel,) = list_kernels(Layer(Node("c", operator, ("a", "b"), shape, output), inputs), core)
    return Case(kernel, inputs=ALL_INPUT_PAIRS)


def generate_extreme_cases(core):
    """Yield sums above 16 bits, a softmax total above 32 bits, and windows that hold only padding."""
    builders = (
        ((2, 300, 8), lambda network: network.mean()),
        ((2, 300, 8), lambda network: network.average_pool((2, 300))),
        ((9000,), lambda network: network.layer(ops.Softmax(), quantization=PROBABILITY_QPARAMS)),
        ((3, 3, 9), lambda network: network.max_pool(2, 2, 3)),
        ((3, 3, 9), lambda network: network.average_pool(2, 2, 3)),
    )
    for shape, build in builders:
        network = RandomNetwork(shape)
        (kernel,) = list_kernels(Layer(network[build(network)], (network["input"],)), core)
        yield from (Case(kernel, inputs=(np.full(shape, value, np.int8),)) for value in (-128, 127))


@pytest.mark.parametrize(
    "name", ["host", "cortex-m0plus", "cortex-m3", "cortex-m4", "cortex-m55", "cortex-a7", "cortex-a53"]
)
def test_operators_match_reference(name, tmp_path):
    core = CORES[name]
    pairs = [
        build_exhaustive_case(operator, scales, core)
        for operator in (ops.Add(), ops.Mul())
        for scales in SCALES
    ]
    check_cases(
        [*build_random_cases(core, range(len(CHANNEL_COUNTS))), *pairs, *generate_extreme_cases(core)],
        core,
        tmp_path,
    )


@pytest.mark.parametrize(
    ("name", "flags", "compiler"),
    [
        ("cortex-m4", ("-O0", "-fno-omit-frame-pointer", "-funsigned-char"), None),
        ("cortex-m55", ("-O0", "-fno-omit-frame-pointer", "-funsigned-char"), None),
        ("cortex-m4", ("-O0", "-fno-omit-frame-pointer"), "clang-19"),
        ("cortex-m55", ("-Os", "-fno-omit-frame-pointer"), "clang-19"),
    ],
)
def test_assembly_matches_reference_under_compiler_flags(name, flags, compiler, tmp_path):
    check_cases(build_random_cases(CORES[name], (7, 8)), CORES[name], tmp_path, flags, compiler)
