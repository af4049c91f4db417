"""The common part of the scalar and DSP kernels, which generate a microkernel for each layer's shape."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from simmer.codegen.c_syntax import format_guarded
from simmer.codegen.costs.cost_table import load_cost_table, sum_costs
from simmer.codegen.kernels.clamp import INT8_RANGE
from simmer.codegen.kernels.conv.base import ConvKernel
from simmer.codegen.kernels.conv.spec import ConvSpec
from simmer.codegen.rounding import ceil_div, round_up
from simmer.cores import Core


class Microkernel(NamedTuple):
    """A function that a macro of the runtime defines. Layers with the same arguments share it."""

    macro: str
    arguments: Mapping[str, int]
    """The macro's arguments in order, under the labels that they have in the function's name."""
    components: Mapping[str, float]
    """The number of each component in its code, by cost table key."""

    @property
    def name(self) -> str:
        return "_".join([self.macro.lower(), *(f"{label}{value}" for label, value in self.arguments.items())])


class Unrolling(NamedTuple):
    """`peeled_count` K blocks of straight-line code, then a loop over `unroll_factor` K blocks."""

    peeled_count: int
    iteration_count: int
    unroll_factor: int

    @classmethod
    def from_limit(cls, block_count: int, limit: int, multiple: int = 1) -> Self:
        """Return the fewest iterations with code for at most `limit` K blocks, in units of `multiple`."""
        limit = round_up(limit, multiple)
        if block_count <= limit:
            return cls(block_count, 0, 0)
        for factor in range(limit - multiple, 0, -multiple):
            if (block_count - multiple) % factor + multiple + factor <= limit:
                break
        iteration_count = (block_count - multiple) // factor
        return cls(block_count - iteration_count * factor, iteration_count, factor)


class ScalarKernel(ConvKernel):
    """A kernel that saturates to int8, after which `simmer_clamp_rows` applies any tighter activation."""

    microkernel: Microkernel

    def __init__(self, spec: ConvSpec, core: Core, *extra_sources: str) -> None:
        super().__init__(spec, core)
        self.needs_clamp = spec.activation_range != INT8_RANGE
        self.sources += extra_sources
        if self.needs_clamp:
            self.sources += ("simmer_clamp_rows.c", "simmer_clamp_rows.h")

    @cached_property
    def pad_values(self) -> np.ndarray | None:
        """The pad values in the input's data type, with a spare byte for word loads."""
        if not self.spec.is_padded:
            return None
        values = np.full(self.spec.input_channels + 1, self.spec.input_zero_point, np.int8)
        if self.layer.pad_values is not None:
            values[:-1] = self.layer.pad_values
        return values ^ np.int8(self.spec.input_xor_mask)

    @cached_property
    def shared_code_bytes(self) -> Mapping[str, int]:
        unit_bytes = load_cost_table(self.core).microkernel_bytes[self.family]
        microkernel_bytes = math.ceil(sum_costs(unit_bytes, self.microkernel.components))
        return {**super().shared_code_bytes, self.microkernel.name: microkernel_bytes}

    def count_clamp_operations(self) -> dict[str, int]:
        row_count = self.row_count if self.needs_clamp else 0
        word_count, tail_bytes = divmod(self.layer.output.size // self.row_count, 4)
        return {
            "clamp_rows": row_count,
            "clamp_words": row_count * word_count,
            "clamp_tail_bytes": row_count * tail_bytes,
        }

    def list_call_heights(self, call_count: int) -> list[int]:
        """Return the rows of positions, before pooling, that each of `call_count` calls computes."""
        height, stripe_height = self.spec.height, self.contract.stripe_height * self.spec.pool_size
        call_height = ceil_div(ceil_div(height, stripe_height), call_count) * stripe_height
        return [min(call_height, height - first_row) for first_row in range(0, height, call_height)]

    def emit_microkernel(self) -> str:
        name, arguments = self.microkernel.name, ", ".join(map(str, self.microkernel.arguments.values()))
        return format_guarded(name, f"{self.microkernel.macro}({name}, {arguments})")

    def emit_calls(self, symbol: str) -> list[str]:
        calls = super().emit_calls(symbol)
        if self.needs_clamp:
            calls.append(f"simmer_clamp_rows(&{symbol}_layer.window, arena, first_row, end_row);")
        return calls
