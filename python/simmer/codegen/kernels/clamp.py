"""Applies a fused activation after a C function that only saturates to int8."""

from simmer.codegen.costs.cost_table import prefix_keys
from simmer.codegen.kernels.base import Placement, get_row_count
from simmer.codegen.kernels.loops import NO_SIMD_LOOP, LaneCounts, format_row_address
from simmer.cores import Core
from simmer.graph import Node
from simmer.graph.operators import NO_CLAMP, Clamped
from simmer.int8.layer_parameters import compute_activation_range

INT8_RANGE = (-128, 127)
_LANE_COUNTS = LaneCounts(thumb1=NO_SIMD_LOOP, thumb2=NO_SIMD_LOOP, dsp=4, helium=16, neon=16)


class RowClamp:
    """A call of `simmer_clamp_s8` on each row of `node`, unless its activation range is all of int8."""

    def __init__(self, node: Node) -> None:
        self.node, self.row_count = node, get_row_count(node)
        self.bounds = compute_activation_range(node)
        has_activation = isinstance(node.operator, Clamped) and node.operator.clamp != NO_CLAMP
        self.is_needed = has_activation and self.bounds != INT8_RANGE
        self.sources = ("simmer_clamp_s8.c",) if self.is_needed else ()
        self.statement_count = 2 if self.is_needed else 0

    def count_operations(self, core: Core) -> dict[str, float]:
        row_count = self.row_count if self.is_needed else 0
        simd_count, tail_count = _LANE_COUNTS.split_run(self.node.size // self.row_count, core)
        counts = {"rows": 1, "simd_iterations": simd_count, "scalar_elements": tail_count}
        return prefix_keys("clamp", {key: row_count * count for key, count in counts.items()})

    def emit(self, placement: Placement) -> list[str]:
        """Return the statement that clamps row y, if one is needed."""
        row, (low, high) = format_row_address(placement.output, self.row_count), self.bounds
        call = f"simmer_clamp_s8({row}, {placement.output.row_bytes}, {low}, {high});"
        return [call] if self.is_needed else []
