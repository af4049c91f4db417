"""Chooses the range, and so the qparams, of every tensor, by minimizing the error on its histogram."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from simmer.graph import Graph, Node, Quantization
from simmer.graph import operators as ops
from simmer.int8.assemble import QParamsByName
from simmer.int8.qparams import MIN_RANGE_WIDTH, choose_qparams
from simmer.int8.shared_qparams import find_shared_qparams_groups, get_fixed_qparams
from simmer.quantize.observers import BIN_COUNT, StatisticsByName, observe_histograms
from simmer.quantize.weights import compute_term_scales

_RANGE_FRACTIONS = np.geomspace(1, 1 / 16, 96)
"""The candidate fractions of the observed range to keep, on each side of zero."""
_CLIPPING_WEIGHT = 4.0
"""The weight of the clipping error, which is biased and affects the most important values."""
_MAX_MULTIPLIER = 64
"""Some runtimes reject a requantization multiplier of 256, and a large one overflows int32."""


def calibrate_qparams(
    graph: Graph, statistics: StatisticsByName, batches: Sequence[torch.Tensor], device: torch.device
) -> QParamsByName:
    groups = {group[0]: group for group in find_shared_qparams_groups(graph)}
    bounds, operands = {}, {}
    for first, group in groups.items():
        lows, highs = zip(*(statistics[node.name].bounds for node in group), strict=True)
        bounds[first] = min(lows), max(highs)
        if _can_clip(graph, group) and np.ptp(bounds[first]) > MIN_RANGE_WIDTH:
            operands[first] = [node.name for node in group if _is_arithmetic_operand(graph, node)]
    histogram_bounds = {name: bounds[first] for first, names in operands.items() for name in names}
    histograms = observe_histograms(graph, batches, device, histogram_bounds)
    for first, names in operands.items():
        bounds[first] = find_min_error_range(np.sum([histograms[name] for name in names], 0), *bounds[first])
    qparams: dict[str, Quantization] = {}
    for first, group in groups.items():
        qparams |= {node.name: get_fixed_qparams(first) or choose_qparams(*bounds[first]) for node in group}
    return enforce_min_scales(graph, qparams)


def _can_clip(graph: Graph, group: list[Node]) -> bool:
    """Return False for constants, fixed qparams and outputs, whose largest scores must stay distinct."""
    needs_range = any(node.name in graph.outputs or isinstance(node.operator, ops.Constant) for node in group)
    return not needs_range and get_fixed_qparams(group[0]) is None


def _is_arithmetic_operand(graph: Graph, node: Node) -> bool:
    return not all(consumer.operator.copies_values for consumer in graph.consumers[node.name])


def find_min_error_range(histogram: np.ndarray, low: float, high: float) -> tuple[float, float]:
    """Return the range within `low` to `high` with the minimum sum of rounding and clipping error."""
    bin_width = (high - low) / BIN_COUNT
    centers = low + (np.arange(BIN_COUNT) + 0.5) * bin_width
    lows, highs = low * _RANGE_FRACTIONS, high * _RANGE_FRACTIONS
    error_below = (lows[:, None] - centers).clip(min=0) ** 2 @ histogram
    error_above = (centers - highs[:, None]).clip(min=0) ** 2 @ histogram
    # Zero is represented exactly, and after a ReLU most values are zero.
    nonzero_count = histogram[np.abs(centers) > bin_width].sum()
    rounding_error = nonzero_count * np.square((highs - lows[:, None]) / 255) / 12
    error = rounding_error + _CLIPPING_WEIGHT * (error_below[:, None] + error_above)
    row, column = np.unravel_index(error.argmin(), error.shape)
    return float(lows[row]), float(highs[column])


def enforce_min_scales(graph: Graph, qparams: QParamsByName) -> QParamsByName:
    """Return `qparams` with each scale raised until its layer's multiplier is at most `_MAX_MULTIPLIER`."""
    qparams = dict(qparams)
    groups = {node.name: group for group in find_shared_qparams_groups(graph) for node in group}
    for node in graph.nodes:
        if node.inputs and not node.operator.shares_qparams and not get_fixed_qparams(node):
            sources = [qparams[name] for name in node.inputs]
            min_scale = _compute_accumulator_scale(node.operator, sources) / _MAX_MULTIPLIER
            if qparams[node.name].scale < min_scale:
                widened = replace(qparams[node.name], scale=float(np.float32(min_scale)))
                qparams.update((member.name, widened) for member in groups[node.name])
    return qparams


def _compute_accumulator_scale(operator: ops.Operator, sources: list[Quantization]) -> float:
    if isinstance(operator, ops.Weighted):
        max_weights = np.abs(operator.weight).max(axis=0).ravel()
        return float((max_weights * compute_term_scales(operator, sources[0])).max()) / 127
    if isinstance(operator, ops.Mul):
        return sources[0].scale * sources[1].scale
    return max(source.scale for source in sources)
