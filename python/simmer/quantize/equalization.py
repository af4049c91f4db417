"""Cross-layer equalization: scales up a layer's narrow channels, and divides the consumers' weights to match.

All channels of a tensor share one quantization scale, so a narrow channel is mostly quantization noise.
A tensor that is scaled is renamed, so that it is never compared with the original graph's tensor.
"""

import itertools
import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

import numpy as np

from simmer.graph import Graph, GraphBuilder, Node
from simmer.graph import operators as ops
from simmer.graph.passes.fold_normalization import broadcast_to_weights, scale_outputs
from simmer.int8.preprocessing import SATURATION_BOUNDS
from simmer.quantize.observers import ArraysByName, StatisticsByName

_ITERATION_COUNT = 3
_MAX_SCALE = 128.0
_HEADROOM = 1.5
"""The factor by which other images may exceed a channel's observed range."""
_MIN_NOISE_REDUCTION, _MIN_NOISE_REDUCTION_TO_SPLIT = 0.004**2, 0.01**2
"""The noise that equalization, or splitting a swish, must remove, as a fraction of the outputs' variance."""


@dataclass(frozen=True)
class _Region:
    """The tensors that a per-channel scale passes through, from a layer to the layers that invert it."""

    members: list[Node]
    consumers: list[tuple[Node, Node]]
    """Each inverting layer, with the member that it reads."""
    swish: Node | None
    """A member that is x * gate(x). A scale passes it once the gate is a separate layer that inverts it."""


class _Equalizer:
    """A graph's operators and statistics, updated with the scales that have been applied so far."""

    def __init__(self, graph: Graph, statistics: StatisticsByName, sensitivity: ArraysByName) -> None:
        self.layers = {node: node.operator for node in graph.nodes if isinstance(node.operator, ops.Weighted)}
        self.statistics, self.sensitivity = dict(statistics), dict(sensitivity)
        self.scaled_nodes: set[Node] = set()
        self.gate_scales: dict[Node, np.ndarray] = {}

    def estimate_noise(self, region: _Region, scale: np.ndarray) -> float:
        """Return the output variance added by quantizing `region` and its consumers' weights at `scale`."""
        total = 0.0
        for member in region.members:
            scales = _tile_scale(scale, member)
            step = np.ptp((self.statistics[member.name] * scales).bounds) / 255
            total += step**2 * np.sum(self.sensitivity[member.name] / scales**2)
        for consumer, member in region.consumers:
            scales = _tile_scale(scale, member)
            layer = _divide_inputs(self.layers[consumer], scales)
            variance = broadcast_to_weights(layer, (self.statistics[member.name] * scales).variance)
            filter_axes = tuple(range(1, layer.weight.ndim))
            steps = np.abs(layer.weight).max(axis=filter_axes) / 127
            input_power = np.broadcast_to(variance, layer.weight.shape).sum(axis=filter_axes)
            total += np.sum(self.sensitivity[consumer.name] * steps**2 * input_power)
        return float(total) / 12

    def apply_scale(self, region: _Region, scale: np.ndarray) -> None:
        first = region.members[0]
        layer = self.layers[first]
        if region.swish:
            self.gate_scales[region.swish] = scale
            lows = np.maximum(self.statistics[first.name].low * _HEADROOM, layer.clamp[0]) * scale
            layer = replace(layer, clamp=(min(float(lows.min()), layer.clamp[0]), math.inf))
        self.layers[first] = scale_outputs(layer, scale)
        for consumer, member in region.consumers:
            self.layers[consumer] = _divide_inputs(self.layers[consumer], _tile_scale(scale, member))
        for member in region.members:
            scales = _tile_scale(scale, member)
            self.statistics[member.name] *= scales
            self.sensitivity[member.name] = self.sensitivity[member.name] / scales**2
        self.scaled_nodes.update(region.members)

    def propose_scales(self, region: _Region) -> Iterator[np.ndarray]:
        """Yield candidate per-channel scales for `region`, starting with the identity."""
        channel_count = region.members[0].shape[-1]
        yield np.ones(channel_count, np.float32)
        # A swish's input is clipped just below zero, but needs a negative range once it is scaled.
        negative_fractions = (0.25, 1.0) if region.swish else (0.0,)
        for fraction, exponent in itertools.product(negative_fractions, (0.5, 0.75, 1.0)):
            scales = []
            for channels in (self.statistics[member.name] for member in region.members):
                low, high = channels.bounds
                low, high = min(low, -fraction * high) or -1, high or 1
                usage: np.ndarray = np.maximum(channels.high / high, channels.low / low)
                usage = usage.reshape(-1, channel_count).max(axis=0)
                max_scale: np.ndarray = 1 / (_HEADROOM * np.where(usage > 0, usage, 1))
                scales.append(max_scale.clip(1, _MAX_SCALE) ** exponent)
            yield from (scales[0], np.min(scales, axis=0))

    def rebuild_graph(self, graph: Graph) -> Graph:
        builder, names = GraphBuilder(), dict[str, str]()
        for node in graph.nodes:
            operator, inputs = self.layers.get(node, node.operator), [names[name] for name in node.inputs]
            if node in self.gate_scales:
                operator, inputs = (
                    ops.Mul(),
                    [*inputs, _add_gate(builder, node, self.gate_scales[node], *inputs)],
                )
            name = f"{node.name}/equalized" if node in self.scaled_nodes else node.name
            names[node.name] = builder.add(name, operator, *inputs)
        return builder.finish(*graph.outputs)


def equalize_channels(
    graph: Graph,
    statistics: StatisticsByName,
    sensitivity: ArraysByName,
    keep: Collection[str],
    add_layers: bool,
) -> Graph:
    """Return an equivalent graph, or `graph` itself if no scale helps. `add_layers` may split swishes."""
    equalizer = _Equalizer(graph, statistics, sensitivity)
    regions = [region for node in graph.nodes if (region := _find_region(graph, node, keep))]
    # Two regions can meet in a Mul, where scaling one frees range for the other, hence several iterations.
    for region in regions * _ITERATION_COUNT:
        if region.swish and (not add_layers or region.swish in equalizer.gate_scales):
            continue
        scales = list(equalizer.propose_scales(region))
        noises = [equalizer.estimate_noise(region, scale) for scale in scales]
        if noises[0] - min(noises) > (
            _MIN_NOISE_REDUCTION_TO_SPLIT if region.swish else _MIN_NOISE_REDUCTION
        ):
            equalizer.apply_scale(region, scales[np.argmin(noises)])
    return equalizer.rebuild_graph(graph) if equalizer.scaled_nodes else graph


def _find_region(graph: Graph, layer: Node, keep: Collection[str]) -> _Region | None:
    # Scaled channels stay within the tensor's bounds, so a clamp that includes zero does not affect them.
    if not isinstance(layer.operator, ops.Conv | ops.Linear) or np.clip(0, *layer.operator.clamp) != 0:
        return None
    members, consumers, swish = [layer], [], None
    for member in members:
        if member.name in keep or member.name in graph.outputs:
            return None
        for node in graph.consumers[member.name]:
            if isinstance(node.operator, ops.Conv | ops.Linear):
                consumers.append((node, member))
            elif node in members or node.inputs.count(member.name) > 1:
                return None
            elif _propagates_scale(node, member):
                members.append(node)
            elif _is_swish_after(layer, node) and graph.get_single_consumer(layer) is node:
                members.append(swish := node)
            else:
                return None
    return _Region(members, consumers, swish)


def _propagates_scale(node: Node, source: Node) -> bool:
    match node.operator:
        case ops.Clamped(clamp=clamp) if clamp != ops.NO_CLAMP:
            return False
        case ops.Mul():
            return node.shape[-1] == source.shape[-1]
        case ops.Reshape():
            return node.shape[-1] % source.shape[-1] == 0
        case ops.Pad(value=None):
            return node.operator.is_channelwise(source.shape)
    return node.operator.is_pooling and node.operator.is_channelwise(source.shape)


def _is_swish_after(layer: Node, node: Node) -> bool:
    match node.operator:
        case ops.Activation(function="hard_swish" | "silu" as function, clamp=ops.NO_CLAMP):
            return (
                isinstance(layer.operator, ops.Conv) and layer.operator.clamp == SATURATION_BOUNDS[function]
            )
    return False


def _tile_scale(scale: np.ndarray, node: Node) -> np.ndarray:
    """Repeat `scale` along the last axis of `node`, which may be a flattened feature map."""
    return np.tile(scale, node.shape[-1] // len(scale))


def _divide_inputs(layer: ops.Weighted, scales: np.ndarray) -> ops.Weighted:
    return replace(layer, weight=layer.weight / broadcast_to_weights(layer, scales))


def _add_gate(builder: GraphBuilder, swish: Node, scale: np.ndarray, source: str) -> str:
    """Add the gate of `swish` as layers that first divide `source` by `scale`, and return its name."""
    name, inverse = f"{swish.name}/gate", (1 / scale).reshape(-1, 1, 1, 1)
    if isinstance(swish.operator, ops.Activation) and swish.operator.function == "hard_swish":
        conv = ops.Conv(inverse / 6, np.full_like(scale, 0.5), groups=len(scale), clamp=(0.0, 1.0))
        return builder.add(name, conv, source)
    conv = ops.Conv(inverse, np.zeros_like(scale), groups=len(scale), clamp=SATURATION_BOUNDS["sigmoid"])
    return builder.add(name, ops.Activation("sigmoid"), builder.add(f"{name}/clipped", conv, source))
