"""The kernel of Softmax over the last axis."""

from collections.abc import Mapping

import numpy as np

from simmer.codegen.kernels import loops
from simmer.codegen.kernels.base import Kernel, Placement
from simmer.int8.layer_parameters import build_softmax_table


class SoftmaxKernel(Kernel):
    family = "softmax"
    sources = ("simmer_elementwise.h", "simmer_softmax.c")
    in_place = True

    def count_operations(self, call_count: int) -> Mapping[str, float]:
        node = self.layer.node
        return {"calls": call_count, "vectors": node.size // node.shape[-1], "elements": node.size}

    def count_constant_bytes(self) -> int:
        return 4 * 256

    def build_constants(self) -> dict[str, np.ndarray]:
        return {"exponentials": build_softmax_table(self.layer.node, self.layer.inputs[0])}

    def emit(self, symbol: str, placement: Placement) -> str:
        length = self.layer.node.shape[-1]
        axes = [loops.Axis(placement.output.row_bytes // length, (length,))]
        output, source = (
            loops.format_row_address(view, self.row_count) + loops.format_offset(axes, 0)
            for view in (placement.output, placement.inputs[0])
        )
        call = f"simmer_softmax({symbol}_exponentials, {output}, {source}, {length});"
        return loops.format_row_function(symbol, loops.format_loops(axes, [call]))
