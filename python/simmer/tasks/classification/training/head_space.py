"""The pooling, reduction and head that a candidate gets. Values from the options are never varied."""

import math
from dataclasses import replace
from typing import Literal

from simmer.graph import Graph
from simmer.graph.operators import Shape
from simmer.options import Options
from simmer.reduction.attach import attach_placeholder_head
from simmer.reduction.design import Design
from simmer.search.width_allocator import HeadCostModel

MIN_RANK, MAX_RANK = 16, 128
"""The limits on the default rank, which otherwise just exceeds the number of classes."""
POOL_SIDES = (2, 4)
"""Variants pool to these sizes, for data in which the position of a feature matters."""


def read_head_options(options: Options, default_head: Literal["fnn", "linear"] = "fnn") -> Design:
    """Return the reduction and head that `options` name. Three ranks imply HOSVD."""
    reduction = options.reduction or ("hosvd" if len(options.rank or ()) == 3 else "pod")
    head = options.head or default_head
    return Design(reduction, options.rank, head, None, options.head_depth or 1, options.head_width)


class HeadSpace:
    def __init__(self, options: Options, class_count: int, image_count: int) -> None:
        self._options, self._class_count, self._image_count = options, class_count, image_count

    def get_minimal_config(self, cut: Shape) -> Design:
        """Return a global pool, a low rank and a linear head, which leaves the flash to the pre-model.

        Raises InputError if the options cannot be met at this cut.
        """
        options = self._options
        config = read_head_options(options, "fnn" if options.head_width or options.head_depth else "linear")
        if config.reduction != "hosvd":
            rank = options.rank or (min(max(4 * (self._class_count // 4 + 1), MIN_RANK), MAX_RANK),)
            cells = math.ceil(math.sqrt(rank[0] / cut[-1])) if options.rank else 1
            config = replace(config, rank=rank, pool=(cells, cells) if len(cut) == 3 else None)
        self.clamp_rank(config, cut).resolve_ranks(cut, self._image_count)
        return config

    def list_variants(self, config: Design, cut: Shape) -> list[Design]:
        """Return the designs that differ from `config` in one choice."""
        options, variants = self._options, []
        if config.reduction == "pod" and not options.reduction:
            variants.append(replace(config, reduction="as"))
        if config.rank and not options.rank and config.head != "pce":
            variants.append(replace(config, rank=(2 * config.rank[0],)))
        if config.pool == (1, 1):
            variants += [replace(config, pool=(side, side)) for side in POOL_SIDES if side <= min(cut[:2])]
        if config.head == "linear":
            variants.append(replace(config, head="fnn"))
        return variants

    def clamp_rank(self, config: Design, cut: Shape) -> Design:
        """Return `config` with a default rank lowered to what the cut and the image count allow."""
        if self._options.rank or not config.rank:
            return config
        feature_count = _count_cells(config, cut) * cut[-1]
        return replace(config, rank=(min(config.rank[0], feature_count, self._image_count),))

    def build_cost_model(self, config: Design, cut: Shape) -> HeadCostModel:
        def attach(premodel: Graph) -> Graph:
            clamped = self.clamp_rank(config, premodel[premodel.outputs[0]].shape)
            return attach_placeholder_head(premodel, clamped, self._class_count)

        cells, min_rank = _count_cells(config, cut), (self._options.rank or (1,))[0]
        if config.reduction == "hosvd":
            return HeadCostModel(attach, config.resolve_ranks(cut)[-1], min_rank)
        return HeadCostModel(
            attach, cells * self.clamp_rank(config, cut).resolve_ranks(cut)[0], math.ceil(min_rank / cells)
        )


def _count_cells(config: Design, cut: Shape) -> int:
    return math.prod(map(min, config.pool, cut, strict=False)) if config.pool else math.prod(cut[:-1])
