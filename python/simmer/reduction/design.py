"""The configuration of the layers after the pre-model: pooling, a reduction layer and a head."""

import math
from dataclasses import dataclass
from typing import Literal

from simmer.errors import InputError
from simmer.graph.operators import Pair, Shape

DEFAULT_RANK = 50
DEFAULT_HOSVD_RANKS = {"fnn": (35, 3, 3), "linear": (35, 3, 3), "pce": (16, 2, 2)}
"""A PCE's size is quadratic in its input size, so its core tensor is smaller."""
MAX_PCE_INPUT_COUNT = 512


@dataclass(frozen=True)
class Design:
    reduction: Literal["pod", "as", "hosvd"] | None = "pod"
    """With None, the head reads the features directly."""
    rank: tuple[int, ...] | None = None
    """For HOSVD, (channels, height, width) or (channels,). None is the paper's rank, clamped to fit."""
    head: Literal["fnn", "pce", "linear"] = "fnn"
    pool: Pair | None = None
    """The height and width to which the feature map is first average-pooled."""
    head_depth: int = 1
    head_width: int | None = None

    def get_hidden_width(self, class_count: int) -> int:
        return self.head_width or max(10, 2 * class_count)

    def resolve_ranks(self, cut_shape: Shape, sample_count: float = math.inf) -> tuple[int, ...]:
        """Return the size of z, or for HOSVD the rank of each axis. Raise InputError if they are invalid."""
        if len(cut_shape) != 3 and (self.pool or self.reduction == "hosvd"):
            raise InputError(
                f"the cut has shape {cut_shape}, which is not a feature map, so it has no axes to reduce; "
                "use an earlier --cut, or --reduction pod"
            )
        shape = (*map(min, self.pool, cut_shape, strict=False), cut_shape[2]) if self.pool else cut_shape
        if self.reduction is None:
            ranks: tuple[int, ...] = (math.prod(shape),)
        elif self.reduction == "hosvd":
            ranks = self._resolve_axis_ranks(shape)
        else:
            ranks = (self._resolve_vector_rank(math.prod(shape), sample_count),)
        if self.head == "pce" and math.prod(ranks) > MAX_PCE_INPUT_COUNT:
            raise InputError(
                f"a PCE head takes at most {MAX_PCE_INPUT_COUNT} values, and this reduction outputs "
                f"{math.prod(ranks):,}; lower --rank, or use --head fnn"
            )
        return ranks

    def check_sample_count(self, sample_count: float) -> None:
        """Raise InputError if `rank` is invalid for `sample_count` training images at any cut."""
        if self.rank and self.reduction in ("pod", "as"):
            if len(self.rank) != 1:
                raise InputError(f"--reduction {self.reduction} takes one --rank, not {len(self.rank)}")
            _check_rank(self.rank[0], sample_count, "training images")

    def _resolve_vector_rank(self, feature_count: int, sample_count: float) -> int:
        if self.rank is None:
            return int(min(DEFAULT_RANK, feature_count, sample_count))
        self.check_sample_count(sample_count)
        _check_rank(self.rank[0], feature_count, "values at the cut")
        return self.rank[0]

    def _resolve_axis_ranks(self, shape: Shape) -> tuple[int, ...]:
        requested, sizes = self.rank or (), (shape[2], shape[0], shape[1])
        if len(requested) not in (0, 1, 3):
            raise InputError(
                "--reduction hosvd takes a --rank for channels, height and width, such as 35,3,3"
            )
        for rank, size, axis in zip(requested, sizes, ("channels", "rows", "columns"), strict=False):
            _check_rank(rank, size, f"{axis} of the feature map at the cut")
        defaults = tuple(map(min, DEFAULT_HOSVD_RANKS[self.head], sizes, strict=True))
        channels, height, width = (*requested, *defaults[len(requested) :])
        return height, width, channels


def _check_rank(rank: int, limit: float, limit_name: str) -> None:
    if rank > limit:
        raise InputError(f"rank {rank} is above the {limit} {limit_name}; lower --rank to at most {limit}")
