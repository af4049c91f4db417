"""The kernels of Add and Mul with broadcasting, and of unary operators as lookup tables."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from simmer.codegen.c_syntax import format_braces, format_constant
from simmer.codegen.kernels import loops
from simmer.codegen.kernels.base import Kernel, Layer, Placement, get_row_count
from simmer.codegen.kernels.clamp import RowClamp
from simmer.codegen.kernels.contract import AccessContract, ReceptiveField
from simmer.codegen.kernels.loops import LaneCounts
from simmer.cores import Core
from simmer.graph import Node
from simmer.graph.operators import Constant
from simmer.int8 import layer_parameters
from simmer.quantize import reference

ADD_FRACTION_BITS = 19
_NO_FAST_PATH = (0, 0, 0, 0)


class BinaryKernel(Kernel):
    """An operator of two inputs, of which the second may be a constant in flash."""

    struct_bytes: int
    lane_counts: LaneCounts

    def __init__(self, layer: Layer, core: Core) -> None:
        super().__init__(layer, core)
        shape = layer.node.shape if len(layer.node.shape) >= 3 else (1, *layer.node.shape)
        self.strides = [loops.compute_strides(shape)]
        for source in layer.inputs:
            input_shape = (1,) * (len(shape) - len(source.shape)) + source.shape
            axes = zip(input_shape, loops.compute_strides(input_shape), strict=True)
            self.strides.append(tuple(stride if size > 1 else 0 for size, stride in axes))
        *self.outer_axes, self.run = loops.coalesce_axes(
            shape[1:], *(strides[1:] for strides in self.strides)
        )
        self.contract = AccessContract(tuple(map(self._get_receptive_field, layer.inputs)), in_place=True)
        self.clamp = RowClamp(layer.node)
        self.sources = ("simmer_elementwise.h", f"simmer_{self.family}.c", *self.clamp.sources)
        self.extra_statement_count = len(self.outer_axes) + self.clamp.statement_count

    def _get_receptive_field(self, source: Node) -> ReceptiveField:
        if len(source.shape) == len(self.layer.node.shape) and get_row_count(source) == self.row_count:
            return ReceptiveField(1, 0, 1)
        return ReceptiveField(0, 0, get_row_count(source))

    def count_operations(self, call_count: int) -> Mapping[str, float]:
        run_count = self.row_count * loops.count_iterations(self.outer_axes)
        is_simd = all(self.run.strides)
        size = self.run.size
        simd_count, tail_count = self.lane_counts.split_run(size, self.core) if is_simd else (0, size)
        return {
            "calls": call_count,
            "runs": run_count,
            "simd_runs": run_count if is_simd else 0,
            "simd_iterations": run_count * simd_count,
            "scalar_elements": run_count * tail_count,
            **self.clamp.count_operations(self.core),
        }

    def count_constant_bytes(self) -> int:
        return self.struct_bytes + sum(array.size for array in self.build_constants().values())

    def build_constants(self) -> dict[str, np.ndarray]:
        second = self.layer.inputs[1].operator
        return {"operand": second.value} if isinstance(second, Constant) else {}

    @abstractmethod
    def format_initializer(self) -> str:
        """Return the initializer of the layer's struct."""

    def emit(self, symbol: str, placement: Placement) -> str:
        rows = [loops.format_row_address(placement.output, self.row_count)]
        for index, view in enumerate(placement.inputs):
            if view and self.contract.receptive_fields[index].stride:
                rows.append(loops.format_row_address(view, self.row_count))
            else:
                base = loops.format_address(view) if view else f"{symbol}_operand"
                rows.append(f"{base} + y * {self.strides[index + 1][0]}")
        output, a, b = (row + loops.format_offset(self.outer_axes, index) for index, row in enumerate(rows))
        call = [
            f"const simmer_operands inputs = {format_braces(a, b, *self.run.strides[1:])};",
            f"simmer_{self.family}(&{symbol}_layer, {output}, &inputs, {self.run.size});",
        ]
        struct = format_constant(f"simmer_{self.family}_layer", f"{symbol}_layer", self.format_initializer())
        body = [*loops.format_loops(self.outer_axes, call), *self.clamp.emit(placement)]
        return struct + loops.format_row_function(symbol, body)


class AddKernel(BinaryKernel):
    family = "add"
    struct_bytes = 52
    lane_counts = LaneCounts(thumb1=1, thumb2=8, dsp=8, helium=8, neon=8)

    def format_initializer(self) -> str:
        node, (a, b) = self.layer.node, self.layer.inputs
        multipliers = layer_parameters.compute_add_parameters(node, a, b)
        scales = (multipliers.first, a), (multipliers.second, b), (multipliers.output, node)
        requant_params = (format_braces(*scale, tensor.qparams.zero_point) for scale, tensor in scales)
        return format_braces(*self._compute_fast_path(), *requant_params)

    def _compute_fast_path(self) -> tuple[int, int, int, int]:
        """Return the weights and offset of an approximate sum, and a mask that is clear if it is inexact."""
        node, one = self.layer.node, 1 << ADD_FRACTION_BITS
        a, b = (source.qparams for source in self.layer.inputs)
        a_weight, b_weight = (round(one * source.scale / node.qparams.scale) for source in (a, b))
        center = node.qparams.zero_point * one + one // 2 - a.zero_point * a_weight - b.zero_point * b_weight
        if 128 * (a_weight + b_weight) + abs(center) + one >= 1 << 31:
            return _NO_FAST_PATH
        first, second = np.mgrid[-128:128, -128:128].reshape(2, -1)
        output, *sources = (replace(tensor, shape=first.shape) for tensor in (node, *self.layer.inputs))
        (expected,) = reference.evaluate_node(output, sources, [first[None], second[None]])
        for bits in range(1, ADD_FRACTION_BITS):
            offset, mask = center + (1 << bits - 1), one - (1 << bits)
            sums = first * a_weight + second * b_weight + offset
            is_inexact = np.clip(sums >> ADD_FRACTION_BITS, *self.clamp.bounds) != expected
            if not (sums[is_inexact] & mask).any():
                return a_weight, b_weight, offset, mask
        return _NO_FAST_PATH


class MulKernel(BinaryKernel):
    family = "mul"
    struct_bytes = 20
    lane_counts = LaneCounts(thumb1=1, thumb2=1, dsp=1, helium=8, neon=8)

    def format_initializer(self) -> str:
        node, (a, b) = self.layer.node, self.layer.inputs
        output = format_braces(*layer_parameters.compute_mul_multiplier(node, a, b), node.qparams.zero_point)
        return format_braces(a.qparams.zero_point, b.qparams.zero_point, output)


class LookupTableKernel(Kernel):
    """Any sequence of activations and requantizations, composed into one table."""

    family = "lookup_table"
    sources = ("simmer_elementwise.h", "simmer_lookup_table.c")
    in_place = True
    lane_counts = LaneCounts(thumb1=4, thumb2=4, dsp=4, helium=16, neon=16)

    def count_operations(self, call_count: int) -> Mapping[str, float]:
        simd_count, tail_count = self.lane_counts.split_run(self.layer.node.size // self.row_count, self.core)
        return {
            "calls": call_count,
            "rows": self.row_count,
            "simd_iterations": self.row_count * simd_count,
            "tail_words": self.row_count * (tail_count // 4),
            "scalar_elements": self.row_count * (tail_count % 4),
        }

    def count_constant_bytes(self) -> int:
        return 256

    def build_constants(self) -> dict[str, np.ndarray]:
        source = self.layer.inputs[0]
        values = np.arange(256, dtype=np.uint8).view(source.qparams.dtype)
        for node in (*self.layer.fused, self.layer.node):
            indices = values.astype(int) - np.iinfo(values.dtype).min
            values, source = layer_parameters.build_lookup_table(node, source)[indices], node
        return {"table": values.view(np.int8)}

    def emit(self, symbol: str, placement: Placement) -> str:
        output = loops.format_row_address(placement.output, self.row_count)
        source = loops.format_row_address(placement.inputs[0], self.row_count)
        call = f"simmer_lookup_table({symbol}_table, {output}, {source}, {placement.output.row_bytes});"
        return loops.format_row_function(symbol, [call])
