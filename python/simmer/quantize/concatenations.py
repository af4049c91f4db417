"""Separates the inputs of a concatenation whose ranges differ too much to share one int8 scale."""

import math
from collections.abc import Collection, Sequence
from itertools import groupby

import numpy as np
import torch

from simmer.errors import SimmerError
from simmer.graph import Graph, Node
from simmer.graph import operators as ops
from simmer.graph.passes.distribute import distribute_over_concat
from simmer.graph.rewrite import GraphRewriter
from simmer.int8.qparams import MIN_RANGE_WIDTH
from simmer.int8.shared_qparams import find_shared_qparams_groups
from simmer.quantize.observers import observe_channels, observe_sensitivity, sample_evenly

_MAX_RANGE_RATIO = 8
"""Tensors whose ranges are within this factor may share a scale: the narrowest keeps 32 of the 256 levels."""
_MAX_NOISE, _MAX_NOISE_IF_INSEPARABLE = 0.02, 0.05
"""The error that rounding one part may cause, as a fraction of the standard deviation of the outputs."""
_SAMPLE_IMAGE_COUNT = 32


def separate_concatenations(
    graph: Graph,
    batches: Sequence[np.ndarray | torch.Tensor],
    device: torch.device,
    keep: Collection[str] = (),
    add_layers: bool = True,
    split_outputs: bool = False,
) -> Graph:
    """Return an equivalent float graph in which no shared scale causes a significant error in the outputs.

    With `split_outputs`, an output that joins such parts becomes one output for each. Without `add_layers`,
    only the concatenations that would otherwise be rejected are separated. Raise SimmerError for one that
    cannot be separated.
    """
    if not any(isinstance(node.operator, ops.Concat) for node in graph.nodes):
        return graph
    sample = [sample_evenly([torch.as_tensor(batch) for batch in batches], _SAMPLE_IMAGE_COUNT)]
    max_noise = _MAX_NOISE if add_layers else _MAX_NOISE_IF_INSEPARABLE
    transposed_names: set[str] = set()
    while True:
        levels, noises = _measure_parts(graph, sample, device)
        lossy = {name: levels[name] for name, noise in noises.items() if noise > max_noise}
        rewriter, is_changed = _distribute_consumers(graph, lossy, keep, transposed_names)
        if not is_changed:
            break
        graph = rewriter.finish()
    if split_outputs:
        outputs = [part for name in graph.outputs for part in _list_parts(rewriter, name, lossy)]
        if tuple(outputs) != graph.outputs:
            graph = rewriter.finish().extract_prefix(*dict.fromkeys(outputs))
            return separate_concatenations(graph, sample, device, keep, add_layers, split_outputs)
    for name, noise in noises.items():
        if noise > _MAX_NOISE_IF_INSEPARABLE:
            raise SimmerError(
                f"concatenation {name!r} joins tensors whose ranges differ by more than a factor of "
                f"{_MAX_RANGE_RATIO ** max(levels[name])}, so one int8 scale loses the narrowest. Scale them "
                "to similar ranges, or return them as separate outputs"
            )
    return graph


def _measure_parts(
    graph: Graph, sample: list[torch.Tensor], device: torch.device
) -> tuple[dict[str, list[int]], dict[str, float]]:
    """Return the level of each input, and the output noise, of the concatenations whose levels differ.

    An input's level is the number of times that its range can grow by `_MAX_RANGE_RATIO` within the shared
    range. The noise is infinite where the narrow values reach an output without being mixed with the others.
    """
    statistics = observe_channels(graph, sample, device)
    widths = {name: float(np.ptp(channels.bounds)) for name, channels in statistics.items()}
    levels, steps = {}, {}
    for group in find_shared_qparams_groups(graph):
        width = max(widths[node.name] for node in group)
        for node in group:
            ratios = [width / widths[name] if widths[name] > MIN_RANGE_WIDTH else 1 for name in node.inputs]
            if isinstance(node.operator, ops.Concat):
                part_levels = [int(math.log(ratio, _MAX_RANGE_RATIO)) for ratio in ratios]
                if len(set(part_levels)) > 1:
                    levels[node.name], steps[node.name] = part_levels, width / 255
    if not levels:
        return {}, {}
    unmixed_names = set(graph.outputs)
    for node in reversed(graph.nodes):
        if node.name in unmixed_names and not node.operator.mixes_channels:
            unmixed_names.update(node.inputs)
    sensitivity, noises = observe_sensitivity(graph, sample, device), {}
    for name, part_levels in levels.items():
        narrow_parts = [part for part, level in zip(graph[name].inputs, part_levels, strict=True) if level]
        noise_gain = sum(float(sensitivity[part].sum()) for part in narrow_parts)
        noises[name] = math.inf if name in unmixed_names else steps[name] * math.sqrt(noise_gain / 12)
    return levels, noises


def _distribute_consumers(
    graph: Graph, lossy: dict[str, list[int]], keep: Collection[str], transposed_names: set[str]
) -> tuple[GraphRewriter, bool]:
    """Move each concatenation in `lossy` past its consumers, and return whether any was moved.

    `transposed_names` collects the nested concatenations whose axes were exchanged, which is done only once.
    """
    rewriter, is_changed, concats = GraphRewriter(graph, keep), False, dict[str, Node]()
    for node in graph.nodes:
        names = node.inputs
        if isinstance(node.operator, ops.Linear) and _is_flattening(source := rewriter[names[0]]):
            names = source.inputs
        concat = next((concats[name] for name in names if name in concats), None)
        if concat and node.name not in transposed_names and distribute_over_concat(rewriter, node, concat):
            is_changed = True
            if isinstance(node.operator, ops.Concat) and vars(node.operator) != vars(concat.operator):
                transposed_names.add(node.name)
        elif node.name in lossy and node.name not in keep:
            runs = groupby(zip(node.inputs, lossy[node.name], strict=True), key=lambda pair: pair[1])
            parts = [
                rewriter.insert(f"{node.name}/part", node.operator, *run) if len(run) > 1 else run[0]
                for run in ([name for name, _ in pairs] for _, pairs in runs)
            ]
            rewriter.set(node, node.operator, parts)
            concats[node.name] = rewriter[node.name]
    return rewriter, is_changed


def _is_flattening(node: Node) -> bool:
    return isinstance(node.operator, ops.Reshape) and len(node.shape) == 1


def _list_parts(rewriter: GraphRewriter, name: str, lossy: Collection[str]) -> list[str]:
    """Return the tensors that replace the output `name` once it is no longer joined by any of `lossy`."""
    node = rewriter[name]
    if not isinstance(node.operator, ops.Concat | ops.Reshape | ops.Transpose):
        return [name]
    parts = [part for source in node.inputs for part in _list_parts(rewriter, source, lossy)]
    return parts if name in lossy or tuple(parts) != node.inputs else [name]
