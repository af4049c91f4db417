"""A streaming low-rank sketch of a matrix that does not fit in memory."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch

from simmer.training import distributed

BUFFER_VALUE_COUNT = 1 << 26
"""The approximate maximum size of a sketch's buffer, which limits its row count for wide rows."""


@dataclass(frozen=True)
class Subspace:
    """An orthonormal n x r `basis`, at least r descending `singular_values`, and |A|_F^2 as `energy`."""

    basis: torch.Tensor
    singular_values: torch.Tensor
    energy: float


class Sketch:
    """Buffers rows, and compresses them to their `size` leading directions whenever the buffer is full.

    With `shrink` this is Frequent Directions, which subtracts the smallest retained squared singular value
    from all. Then for the streamed A, the sketch B and any k < size, 0 <= A'A - B'B <= |A - A_k|_F^2 / (size
    - k).
    """

    def __init__(self, size: int, width: int, device: torch.device, shrink: bool = False) -> None:
        self.size, self.shrink = size, shrink
        capacity = max(2 * size, min(3 * size, BUFFER_VALUE_COUNT // width))
        self._buffer = torch.empty(capacity, width, device=device)
        self._row_count = 0
        self._energy = torch.zeros((), dtype=torch.float64, device=device)

    @classmethod
    def from_batches(cls, batches: Iterable[torch.Tensor], rank: int, shrink: bool = False) -> Sketch:
        """Sketch the flattened rows of all processes' `batches`, with more than `rank` directions."""
        sketch = None
        for batch in batches:
            if sketch is None:
                width = batch[0].numel()
                size = max(rank + 8, min(max(4 * rank, 128), BUFFER_VALUE_COUNT // (2 * width)))
                sketch = cls(size, width, batch.device, shrink)
            sketch.add(batch.flatten(1))
        if sketch is None:
            raise ValueError("there are no snapshots")
        sketch._merge_processes()
        return sketch

    @property
    def rows(self) -> torch.Tensor:
        return self._buffer[: self._row_count]

    def add(self, rows: torch.Tensor) -> None:
        rows = rows.detach().float()
        self._energy += rows.square().sum()
        self._insert(rows)

    def compute_subspace(self, rank: int) -> Subspace:
        if rank > min(self.rows.shape):
            raise ValueError(
                f"rank {rank} needs as many snapshots and values; there are {tuple(self.rows.shape)}"
            )
        if self._row_count > self.size:
            self._compress(shrink=False)
        vectors, values, _ = torch.linalg.svd(self.rows.T, full_matrices=False)
        return Subspace(normalize_signs(vectors[:, :rank]), values, float(self._energy))

    def _insert(self, rows: torch.Tensor) -> None:
        while len(rows):
            if self._row_count == len(self._buffer):
                self._compress(self.shrink)
            count = min(len(rows), len(self._buffer) - self._row_count)
            self._buffer[self._row_count : self._row_count + count] = rows[:count]
            self._row_count, rows = self._row_count + count, rows[count:]

    def _compress(self, shrink: bool) -> None:
        """Truncate the SVD, computed from the smaller Gram matrix for speed."""
        rows = self.rows
        is_wide = len(rows) <= rows.shape[1]
        gram = rows @ rows.T if is_wide else rows.T @ rows
        squares, vectors = compute_leading_eigenvectors(gram, self.size)
        compressed = vectors.T @ rows if is_wide else vectors.T * squares.sqrt()[:, None]
        if shrink and len(compressed) == self.size:
            compressed *= (1 - squares[-1] / squares.clamp(min=1e-37)).clamp(min=0).sqrt()[:, None]
        self._row_count = 0
        self._insert(compressed)

    def _merge_processes(self) -> None:
        """Insert the rows of all processes' sketches, which preserves the error bound."""
        if distributed.get_world_size() > 1:
            rows = distributed.all_gather(self.rows.clone())
            distributed.all_reduce_sum(self._energy)
            self._row_count = 0
            self._insert(rows)


def compute_leading_eigenvectors(gram: torch.Tensor, count: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Return up to `count` eigenvalues in descending order, and their eigenvectors as columns."""
    values, vectors = torch.linalg.eigh(gram.double())
    return values.flip(0)[:count].clamp(min=0).float(), vectors.flip(1)[:, :count].float()


def normalize_signs(basis: torch.Tensor) -> torch.Tensor:
    """Make each column's entry of largest magnitude positive, since a singular vector's sign is arbitrary."""
    return basis * basis.gather(0, basis.abs().argmax(dim=0, keepdim=True)).sign()
