"""Ranking of topologies from their shapes alone.

The penalties are heuristics for small CNNs, and only select the candidates for successive halving. Each
selection penalizes similar topologies, so that the candidates are diverse.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from simmer.budget import Budget
from simmer.graph import Graph
from simmer.graph import operators as ops
from simmer.search import graph_edits
from simmer.search.width_allocator import Widths
from simmer.search.widths import Sizer
from simmer.tasks.classification.training.topologies import Topology

WIDTH_PER_LAYER = 6.0
"""Small networks do best when they are about this many times as wide as deep."""
LAST_MAP_SIDES = (3.0, 8.0)
"""Smaller last maps are mostly padding, and the cells of larger ones see too little of the image."""
DETAIL_SIDE = 96
"""Below this many pixels, a smaller input loses detail quickly."""
SIMILARITY_PENALTY = 0.12
"""The penalty for each trait that a topology shares with one already selected."""


@dataclass(frozen=True)
class RankedTopology:
    topology: Topology
    penalty: float
    traits: tuple[tuple[str, object], ...]


def compute_resolution_penalty(premodel: Graph, teacher_size: ops.Shape) -> float:
    """Return the penalty for a small input, and for a last feature map outside `LAST_MAP_SIDES`."""
    side, teacher_side = min(premodel.input.shape[:2]), min(teacher_size)
    maps = [node for node in premodel.nodes if graph_edits.is_feature_map(node)] or [premodel.input]
    last_side = math.sqrt(math.prod(maps[-1].shape[:2]))
    too_small, too_large = math.log2(LAST_MAP_SIDES[0] / last_side), math.log2(last_side / LAST_MAP_SIDES[1])
    lost_detail = math.log2(min(teacher_side, DETAIL_SIDE) / side)
    shrinkage = math.log2(teacher_side / side)
    return 1.5 * max(too_small, too_large, 0) ** 2 + 2 * max(lost_detail, 0) + 0.15 * max(shrinkage, 0)


def score_topology(
    topology: Topology, sizer: Sizer, budget: Budget, cycles_per_mac: float, resolution_penalty: float
) -> RankedTopology | None:
    """Return the penalty of `topology`, or None if even its estimated costs exceed `budget`."""
    graph = sizer.groups.graph
    widths = _estimate_widths(sizer, budget, cycles_per_mac)
    if widths is None or graph.input.size > (budget.ram_bytes or math.inf):
        return None
    convolutions = [node for node in graph.nodes if graph_edits.is_spatial_convolution(node)]
    layers = convolutions or [graph[graph.outputs[0]]]
    layer_widths = [widths.get(sizer.groups.tensor_groups[node.name][0], node.shape[-1]) for node in layers]
    mean_width = np.exp(np.log(layer_widths).mean())
    # A shortcut bypasses about two layers, which then count as one.
    depth = max(1, len(layers) - sum(isinstance(node.operator, ops.Add) for node in graph.nodes))
    log_width_depth_ratio = math.log2(mean_width / depth / WIDTH_PER_LAYER)
    usage = sizer.allocator.compute_usage(widths, budget, cycles_per_mac)
    unused_penalty = sum(math.log2(fraction) ** 2 for fraction in usage if fraction)
    traits = {
        "size": topology.size,
        "layers": len(layers),
        "edits": (topology.stem, topology.depth),
        "end": (topology.end, topology.pointwise_end),
    }
    penalty = resolution_penalty + log_width_depth_ratio**2 + unused_penalty
    return RankedTopology(topology, penalty, tuple(traits.items()))


def order_by_diversity(ranked_topologies: Sequence[RankedTopology]) -> Iterator[Topology]:
    remaining, trait_counts = list(ranked_topologies), Counter[tuple[str, object]]()

    def get_penalty(ranked: RankedTopology) -> float:
        return ranked.penalty + SIMILARITY_PENALTY * sum(trait_counts[trait] for trait in ranked.traits)

    while remaining:
        remaining.remove(best := min(remaining, key=get_penalty))
        trait_counts.update(best.traits)
        yield best.topology


def _estimate_widths(sizer: Sizer, budget: Budget, cycles_per_mac: float) -> Widths | None:
    growth = sizer.allocator

    def can_fit(widths: Widths) -> bool:
        return max(growth.compute_usage(widths, budget, cycles_per_mac)) <= 1

    if can_fit(growth.max_widths):
        return growth.max_widths
    last = growth.min_widths
    if not can_fit(last):
        return None
    for _, widths in growth.iterate_steps(last, budget, cycles_per_mac):
        if not can_fit(widths):
            break
        last = widths
    return last
