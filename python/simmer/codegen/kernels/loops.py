"""Builds the C loop nests that iterate over several tensors, each with its own strides."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from simmer.codegen import c_syntax
from simmer.codegen.kernels.base import Placement, View
from simmer.cores import CORES, Core
from simmer.graph.operators import Shape

NO_SIMD_LOOP = 1 << 30
"""A lane count above any run length, so that all elements fall to the scalar loop."""


class LaneCounts(NamedTuple):
    """The elements in one iteration of a C function's SIMD loop, on each instruction set."""

    thumb1: int
    thumb2: int
    dsp: int
    helium: int
    neon: int

    def split_run(self, length: int, core: Core) -> tuple[int, int]:
        """Return the SIMD iterations and remaining elements in `length` elements, as `core` is modeled."""
        return divmod(length, getattr(self, CORES[core.cost_table_name].instruction_set))


class Axis(NamedTuple):
    size: int
    strides: tuple[int, ...]
    """In bytes, one for each tensor."""


def compute_strides(shape: Shape) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def coalesce_axes(shape: Shape, *tensor_strides: Sequence[int]) -> list[Axis]:
    """Return the fewest axes, and at least one, that visit the same elements in the same order."""
    axes: list[Axis] = []
    for size, *strides in zip(shape, *tensor_strides, strict=True):
        if axes and size > 1 and axes[-1].strides == tuple(stride * size for stride in strides):
            axes[-1] = Axis(axes[-1].size * size, tuple(strides))
        elif size > 1:
            axes.append(Axis(size, tuple(strides)))
    return axes or [Axis(1, (1,) * len(tensor_strides))]


def count_iterations(axes: Sequence[Axis]) -> int:
    return math.prod(axis.size for axis in axes)


def format_offset(axes: Sequence[Axis], tensor_index: int, counter: str = "i") -> str:
    """Return the terms to append to a tensor's address inside `format_loops`."""
    strides = (axis.strides[tensor_index] for axis in axes)
    return "".join(f" + {counter}{level} * {stride}" for level, stride in enumerate(strides) if stride)


def format_loops(axes: Sequence[Axis], body: Sequence[str], counter: str = "i") -> list[str]:
    lines = list(body)
    for level, axis in reversed(list(enumerate(axes))):
        index = f"{counter}{level}"
        lines = c_syntax.format_block(f"for (int32_t {index} = 0; {index} < {axis.size}; {index}++)", lines)
    return lines


def format_address(view: View | None) -> str:
    assert view is not None
    return f"(int8_t *)arena + {view.offset}"


def format_row_address(view: View | None, row_count: int, y: str = "y") -> str:
    """Return the address of row `y` of a tensor that has `row_count` rows."""
    assert view is not None
    if view.ring_rows == 1:
        return format_address(view)
    row_index = y if view.ring_rows == row_count else f"(uint32_t){y} % {view.ring_rows}"
    return f"{format_address(view)} + {row_index} * {view.row_bytes}"


def format_scratch_address(placement: Placement, c_type: str) -> str:
    return f"({c_type} *)(void *)(arena + {placement.scratch_offset})"


def format_row_loop(body: Sequence[str]) -> list[str]:
    return c_syntax.format_block("for (int y = first_row; y < end_row; y++)", body)


def format_row_function(symbol: str, body: Sequence[str]) -> str:
    return c_syntax.format_function(symbol, format_row_loop(body))
