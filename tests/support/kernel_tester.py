"""Runs many kernels in one program, each against the integer reference.

    cases = [Case(kernel, uses_rings=True) for kernel in list_kernels(conv_layer((5, 6, 3), 8), core)]
    check(cases, core, tmp_path)

Each case has its own arena, with guard bytes between its tensors and scratch. On the host the program
runs under ASan and UBSan. `measure_cases` also returns the cycles and stack sizes on an emulated core.
"""

import re
import subprocess
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from simmer.codegen import c_syntax, runtime_files
from simmer.codegen.kernels.base import Kernel, Placement, View, get_row_count
from simmer.codegen.rounding import align_size, ceil_div, round_up
from simmer.cores import CORES
from simmer.graph import operators as ops
from simmer.quantize import reference
from simmer.targets import emulator, meter, toolchain
from support.c_builds import SANITIZERS, STRICT

HOST = CORES["host"]
_GUARD_BYTES = 32


def _compute_expected(layer, inputs):
    node, sources, values = layer.node, list(layer.inputs), [array[None] for array in inputs]
    if isinstance(node.operator, ops.Weighted) and sources[0].qparams.dtype == "uint8":
        qparams = replace(sources[0].qparams, dtype="int8", zero_point=sources[0].qparams.zero_point - 128)
        sources[0], values[0] = replace(sources[0], quantization=qparams), (values[0] ^ 128).view(np.int8)
    if layer.pad_values is not None:
        (top, bottom), (left, right) = node.operator.padding
        _, height, width, channels = values[0].shape
        padded = np.broadcast_to(
            layer.pad_values, (1, top + height + bottom, left + width + right, channels)
        ).copy()
        padded[:, top : top + height, left : left + width] = values[0]
        node, values[0] = replace(node, operator=replace(node.operator, padding=ops.NO_PADDING)), padded
        sources[0] = replace(sources[0], shape=padded.shape[1:])
    result = reference.evaluate_node(node, sources, values)
    return (reference.evaluate_node(layer.pool, [node], [result]) if layer.pool else result)[0]


@dataclass
class Case:
    kernel: Kernel
    stripes_per_call: int | None = None
    """None computes the whole layer in one call."""
    uses_rings: bool = False
    """Whether tensors are the smallest ring buffers that hold the rows of one call."""
    inputs: tuple[np.ndarray, ...] | None = None
    """Random bytes by default."""
    overlap: tuple[int, int] | None = None
    """The index of an input that the output overlaps, and the bytes by which the output starts below it."""

    @cached_property
    def input_values(self):
        rng = np.random.default_rng(0)
        return self.inputs or tuple(
            node.operator.value
            if isinstance(node.operator, ops.Constant)
            else rng.integers(0, 256, node.shape, np.uint8).view(node.qparams.dtype)
            for node in self.kernel.layer.inputs
        )

    @property
    def call_rows(self):
        rows = get_row_count(self.kernel.layer.output)
        return min(self.kernel.contract.stripe_height * (self.stripes_per_call or rows), rows)

    @property
    def call_count(self):
        return ceil_div(get_row_count(self.kernel.layer.output), self.call_rows)

    @cached_property
    def layout(self):
        """The placement and the arena's size. Scratch memory comes last, so that ASan detects overruns."""
        layer, end = self.kernel.layer, _GUARD_BYTES + 4

        def allocate_view(node, ring_rows):
            nonlocal end
            rows = get_row_count(node)
            view = View(end, node.size // rows, min(ring_rows, rows) if self.uses_rings else rows)
            end += round_up(view.row_bytes * view.ring_rows, 4) + _GUARD_BYTES
            return view

        receptive_fields = self.kernel.contract.receptive_fields
        inputs = tuple(
            None
            if isinstance(node.operator, ops.Constant)
            else allocate_view(node, (self.call_rows - 1) * field.stride + field.extent)
            for node, field in zip(layer.inputs, receptive_fields, strict=True)
        )
        output = allocate_view(layer.output, self.call_rows + 1)
        if self.overlap:
            index, aliasing_offset = self.overlap
            source = replace(inputs[index], offset=output.offset + aliasing_offset)
            inputs = (*inputs[:index], source, *inputs[index + 1 :])
            end = max(end, source.offset + layer.inputs[index].size + _GUARD_BYTES)
        scratch = align_size(end)
        return Placement(inputs, output, scratch), scratch + self.kernel.scratch_bytes

    def __str__(self):
        layer = self.kernel.layer
        fields = {
            key: value
            for key, value in vars(layer.node.operator).items()
            if not isinstance(value, np.ndarray)
        }
        weight = getattr(layer.node.operator, "weight", np.zeros(0)).shape
        source = layer.inputs[0]
        return (
            f"{self.kernel.name}: {source.shape} {source.qparams.dtype} -> {layer.output.shape}, "
            f"weights {weight}, {fields}, pad values {layer.pad_values is not None}, "
            f"stripes_per_call {self.stripes_per_call}, uses_rings {self.uses_rings}, overlap {self.overlap}"
        )


def _list_runtime_sources(kernels):
    """Return the paths of the `.c` files that `kernels` need."""
    names = sorted({name for kernel in kernels for name in kernel.sources if name.endswith(".c")})
    return [runtime_files.list_runtime_files()[name] for name in names]


def emit_kernel(kernel, symbol, placement):
    includes = "".join(f'#include "{name}"\n' for name in kernel.sources if name.endswith(".h"))
    arrays = "".join(
        c_syntax.format_array(f"{symbol}_{key}", values) for key, values in kernel.build_constants().items()
    )
    return includes + arrays + kernel.emit(symbol, placement)


def _build_program(cases, core, directory, flags=(), compiler=None):
    """Write the program and its input into `directory`, and return the executable's path."""
    text, table = ['#include "kernel_harness.h"'], []
    with (directory / "inputs.bin").open("wb") as file:
        for case_index, case in enumerate(cases):
            kernel, (placement, size) = case.kernel, case.layout
            text.append(emit_kernel(kernel, f"case{case_index}", placement))
            tensors = []
            for index, (node, view) in enumerate(zip(kernel.layer.inputs, placement.inputs, strict=True)):
                if view:
                    file.write(case.input_values[index].tobytes())
                    field = ", ".join(map(str, kernel.contract.receptive_fields[index]))
                    tensors.append(f"{{{c_syntax.format_view(view)}, {get_row_count(node)}, {field}}}")
            output = (
                f"{{{c_syntax.format_view(placement.output)}, {get_row_count(kernel.layer.output)}, 0, 0, 0}}"
            )
            numbers = f"{size}, {placement.scratch_offset}, {case.call_rows}, {len(tensors)}"
            table.append(f"{{case{case_index}, {numbers}, {{{', '.join(tensors)}}}, {output}}},")
    text += ["const kernel_case cases[] = {", *table, "};", f"const int case_count = {len(cases)};\n"]
    (directory / "cases.c").write_text("\n".join(text))
    support_directory = Path(__file__).parent
    sources = [
        directory / "cases.c",
        support_directory / "kernel_harness.c",
        *_list_runtime_sources(case.kernel for case in cases),
    ]
    return toolchain.build(
        core,
        sources,
        [support_directory, *runtime_files.INCLUDE_DIRECTORIES],
        directory / "cases.elf",
        flags,
        compiler,
    )


def check_cases(cases, core, directory, flags=(), compiler=None):
    """Fail on a compiler warning, or if a case differs or writes outside its output and scratch memory."""
    elf = _build_program(
        cases, core, directory, (*STRICT, *(SANITIZERS if core == HOST else ()), *flags), compiler
    )
    if core == HOST:
        result = subprocess.run([elf], cwd=directory, capture_output=True, text=True, check=False)
        passed_count = len(re.findall("^case", result.stdout, re.MULTILINE))
        assert result.returncode == 0, f"{cases[min(passed_count, len(cases) - 1)]}\n{result.stderr}"
    else:
        emulator.run(core, elf)
    _compare_outputs(cases, directory)


def measure_cases(cases, core, directory):
    """Check the cases, and return the Measurement and the stack size in bytes of each."""
    elf = _build_program(cases, core, directory)
    calls = iter(meter.measure_calls(core, elf, "call_kernel"))
    stack_sizes = _compare_outputs(cases, directory)
    totals = [sum((next(calls) for _ in range(case.call_count)), meter.Measurement()) for case in cases]
    for total in totals:
        del total.by_function["call_kernel"]
    return list(zip(totals, stack_sizes, strict=True))


def _compare_outputs(cases, directory):
    stack_sizes = []
    with (directory / "outputs.bin").open("rb") as file:
        for case in cases:
            layer = case.kernel.layer
            actual = np.frombuffer(file.read(layer.output.size), layer.output.qparams.dtype)
            corrupt_offset, stack_bytes = np.frombuffer(file.read(8), np.int32).tolist()
            assert corrupt_offset < 0, f"byte {corrupt_offset} of {case.layout} was overwritten by {case}"
            expected = _compute_expected(layer, case.input_values)
            np.testing.assert_array_equal(actual.reshape(expected.shape), expected, err_msg=str(case))
            stack_sizes.append(stack_bytes)
    return stack_sizes
