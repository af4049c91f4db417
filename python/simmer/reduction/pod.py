"""Proper orthogonal decomposition (POD): the leading singular vectors of a layer's outputs."""

from collections.abc import Iterable

import torch

from simmer.reduction.sketch import Sketch, Subspace, compute_leading_eigenvectors, normalize_signs
from simmer.training import distributed


@torch.no_grad()
def pod(batches: Iterable[torch.Tensor], rank: int, refine: bool = False) -> Subspace:
    """Return the `rank` leading singular vectors of the snapshots, which are streamed as `batches`.

    One pass maintains a truncated SVD with several times `rank` directions. With `refine`, a second pass
    finds the best vectors in their span, with exact singular values. Under `torchrun`, each process passes
    its own batches and all return the same result.
    """
    sketch = Sketch.from_batches(batches, rank)
    if not refine:
        return sketch.compute_subspace(rank)
    coarse = sketch.compute_subspace(max(rank, min(sketch.size, *sketch.rows.shape)))
    del sketch
    gram = coarse.basis.new_zeros(coarse.basis.shape[1], coarse.basis.shape[1], dtype=torch.float64)
    for batch in batches:
        coefficients = (batch.flatten(1).float() @ coarse.basis).double()
        gram += coefficients.T @ coefficients
    squares, vectors = compute_leading_eigenvectors(distributed.all_reduce_sum(gram), len(gram))
    return Subspace(normalize_signs(coarse.basis @ vectors[:, :rank]), squares.sqrt(), coarse.energy)
