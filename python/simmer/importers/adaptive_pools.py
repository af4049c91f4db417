"""Translations of PyTorch's adaptive pools into ONNX operators that the C runtime supports.

The exporter's own translation uses Gather where the output size does not divide the input size.
"""

import math
from typing import Any

import torch
from onnxscript import opset18 as op


def _translate_average_pool(source: Any, output_size: list[int]) -> Any:
    return _translate_pool(source, output_size, op.GlobalAveragePool, op.AveragePool)


def _translate_max_pool(source: Any, output_size: list[int]) -> Any:
    """Return the pooled tensor and a placeholder for the indices, which the graph does not compute."""
    pooled = _translate_pool(
        source, output_size, op.GlobalMaxPool, lambda part, **window: op.MaxPool(part, **window)[0]
    )
    return pooled, op.Shape(pooled)


def _translate_pool(source: Any, output_size: list[int], global_pool: Any, pool: Any) -> Any:
    extents = list(source.shape[-2:])
    if tuple(output_size) == (1, 1):
        return global_pool(source)
    if extents == list(output_size):
        return op.Identity(source)
    if all(extent % bin_count == 0 for extent, bin_count in zip(extents, output_size, strict=True)):
        window = [extent // bin_count for extent, bin_count in zip(extents, output_size, strict=True)]
        return pool(source, kernel_shape=window, strides=window)
    for axis, extent, bin_count in zip((2, 3), extents, output_size, strict=True):
        bins = []
        for bin_index in range(bin_count):
            start, end = bin_index * extent // bin_count, math.ceil((bin_index + 1) * extent / bin_count)
            bounds: Any = [start], [end], [axis]
            region = op.Slice(source, *bounds)
            bins.append(pool(region, kernel_shape=[end - start, 1] if axis == 2 else [1, end - start]))
        source = op.Concat(*bins, axis=axis)
    return source


TRANSLATIONS: dict[Any, Any] = {
    torch.ops.aten.adaptive_avg_pool2d.default: _translate_average_pool,
    torch.ops.aten._adaptive_avg_pool2d.default: _translate_average_pool,
    torch.ops.aten.adaptive_max_pool2d.default: _translate_max_pool,
}
