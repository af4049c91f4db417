"""ONNX tensors as strided views of graph nodes, so that reshapes and transposes add no node until needed.

This turns NCHW into HWC without a transpose, and lets a linear layer's weights absorb a flatten's order.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from simmer.graph.operators import Shape

type Order = tuple[int, ...]
type Run = tuple[int, int]
"""An element count, and the stride between those elements in the node's tensor."""

NHWC = (0, 2, 3, 1)
"""The order that transposes NCHW to NHWC."""


def get_channels_last_order(rank: int) -> Order:
    return (0, *range(2, rank), 1)


def get_stored_shape(shape: Shape, order: Sequence[int]) -> Shape:
    """Return the shape of a node that stores the axes of `shape` in `order`, without the batch axis."""
    sizes = tuple(shape[axis] for axis in order)
    return sizes[1:] if len(sizes) > 1 and sizes[0] == 1 else sizes or (1,)


@dataclass(frozen=True)
class View:
    """An ONNX tensor with a batch size of 1. Nested loops over `runs` visit its elements in ONNX's order."""

    node: str
    shape: Shape
    runs: tuple[Run, ...]
    dtype: np.dtype

    @staticmethod
    def from_order(node: str, shape: Shape, order: Sequence[int], dtype: np.dtype) -> View:
        """Return the view of `shape` whose axes `node` stores in `order`."""
        strides = {
            axis: math.prod(shape[inner] for inner in order[index + 1 :]) for index, axis in enumerate(order)
        }
        return View(node, shape, _merge_runs((size, strides[axis]) for axis, size in enumerate(shape)), dtype)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_contiguous(self) -> bool:
        return len(self.runs) <= 1

    def reshape(self, shape: Iterable[int]) -> View:
        result = replace(self, shape=tuple(int(size) for size in shape))
        if result.size != self.size or min(result.shape, default=1) < 1:
            raise ValueError(f"cannot reshape {self.shape} to {result.shape}")
        return result

    def transpose(self, order: Sequence[int]) -> View | None:
        """Return the transposed view, or None if an earlier reshape made it inexpressible as runs."""
        axes = self.split_runs_by_axis()
        if axes is None:
            return None
        runs = _merge_runs(run for axis in order for run in axes[axis])
        return replace(self, shape=tuple(self.shape[axis] for axis in order), runs=runs)

    def split_runs_by_axis(self) -> list[list[Run]] | None:
        pending = list(reversed(self.runs))
        axes: list[list[Run]] = []
        for extent in self.shape:
            axes.append([])
            while extent > 1:
                size, stride = pending.pop()
                if extent % size and size % extent:
                    return None
                if size > extent:
                    pending.append((size // extent, stride))
                    size, stride = extent, stride * size // extent
                axes[-1].append((size, stride))
                extent //= size
        return axes

    def get_offsets(self) -> np.ndarray:
        """Return the offset in the node's flattened tensor of each element, in ONNX's order."""
        offsets = np.zeros(1, np.int64)
        for size, stride in self.runs:
            offsets = (offsets[:, None] + np.arange(size) * stride).ravel()
        return offsets


def _merge_runs(runs: Iterable[Run]) -> tuple[Run, ...]:
    merged: list[Run] = []
    for size, stride in runs:
        if size > 1 and merged and merged[-1][1] == size * stride:
            merged[-1] = (merged[-1][0] * size, stride)
        elif size > 1:
            merged.append((size, stride))
    return tuple(merged)
