"""The convolution kernels of cores without a vector unit match the integer reference."""

from dataclasses import replace

import numpy as np
import pytest

from simmer.codegen.kernels.conv.spec import ConvSpec
from simmer.codegen.kernels.registry import list_kernels, list_scalar_kernels
from simmer.cores import CORES
from simmer.graph.operators import NO_CLAMP, RELU
from support.conv_layers import (
    CONV_KINDS,
    build_conv_layer,
    build_linear_layer,
    build_random_conv_layer,
    replace_min_weights,
    replace_operator,
)
from support.kernel_tester import HOST, Case, check_cases, measure_cases

M0, M3, M4 = (CORES[f"cortex-{name}"] for name in ("m0plus", "m3", "m4"))
for_each_core = pytest.mark.parametrize("core", [M0, M3, M4], ids=lambda core: core.name)


def build_cases(layers, core, step=1):
    """Return a case for every `step`th kernel, alternating between one call and ring buffers."""
    kernels = [kernel for layer in layers for kernel in list_kernels(layer, core)][::step]
    return [
        Case(kernel, stripes_per_call=(None, 1, 2)[i % 3], uses_rings=i % 3 > 0)
        for i, kernel in enumerate(kernels)
    ]


def build_random_layers(seeds):
    return [build_random_conv_layer(kind, seed) for seed in seeds for kind in CONV_KINDS]


def generate_boundary_layers():
    """Yield layers with sizes just below and above each block size, and special cases of the fast paths."""
    for channels in (1, 3, 5, 7, 17, 257):
        yield build_conv_layer((2, 3, channels), 5, window=1)
        yield build_conv_layer((3, 2, 4), channels, window=1, clamp=RELU)
    for width in (1, 2, 3, 4, 5, 7, 32):
        yield build_conv_layer((3, width, 5), 5, groups=5, clamp=RELU)
    for height, width in ((1, 1), (4, 4), (5, 3), (6, 9)):
        yield build_conv_layer((height, width, 6), 5)
    yield build_conv_layer((4, 4, 36), 4, is_pooled=True)
    yield build_conv_layer((7, 8, 3), 4, stride=2)
    yield build_conv_layer((8, 8, 3), 4, stride=2, padding=1, has_uint8_input=True, has_pad_values=True)
    yield build_conv_layer((5, 5, 8), 8, window=1, stride=2)
    yield build_conv_layer((5, 5, 8), 6, groups=2)
    yield build_conv_layer((6, 6, 4), 4, dilation=2)
    yield build_conv_layer((5, 37, 4), 8, window=7, stride=2, groups=4)
    yield build_conv_layer((2, 2, 4), 4, window=2, padding=4, groups=4)
    yield build_conv_layer((1, 2, 2100), 4, window=1)
    yield build_linear_layer((1,), 1)
    yield build_linear_layer((1031,), 7, per_channel=False)
    yield replace_min_weights(build_conv_layer((4, 5, 9), 6))
    yield replace_min_weights(build_linear_layer((70,), 6))


@for_each_core
def test_random_layers_match_reference(core, tmp_path):
    check_cases(build_cases(build_random_layers(range(10)), core), core, tmp_path)


@for_each_core
def test_boundary_layers_match_reference(core, tmp_path):
    check_cases(
        build_cases([*generate_boundary_layers(), build_linear_layer((2, 33_000), 1)], core), core, tmp_path
    )


@pytest.mark.parametrize("core", [M3, M4], ids=lambda core: core.name)
def test_weight_layouts_match_reference_under_sanitizers(core, tmp_path):
    check_cases(
        build_cases([*build_random_layers(range(3)), *generate_boundary_layers()], core, step=2),
        HOST,
        tmp_path,
    )


@pytest.mark.parametrize(
    ("core", "compiler", "flags"),
    [
        (M4, None, "-O0"),
        (M4, None, "-Os -flto -fno-omit-frame-pointer -fshort-enums -funsigned-char"),
        (M4, "clang-19", "-O0"),
        (M4, "clang-19", "-O2 -fno-omit-frame-pointer"),
        (M3, None, "-Og -fno-omit-frame-pointer -mno-unaligned-access"),
        (M3, "clang-19", "-Os"),
        (M0, None, "-O0"),
        (M0, "clang-19", "-Os -fno-omit-frame-pointer"),
    ],
    ids=lambda value: getattr(value, "name", value),
)
def test_assembly_matches_reference_under_compiler_flags(core, compiler, flags, tmp_path):
    layers = [
        *build_random_layers([1]),
        build_conv_layer((4, 4, 44), 4),
        build_conv_layer((5, 5, 4), 4, window=5, groups=4),
    ]
    check_cases(build_cases(layers, core), core, tmp_path, flags.split(), compiler)


def test_dsp_layout_matches_reference_without_dsp(tmp_path):
    check_cases(build_cases(build_random_layers([2]), M4), M3, tmp_path)


def build_max_accumulator_layer(channels, window):
    """Return filters of all 127 and all -127, scaled so that the extreme accumulators do not saturate."""
    layer = build_conv_layer((4, 4, channels), 4, window=window, padding="valid")
    operator, source = layer.node.operator, layer.inputs[0].qparams
    weight = np.ones_like(operator.weight) * np.array([127, -127, -127, 127], np.int8)[:, None, None, None]
    sums = weight.reshape(4, -1).sum(axis=1, dtype=np.int32)
    scale = layer.node.qparams.scale / source.scale / (4 * np.abs(sums))
    return replace_operator(
        layer, weight=weight, bias=sums * source.zero_point, weight_scale=scale.astype(np.float32)
    )


@pytest.mark.parametrize("core", [M3, M4], ids=lambda core: core.name)
def test_max_accumulators_are_exact(core, tmp_path):
    """Each channel count is the largest that a reduced accumulator width supports, or one more."""
    layers = [build_max_accumulator_layer(*shape) for shape in ((516, 1), (517, 1), (115, 3), (116, 3))]
    kernels = [
        {kernel.family: kernel for kernel in list_scalar_kernels(ConvSpec(layer), core)} for layer in layers
    ]
    assert ["winograd4" in names for names in kernels[2:]] == [True, False]
    checkerboard = np.indices((4, 4, 1)).sum(axis=0) % 2
    fills = (np.full((4, 4, 1), 127), np.full((4, 4, 1), -128), 255 * checkerboard - 128)
    cases = [
        Case(kernel, inputs=(np.broadcast_to(fill, layer.inputs[0].shape).astype(np.int8),))
        for layer, by_family in zip(layers, kernels, strict=True)
        for kernel in by_family.values()
        for fill in fills
    ]
    check_cases(cases, core, tmp_path)


def replace_scales(layer, scales, bias=None):
    """Return `layer` with these requantization scales."""
    node, source = layer.node, layer.inputs[0]
    node = replace(node, quantization=replace(node.qparams, scale=1.0))
    source = replace(source, quantization=replace(source.qparams, scale=1.0))
    bias = node.operator.bias if bias is None else np.array(bias, np.int32)
    layer = replace(layer, node=node, inputs=(source,))
    return replace_operator(layer, weight_scale=np.array(scales, np.float32), bias=bias)


def generate_small_layers(**options):
    yield build_conv_layer((4, 6, 4), 4, **options)
    yield build_conv_layer((4, 6, 4), 4, groups=4, **options)
    yield build_linear_layer((8,), 4, **options)


@for_each_core
def test_requantization_is_exact_for_ties_and_extreme_scales(core, tmp_path):
    layers = []
    for layer in (*generate_small_layers(clamp=NO_CLAMP), *generate_small_layers(clamp=RELU)):
        # Small accumulators and scales that are powers of two give exact ties, of both signs.
        small = replace_operator(
            layer, weight=np.sign(layer.node.operator.weight) * (abs(layer.node.operator.weight) > 70)
        )
        layers.append(replace_scales(small, [1 / 4, 1 / 8, 3 / 8, 1 / 16], [0, -3, 5, 1]))
        # Dead filters, two of which are at the threshold between two outputs.
        dead = replace_scales(
            layer, [2**-25, 1e-12, 2**-26, 2**-29], [3 << 24, 7, -(5 << 25), (1 << 30) + 128]
        )
        assert list_scalar_kernels(ConvSpec(dead), core)
        layers += [dead, replace_scales(small, [0.5, 1.0, 2.5, 0.1], [0, 1, 2, 3])]
    check_cases(build_cases(layers, core), core, tmp_path)


@for_each_core
def test_cost_model_matches_profiler(core, tmp_path):
    layers = [
        build_random_conv_layer(kind, seed, max_size=12, max_channels=24)
        for seed in (2000, 2001)
        for kind in CONV_KINDS
    ]
    cases = build_cases(layers, core, step=2)
    for case, (measurement, stack_bytes) in zip(cases, measure_cases(cases, core, tmp_path), strict=True):
        kernel = case.kernel
        assert kernel.estimate_cycles(case.call_count) == pytest.approx(measurement.cycles, rel=0.1), case
        assert 0 < stack_bytes <= kernel.stack_bytes, case
        assert sum(array.nbytes for array in kernel.build_constants().values()) < kernel.flash_bytes, case


def test_tester_detects_wrong_output_and_scratch_overrun(tmp_path):
    layer = build_conv_layer((4, 4, 4), 4)
    miscomputed, undersized = (list_kernels(layer, M4)[1] for _ in range(2))
    miscomputed.spec = ConvSpec(replace_operator(layer, bias=layer.node.operator.bias + 5000))
    undersized.scratch_bytes -= 4
    with pytest.raises(AssertionError, match="not equal"):
        check_cases([Case(miscomputed)], M4, tmp_path)
    with pytest.raises(AssertionError, match="overwritten"):
        check_cases([Case(undersized)], M4, tmp_path)
