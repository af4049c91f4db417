"""The order of a kernel's reads and writes: all that the planner assumes when tensors share memory."""

from typing import NamedTuple

from simmer.graph.operators import Conv, Operator, Pool


class ReceptiveField(NamedTuple):
    """Output row y reads `extent` input rows from `y * stride + first`, clipped to the input."""

    stride: int
    first: int
    extent: int


class AccessContract(NamedTuple):
    """The guarantees of a kernel, on every instruction set that its C can be compiled for.

    1. A call starts on a multiple of `stripe_height`. It writes only its output rows and scratch memory.
    2. Its result depends only on the input rows in the `receptive_fields` of those output rows.
    3. If no tensor is a ring buffer, then after the first write to a stripe, the result no longer depends on
       input rows before the stripe's receptive field. The order of accesses within a stripe is unspecified.
    4. With `in_place`, the output may have the same address as an input of the same size.

    Clauses 1 and 2 permit ring buffers, and overlap from one call to the next. Clause 3 permits overlap
    within a call: a stripe may overwrite the input rows that only earlier stripes read.
    """

    receptive_fields: tuple[ReceptiveField, ...]
    """One for each input of the layer. They are the same for all kernels of a layer."""
    stripe_height: int = 1
    in_place: bool = False


def get_receptive_field(operator: Operator, is_pooled: bool = False) -> ReceptiveField:
    """Return the rows of a sliding window, or else one row. `is_pooled` adds a fused 2 x 2 pool."""
    if not isinstance(operator, Conv | Pool):
        return ReceptiveField(1, 0, 1)
    dilation = operator.dilation[0] if isinstance(operator, Conv) else 1
    stride, extent = operator.stride[0], (operator.window[0] - 1) * dilation + 1
    if is_pooled:
        stride, extent = 2 * stride, extent + stride
    return ReceptiveField(stride, -operator.padding[0][0], extent)
