"""The reduction layers, as torch modules that can also append themselves to a graph."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import nn

from simmer.graph import GraphBuilder
from simmer.graph import operators as ops
from simmer.reduction.sketch import compute_leading_eigenvectors, normalize_signs
from simmer.training import distributed

REDUCTION = "reduction"
"""The prefix of the names of a reduction layer's nodes."""
MIN_STD_FRACTION = 1e-3
"""A standard deviation below this fraction of the largest is less than one int8 quantization step."""


def to_array(tensor: torch.Tensor) -> np.ndarray:
    return tensor.detach().float().cpu().numpy().copy()


def to_linear_operator(layer: nn.Linear) -> ops.Linear:
    return ops.Linear(to_array(layer.weight), to_array(layer.bias))


def append_flatten(builder: GraphBuilder, name: str, source: str) -> str:
    node = builder[source]
    return source if len(node.shape) == 1 else builder.add(name, ops.Reshape((node.size,)), source)


def compute_column_stds(values: torch.Tensor) -> torch.Tensor:
    """Return each column's standard deviation, or the largest for one that contains only rounding noise."""
    std = values.std(dim=0, correction=0)
    max_std = float(std.max()) or 1.0
    return std.where(std > MIN_STD_FRACTION * max_std, max_std)


def _build_linear(basis: torch.Tensor) -> nn.Linear:
    layer = nn.Linear(basis.shape[0], basis.shape[1], device="meta")
    layer.weight = nn.Parameter(basis.T.clone(memory_format=torch.contiguous_format))
    layer.bias = nn.Parameter(basis.new_zeros(basis.shape[1]))
    return layer


def _fold_standardization(layer: nn.Linear, mean: torch.Tensor, std: torch.Tensor) -> None:
    layer.weight.div_(std[:, None])
    layer.bias.sub_(mean).div_(std)


class Projection(nn.Module):
    """Computes z = W'x + b of the flattened x. W is initialized to `basis`, which is n x r."""

    def __init__(self, basis: torch.Tensor) -> None:
        super().__init__()
        self.linear = _build_linear(basis)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return self.linear(features.flatten(1))

    @torch.no_grad()
    def standardize(self, z: torch.Tensor) -> torch.Tensor:
        """Fold the mean and standard deviation of the outputs `z` into W and b. Return the new outputs."""
        mean, std = z.mean(dim=0), compute_column_stds(z)
        _fold_standardization(self.linear, mean, std)
        return (z - mean) / std

    def append_to(self, builder: GraphBuilder, source: str) -> str:
        source = append_flatten(builder, f"{REDUCTION}_input", source)
        return builder.add(REDUCTION, to_linear_operator(self.linear), source)


class Hosvd(nn.Module):
    """Multiplies each axis i of a feature map by `bases[i]`, which is the axis size x its rank.

    Each step reduces the last axis, after moving the previous one to the front. The core tensor is flattened.
    """

    def __init__(self, bases: Sequence[torch.Tensor]) -> None:
        super().__init__()
        self._layers = [_build_linear(basis) for basis in reversed(bases)]
        self.layers = nn.ModuleList(self._layers)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        for step, layer in enumerate(self._layers):
            features = layer(features.movedim(-1, 1) if step else features)
        return features.flatten(1)

    @torch.no_grad()
    def standardize(self, z: torch.Tensor) -> torch.Tensor:
        """Normalize the outputs `z` with one scale for each index of each axis. Return the new outputs."""
        ranks = [layer.out_features for layer in self._layers]
        # The last layer's axis is last in the core tensor, after the other axes in reverse order.
        core = z.view(len(z), *reversed(ranks[:-1]), ranks[-1])
        axes = [*range(len(ranks) - 1, 0, -1), len(ranks)]
        for layer, axis in zip(self._layers, axes, strict=True):
            moved = core.movedim(axis, -1)
            scale = compute_column_stds(torch.cat([moved, -moved]).flatten(0, -2))
            _fold_standardization(layer, torch.zeros_like(scale), scale)
            core = (moved / scale).movedim(-1, axis)
        return core.flatten(1)

    def append_to(self, builder: GraphBuilder, source: str) -> str:
        last = len(self._layers) - 1
        for step, layer in enumerate(self._layers):
            if step:
                source = builder.add(f"{REDUCTION}_turn{step}", ops.Transpose((last, *range(last))), source)
            source = builder.add(f"{REDUCTION}_axis{last - step}", to_linear_operator(layer), source)
        return append_flatten(builder, REDUCTION, source)


@torch.no_grad()
def hosvd(batches: Iterable[torch.Tensor], ranks: Sequence[int]) -> tuple[Hosvd, list[torch.Tensor]]:
    """Return the layer and each axis's singular values, from one pass over `batches` of feature maps."""
    grams: dict[int, torch.Tensor] = {}
    for batch in batches:
        for axis, size in enumerate(batch.shape[1:]):
            fibers = batch.float().movedim(axis + 1, -1).reshape(-1, size)
            grams[axis] = (fibers.T @ fibers).double() + grams.get(axis, 0)
    totals = map(distributed.all_reduce_sum, grams.values())
    spectra = [compute_leading_eigenvectors(gram, len(gram)) for gram in totals]
    bases = [normalize_signs(vectors[:, :rank]) for (_, vectors), rank in zip(spectra, ranks, strict=True)]
    return Hosvd(bases), [squares.sqrt() for squares, _ in spectra]
