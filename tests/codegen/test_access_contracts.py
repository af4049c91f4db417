"""Every kernel variant obeys its `AccessContract` on every instruction set, whichever it was planned for."""

from dataclasses import replace
from functools import cache

import pytest

from simmer.codegen.kernels.base import Kernel, get_row_count
from simmer.codegen.kernels.conv.spec import ConvSpec
from simmer.codegen.kernels.conv.vector import list_vector_kernels
from simmer.codegen.kernels.registry import list_kernels
from simmer.codegen.rounding import round_up
from simmer.cores import CORES
from simmer.graph.operators import RELU6, Constant
from support.c_builds import ALLOW_FALLBACK, PROCESSORS
from support.conv_layers import build_conv_layer, build_linear_layer, replace_min_weights
from support.kernel_tester import HOST, Case, check_cases
from support.operator_layers import FAMILIES, build_random_kernel

TARGETS = ("cortex-m0plus", "cortex-m3", "cortex-m4", "cortex-m55", "cortex-a53", "host")


def generate_pointwise_layers():
    """Yield layers whose rows the vector kernels join, so that a tile of pixels can span several rows."""
    for width in (1, 2, 3, 6):
        for channels, output_channels in ((16, 16), (32, 8), (16, 48)):
            yield build_conv_layer((9, width, channels), output_channels, window=1)


def generate_layers():
    """Yield layers with several stripes, whose output rows are shorter or longer than their input rows."""
    yield build_conv_layer((9, 1, 8), 20, window=1)
    yield build_conv_layer((9, 3, 16), 8, window=1)
    yield build_conv_layer((9, 2, 32), 16, window=1, groups=2)
    yield build_conv_layer((9, 1, 224), 8, window=1)
    yield build_conv_layer((9, 3, 16), 6, window=1, stride=2)
    yield build_conv_layer((9, 3, 6), 6, window=1, groups=2)
    yield build_conv_layer((13, 3, 4), 8, clamp=RELU6)
    yield build_conv_layer((18, 4, 5), 5, is_pooled=True)
    yield build_conv_layer((9, 5, 3), 8, has_uint8_input=True, has_pad_values=True, dilation=(2, 1))
    yield build_conv_layer((13, 4, 4), 4, groups=4)
    yield build_conv_layer((13, 5, 17), 17, groups=17, stride=2)
    yield build_conv_layer((9, 2, 4), 8, groups=4)
    yield replace_min_weights(build_conv_layer((9, 2, 16), 16, window=1))
    yield build_linear_layer((9, 1, 16), 16)


def get_min_aliasing_offset(kernel, index):
    """Return the fewest bytes, a multiple of 4, by which clause 3 lets the output start below an input."""
    output, source, field = (
        kernel.layer.output,
        kernel.layer.inputs[index],
        kernel.contract.receptive_fields[index],
    )
    rows, stripe_height = get_row_count(output), kernel.contract.stripe_height
    offset = 0
    for first_row in range(0, rows, stripe_height):
        written_bytes = min(first_row + stripe_height, rows) * output.size // rows
        released_bytes = max(first_row * field.stride + field.first, 0) * source.size // get_row_count(source)
        offset = max(offset, written_bytes - released_bytes)
    return round_up(offset, 4)


def generate_cases(kernel):
    """Yield one stripe per call through minimal ring buffers, then each tightest overlap in a single call."""
    yield Case(kernel, stripes_per_call=1, uses_rings=True)
    for index, source in enumerate(kernel.layer.inputs):
        if not isinstance(source.operator, Constant):
            yield Case(kernel, overlap=(index, get_min_aliasing_offset(kernel, index)))
            if kernel.contract.in_place and source.size == kernel.layer.output.size:
                yield Case(kernel, overlap=(index, 0))


@cache
def build_kernels():
    """Return the kernels of all targets, without those that emit the same C as another."""
    kernels = {}
    for index, layer in enumerate(generate_layers()):
        for target in TARGETS:
            for kernel in list_kernels(layer, CORES[target]):
                kernels.setdefault((index, kernel.emit("layer", Case(kernel).layout[0])), kernel)
    pointwise = [
        kernel
        for layer in generate_pointwise_layers()
        for target in ("cortex-m55", "host")
        for kernel in list_vector_kernels(ConvSpec(layer), CORES[target])
    ]
    others = [build_random_kernel(family, HOST, seed) for family in FAMILIES for seed in (2, 7, 8)]
    return [*kernels.values(), *pointwise, *others]


def find_leaf_classes(base):
    return {leaf for child in base.__subclasses__() for leaf in find_leaf_classes(child)} or {base}


def test_cases_cover_every_kernel_class_and_microkernel_variant():
    kernels = build_kernels()
    assert find_leaf_classes(Kernel) <= {type(kernel) for kernel in kernels}
    for option in ("joins_rows", "spans_rows", "reuses_padding_columns", "is_compact", "is_pretransformed"):
        assert {getattr(kernel, option) for kernel in kernels if hasattr(kernel, option)} == {False, True}
    for family in ("im2col", "vector_gemm"):
        assert {kernel.is_staged for kernel in kernels if kernel.family == family} == {False, True}


@pytest.mark.parametrize("name", ["portable", "host", "native", "m0plus", "m3", "m4", "m55", "a7", "a53"])
def test_kernels_obey_their_contracts(name, tmp_path):
    """`native` is AVX2 where the processor has it. The order of accesses does not depend on optimization."""
    cases = [case for kernel in build_kernels() for case in generate_cases(kernel)]
    processor = PROCESSORS[name]
    check_cases(
        cases, processor.core, tmp_path, [*processor.flags, ALLOW_FALLBACK, "-fno-sanitize=all", "-O1"]
    )


def test_overlap_beyond_the_contract_is_detected(tmp_path):
    kernel = list_kernels(build_conv_layer((9, 1, 16), 16, window=1), HOST)[0]
    case = Case(kernel, overlap=(0, get_min_aliasing_offset(kernel, 0)))
    with pytest.raises(AssertionError, match="not equal"):
        check_cases([replace(case, overlap=(0, case.overlap[1] - 4))], HOST, tmp_path)
