"""The kernel of the polynomial chaos head."""

from collections.abc import Mapping

import numpy as np

from simmer.codegen.c_syntax import format_braces, format_constant
from simmer.codegen.kernels import loops
from simmer.codegen.kernels.base import Kernel, Layer, Placement
from simmer.codegen.kernels.clamp import RowClamp
from simmer.cores import Core
from simmer.graph.operators import Polynomial
from simmer.int8.layer_parameters import compute_filter_multipliers

_STRUCT_BYTES = 32
_REQUANT_BYTES = 12


class PolynomialKernel(Kernel):
    family = "polynomial"

    def __init__(self, layer: Layer, core: Core) -> None:
        super().__init__(layer, core)
        self.input_count, self.output_count = layer.inputs[0].size, layer.node.size
        self.clamp = RowClamp(layer.node)
        self.sources = ("simmer_polynomial.h", "simmer_polynomial.c", *self.clamp.sources)
        self.extra_statement_count = self.clamp.statement_count
        self.scratch_bytes = 2 * self.input_count

    def count_operations(self, call_count: int) -> Mapping[str, float]:
        lengths = range(self.input_count + 1)
        return {
            "calls": call_count,
            "inputs": self.input_count,
            "outputs": self.output_count,
            "dot_products": self.output_count * self.input_count,
            "unrolled_iterations": self.output_count * sum(length // 4 for length in lengths),
            "scalar_elements": self.output_count * sum(length % 4 for length in lengths),
            **self.clamp.count_operations(self.core),
        }

    def count_constant_bytes(self) -> int:
        return _STRUCT_BYTES + self.layer.node.macs + _REQUANT_BYTES * self.output_count

    def build_constants(self) -> dict[str, np.ndarray]:
        node = self.layer.node
        assert isinstance(node.operator, Polynomial)
        first_factors = np.concatenate([np.arange(self.input_count), np.triu_indices(self.input_count)[0]])
        requant = [node.operator.bias, *compute_filter_multipliers(node, self.layer.inputs[0])]
        return {
            "weights": node.operator.weight[:, np.argsort(first_factors, kind="stable")],
            "requant": np.stack(requant, axis=1).astype(np.int32),
        }

    def emit(self, symbol: str, placement: Placement) -> str:
        zero_points = (node.qparams.zero_point for node in (self.layer.inputs[0], self.layer.node))
        arrays = f"{symbol}_weights", f"{symbol}_requant"
        fields = format_braces(*arrays, self.input_count, self.output_count, *zero_points)
        output, source = map(loops.format_address, (placement.output, placement.inputs[0]))
        scratch = loops.format_scratch_address(placement, "int16_t")
        call = f"simmer_polynomial(&{symbol}_layer, {output}, {source}, {scratch});"
        struct = format_constant("simmer_polynomial_layer", f"{symbol}_layer", fields)
        return struct + loops.format_row_function(symbol, [call, *self.clamp.emit(placement)])
