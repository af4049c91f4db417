"""The struct layouts and constants that the generator assumes agree with the C runtime."""

import re

import pytest

from simmer.codegen import c_syntax, runtime_files
from simmer.codegen.kernels import data_movement, elementwise
from simmer.codegen.kernels.base import View
from simmer.codegen.kernels.conv import base, im2col, line_buffer, packing, vector, winograd
from simmer.codegen.kernels.registry import list_kernels
from simmer.cores import CORES
from simmer.targets import toolchain
from simmer.targets.firmware import DETECTION_FIELD_COUNT
from simmer.targets.tools import BuildError
from support.conv_layers import build_conv_layer
from support.kernel_tester import Case


def list_c_fields(struct_name):
    """Return (type, name) for each field of a struct of the runtime, in order."""
    text = "".join(path.read_text() for path in runtime_files.list_runtime_files().values())
    pattern = rf"\{{([^{{}}]*)\}} {struct_name};|struct {struct_name} \{{([^{{}}]*)\}}"
    body = "".join(re.search(pattern, re.sub(r"/\*.*?\*/", "", text, flags=re.DOTALL)).groups(""))
    return re.findall(r"(\w+) \*?(\w+);", body)


def assert_fields_match(struct_name, python_fields):
    c_fields = list_c_fields(struct_name)
    assert list(python_fields) == [name for _, name in c_fields], struct_name
    for (c_type, _), value in zip(c_fields, python_fields.values(), strict=True):
        if isinstance(value, dict):
            assert_fields_match(c_type, value)


def test_initializers_list_fields_in_c_order():
    layers = [build_conv_layer((8, 8, 16), 16), build_conv_layer((8, 8, 16), 16, groups=16)]
    kernels = [
        kernel
        for core_name in ("cortex-m4", "cortex-m55")
        for layer in layers
        for kernel in list_kernels(layer, CORES[core_name])
    ]
    assert len({kernel.function_name for kernel in kernels}) == 5
    for kernel in {type(kernel): kernel for kernel in kernels}.values():
        fields = {
            "window": kernel.build_conv_params("layer", Case(kernel).layout[0]),
            **kernel.build_layer_fields("layer"),
        }
        assert_fields_match(f"{kernel.function_name}_layer", fields)


def test_view_initializer_lists_fields_in_c_order():
    view = View(offset=4, row_bytes=8, ring_rows=2)
    assert c_syntax.format_view(view) == c_syntax.format_braces(
        *(getattr(view, name) for _, name in list_c_fields("simmer_view"))
    )


def compile_assertions(directory, expected_values):
    """Compile the whole runtime for Cortex-M4 with a static assertion for each C expression and its value."""
    includes = (f'#include "{name}"\n' for name in runtime_files.list_runtime_files() if name.endswith(".c"))
    assertions = (
        f'_Static_assert({expression} == {value}, "{expression}");\n' for expression, value in expected_values
    )
    source = directory / "assertions.c"
    source.write_text("".join([*includes, *assertions]))
    toolchain.compile_objects(
        CORES["cortex-m4"], [source], runtime_files.INCLUDE_DIRECTORIES, directory, ["-S", "-O0"]
    )


def test_generator_constants_equal_c_values(tmp_path):
    expected_values = [
        ("sizeof(simmer_conv_params)", base.CONV_PARAMS_BYTES),
        ("sizeof(simmer_folded_requant_params)", packing.FOLDED_REQUANT_BYTES),
        ("sizeof(simmer_tile_position)", winograd.TILE_POSITION_BYTES),
        ("sizeof(simmer_runs)", data_movement.RUNS_STRUCT_BYTES),
        ("sizeof(simmer_add_layer)", elementwise.AddKernel.struct_bytes),
        ("sizeof(simmer_mul_layer)", elementwise.MulKernel.struct_bytes),
        ("sizeof(simmer_detection)", 2 * DETECTION_FIELD_COUNT),
        ("SIMMER_ADD_FRACTION_BITS", elementwise.ADD_FRACTION_BITS),
        ("SIMMER_VECTOR_BYTES", line_buffer.VECTOR_BYTES),
        ("SIMMER_VECTOR_GEMM_HEADER_WORDS", vector.REQUANT_BYTES),  # Four filters, in words of four bytes.
        ("SIMMER_WEIGHTS_PLAIN", im2col.WEIGHTS_PLAIN),
        ("SIMMER_WEIGHTS_INTERLEAVED", im2col.WEIGHTS_INTERLEAVED),
        ("SIMMER_WEIGHTS_OFFSET_INPUT", im2col.WEIGHTS_OFFSET_INPUT),
    ]
    compile_assertions(tmp_path, expected_values)


@pytest.mark.parametrize(
    ("header", "field", "source"),
    [
        ("simmer_vector_gemm_params.h", "uint32_t group_bytes;", "simmer_vector_depthwise.c"),
        ("simmer_microkernel.h", "int32_t multiplier;", "simmer_im2col.c"),
        ("simmer_conv_params.h", "int32_t pad_top;", "simmer_conv.c"),
    ],
)
def test_static_assertions_reject_inserted_field(header, field, source, tmp_path):
    for name, text in runtime_files.collect_sources([source]).items():
        (tmp_path / name).write_text(
            text.replace(field, f"int32_t inserted; {field}") if name == header else text
        )
    with pytest.raises(BuildError, match="simmer_assert_"):
        toolchain.compile_objects(CORES["cortex-m55"], [tmp_path / source], [], tmp_path)
