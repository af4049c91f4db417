"""The Helium, NEON and host kernels match the integer reference."""

from dataclasses import replace
from functools import cache, partial
from itertools import cycle, product

import numpy as np
import pytest

from simmer.codegen.kernels.conv.spec import ConvSpec
from simmer.codegen.kernels.conv.vector import (
    MAX_UNROLLED_K_BLOCKS,
    UnrolledVectorGemmKernel,
    list_vector_kernels,
)
from simmer.codegen.kernels.registry import list_kernels
from simmer.cores import CORES
from simmer.graph import Quantization
from simmer.graph.operators import NO_CLAMP, RELU, RELU6
from simmer.targets import elf_file
from simmer.targets.host import NATIVE_FLAGS
from support.conv_layers import build_conv_layer, build_linear_layer, replace_min_weights, replace_operator
from support.kernel_tester import HOST, Case, check_cases

M55 = CORES["cortex-m55"]
CHANNEL_COUNTS = (1, 3, 4, 5, 7, 8, 15, 16, 17, 32, 33)


def build_depthwise_layer(shape, multiplier=1, **options):
    return build_conv_layer(shape, shape[2] * multiplier, groups=shape[2], **options)


def replace_scale(layer, requant_scale):
    """Return `layer` with small accumulators and a requantization scale of exactly `requant_scale`."""
    node, source = layer.node, replace(layer.inputs[0], quantization=Quantization(1.0, 3))
    operator = replace(
        node.operator,
        weight=np.sign(node.operator.weight),
        bias=np.arange(node.shape[-1], dtype=np.int32),
        weight_scale=np.full(node.shape[-1], requant_scale, np.float32),
    )
    return replace(
        layer, node=replace(node, operator=operator, quantization=Quantization(1.0, -5)), inputs=(source,)
    )


def add_dead_filters(layer):
    """Return `layer` with the huge biases and tiny scales of filters with near-zero weights."""
    bias, scale = layer.node.operator.bias.copy(), layer.node.operator.weight_scale.copy()
    bias[:4] = 1 << 30, -(1 << 30), (1 << 30) + 128, 77
    scale[:4] *= 1e-5, 1e-5, 1e-6, 1e-12
    return replace_operator(layer, bias=bias, weight_scale=scale)


def generate_size_sweep():
    clamps, widths = cycle((RELU, NO_CLAMP, RELU6)), cycle((1, 2, 3, 4, 5, 6, 9))
    for channels, filters in zip(CHANNEL_COUNTS * 2, (*CHANNEL_COUNTS[::-1], *range(1, 12)), strict=True):
        for window in (1, 3):
            yield build_conv_layer((3, next(widths), channels), filters, window=window, clamp=next(clamps))
        yield build_linear_layer((channels * 2,), filters, clamp=next(clamps))
    for channels, stride in product((2, *CHANNEL_COUNTS[1:]), (1, 2)):
        yield build_depthwise_layer((5, 7 + channels % 2, channels), stride=stride, clamp=next(clamps))
    yield build_conv_layer((2, 2, 257), 257, window=1)
    yield build_depthwise_layer((2, 3, 257))
    yield build_linear_layer((3, 32), 8)
    yield build_linear_layer((2, 3, 5, 16), 4)


def generate_irregular_windows():
    option_sets = [
        {"stride": 2},
        {"stride": (1, 3), "window": (2, 2)},
        {"stride": (4, 1), "window": (3, 1), "padding": "valid"},
        {"stride": 2, "window": 1},
        {"stride": 2, "window": 1, "padding": 1},
        {"stride": 2, "window": (5, 4)},
        {"window": 7},
        {"dilation": 2},
        {"dilation": (1, 3), "stride": 2},
        {"dilation": (3, 1), "padding": ((9, 0), (0, 5))},
        {"has_uint8_input": True, "has_pad_values": True, "padding": 1},
        {"has_uint8_input": True, "window": 1},
    ]
    for options, channels in product(option_sets, (4, 16, 19)):
        yield build_conv_layer((7, 8, channels), 8, **options)
        yield build_depthwise_layer((7, 8, channels), **options)
    for channels, filters, window in ((3, 5, 3), (16, 16, 1), (16, 36, 3), (32, 4, 1)):
        yield build_conv_layer((7, 9, channels), filters, window=window, is_pooled=True, clamp=RELU)
        yield build_conv_layer((9, 8, channels), filters, window=window, is_pooled=True, stride=2)
    for channels, filters, groups, window in ((6, 6, 2, 3), (32, 8, 2, 1), (48, 15, 3, 1), (40, 8, 2, 3)):
        yield build_conv_layer((4, 5, channels), filters, groups=groups, window=window)
    for multiplier in (2, 3, 4):
        yield build_depthwise_layer((4, 5, 5), multiplier)


def generate_numeric_edge_cases():
    for build_layer in (partial(build_conv_layer, (4, 5, 16), 8), partial(build_depthwise_layer, (4, 5, 16))):
        yield build_layer(extreme=True)
        yield add_dead_filters(build_layer())
        yield add_dead_filters(build_layer(clamp=RELU))
        # Many of these accumulators are exact ties, of both signs, at the first rounding or the second.
        for requant_scale in (1 / 4, 1 / 8, 3 / 16):
            yield replace_scale(build_layer(), requant_scale)
        yield replace_scale(build_layer(clamp=RELU), 3 / 4)


@cache
def list_layers(generate_layers):
    return list(generate_layers())


def build_cases(generate_layers, core):
    cases = []
    schedules = cycle(
        (
            {},
            {"stripes_per_call": 1, "uses_rings": True},
            {"stripes_per_call": 2, "uses_rings": True},
            {"stripes_per_call": 3},
            {},
        )
    )
    for layer in list_layers(generate_layers):
        cases += [Case(kernel, **next(schedules)) for kernel in list_vector_kernels(ConvSpec(layer), core)]
        if generate_layers is generate_numeric_edge_cases:
            assert cases[-1].kernel.layer is layer
            cases.append(Case(cases[-1].kernel, inputs=(np.full(layer.inputs[0].shape, -128, np.int8),)))
    assert len(cases) >= 0.9 * len(list_layers(generate_layers))
    return cases


def build_all_cases(core):
    return [
        case
        for generate_layers in (generate_size_sweep, generate_irregular_windows, generate_numeric_edge_cases)
        for case in build_cases(generate_layers, core)
    ]


@pytest.mark.parametrize("name", ["cortex-m55", "cortex-a7", "cortex-a53"])
def test_vector_kernels_match_reference(name, tmp_path):
    check_cases(build_all_cases(CORES[name]), CORES[name], tmp_path)


@pytest.mark.parametrize("flags", [[], [NATIVE_FLAGS]], ids=["plain", "native"])
def test_vector_kernels_match_reference_under_sanitizers(flags, tmp_path):
    check_cases(build_all_cases(M55), HOST, tmp_path, flags)


@pytest.mark.parametrize(
    ("name", "compiler", "flags"),
    [
        ("cortex-m55", None, "-O0"),
        ("cortex-m55", None, "-Os -fno-omit-frame-pointer -flto -fshort-enums -funsigned-char"),
        ("cortex-m55", "clang-19", "-O0"),
        ("cortex-m55", "clang-19", "-O2 -fno-omit-frame-pointer"),
        ("cortex-a7", "clang-19", "-O2"),
        ("cortex-a53", "clang-19", "-Os"),
    ],
)
def test_vector_kernels_match_reference_under_compiler_flags(name, compiler, flags, tmp_path):
    check_cases(build_all_cases(CORES[name])[::5], CORES[name], tmp_path, flags.split(), compiler)


def test_joined_rows_stop_at_ring_buffer_end(tmp_path):
    kernels = list_vector_kernels(ConvSpec(build_conv_layer((11, 3, 16), 8, window=1)), M55)
    assert [kernel.joins_rows for kernel in kernels] == [False, True]
    check_cases(
        [
            Case(kernel, stripes_per_call, uses_rings=True)
            for kernel in kernels
            for stripes_per_call in (1, 2, 3)
        ],
        M55,
        tmp_path,
    )


def test_unsupported_layers_fall_back_to_scalar_kernels(tmp_path):
    asymmetric = replace_min_weights(build_conv_layer((3, 4, 16), 4))
    scaled_up = [
        replace_scale(build_depthwise_layer((3, 4, 16)), requant_scale) for requant_scale in (3 / 4, 5 / 2)
    ]
    irregular = [asymmetric, *scaled_up]
    assert not any(list_vector_kernels(ConvSpec(layer), M55) for layer in irregular)
    check_cases([Case(kernel) for layer in irregular for kernel in list_kernels(layer, M55)], M55, tmp_path)


def test_unrolled_microkernels_fit_declared_size(tmp_path):
    k_block_counts = range(1, MAX_UNROLLED_K_BLOCKS + 1)
    kernels = [
        UnrolledVectorGemmKernel(ConvSpec(build_conv_layer((1, 3, 16 * count), 8, window=1)), M55)
        for count in k_block_counts
    ]
    check_cases([Case(kernel) for kernel in kernels], M55, tmp_path)
    linked = elf_file.read_function_ranges(tmp_path / "cases.elf")
    for kernel in kernels:
        (microkernel,) = (name for name in linked if name.startswith(f"{kernel.microkernel_name}_one_group"))
        size = len(linked[kernel.microkernel_name]) + len(linked[microkernel])
        assert size <= kernel.shared_code_bytes[kernel.microkernel_name] <= size + 32


@pytest.mark.parametrize(
    ("name", "compiler"), [("host", "clang-19"), ("cortex-a7", None), ("cortex-a53", None)]
)
def test_cortex_m_layouts_match_reference_on_other_cores(name, compiler, tmp_path):
    shapes = [
        build_conv_layer((4, 5, 7), 6),
        build_conv_layer((2, 3, 12), 4, window=1),
        build_linear_layer((21,), 5),
    ]
    packed = [
        kernel
        for layer, core_name in product(shapes, ("cortex-m3", "cortex-m4"))
        for kernel in {each.family: each for each in list_kernels(layer, CORES[core_name])}.values()
    ]
    check_cases([Case(kernel) for kernel in packed], CORES[name], tmp_path, ["-fno-sanitize=all"], compiler)
