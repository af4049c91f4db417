"""Rows of data as tensors on a device: shuffled for training, or in order for inference."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import numpy as np
import torch

from simmer.data.dataset import Split
from simmer.training import distributed
from simmer.training.balance import draw_balanced_indices

INFERENCE_BATCH_VALUES = {"cpu": 200_000, "cuda": 4_000_000}
"""An inference batch has this many input values. On a CPU, the activations then stay near the cache size."""
RESIDENT_FRACTION = 0.25
"""A column is copied to the GPU if it takes at most this fraction of the free memory."""


class Rows(Protocol):
    """A column that returns a NumPy batch for an array of row indices."""

    def __len__(self) -> int: ...

    def __getitem__(self, indices: Any, /) -> np.ndarray: ...


type Column = torch.Tensor | Split | Rows


def take_rows(column: Column, indices: torch.Tensor, device: torch.device) -> torch.Tensor:
    if isinstance(column, torch.Tensor):
        return column[indices.to(column.device)].to(device)
    positions = indices.cpu().numpy()
    rows = column.pictures(positions) if isinstance(column, Split) else column[positions]
    return torch.from_numpy(np.require(rows, requirements=("C", "W"))).to(device)


def iterate_batches(
    column: Column, device: torch.device, batch_size: int | None = None, rows: range | None = None
) -> Iterator[torch.Tensor]:
    """Yield the `rows` of `column`, by default all of them, in order."""
    rows = range(len(column)) if rows is None else rows
    batch_size = batch_size or get_inference_batch_size(column, device)
    for start in rows[::batch_size]:
        yield take_rows(column, torch.arange(start, min(start + batch_size, rows.stop)), device)


def get_inference_batch_size(column: Column, device: torch.device) -> int:
    return max(1, INFERENCE_BATCH_VALUES[device.type] // _get_first_row(column).numel())


def make_resident(column: Column, device: torch.device) -> Column:
    """Return `column` as a GPU tensor if it fits, so that a step does not wait for a copy."""
    if device.type != "cuda" or (isinstance(column, torch.Tensor) and column.is_cuda):
        return column
    if len(column) * _get_first_row(column).nbytes > RESIDENT_FRACTION * torch.cuda.mem_get_info(device)[0]:
        return column
    return torch.cat(list(iterate_batches(column, device)))


def _get_first_row(column: Column) -> torch.Tensor:
    return take_rows(column, torch.zeros(1, dtype=torch.long), torch.device("cpu"))


class Batches:
    """Shuffles `columns` together into batches of equal size. Under `torchrun`, each process gets a shard.

    With `class_labels`, an epoch repeats rows of rare classes and skips rows of frequent ones.
    """

    def __init__(
        self,
        columns: Sequence[Column],
        batch_size: int,
        device: torch.device,
        class_labels: np.ndarray | None = None,
    ) -> None:
        row_count = len(columns[0])
        if any(len(column) != row_count for column in columns):
            raise ValueError(f"columns of different lengths: {[len(column) for column in columns]}")
        self.columns, self.device = [make_resident(column, device) for column in columns], device
        self._labels = np.zeros(row_count, int) if class_labels is None else class_labels
        # Batch normalization needs two rows in each process.
        self._shard_size = max(2, min(batch_size, row_count) // distributed.get_world_size())

    def __len__(self) -> int:
        """Return the number of batches in an epoch."""
        return math.ceil(len(self._labels) / (self._shard_size * distributed.get_world_size()))

    def iterate_epoch(self, seed: int, first: int = 0) -> Iterator[tuple[torch.Tensor, ...]]:
        """Yield the batches from index `first` on. The last is filled from the start of the order."""
        shape = len(self), distributed.get_world_size(), self._shard_size
        table = np.resize(draw_balanced_indices(self._labels, seed), shape)
        for indices in torch.from_numpy(table[first:, distributed.get_rank()]).to(self.device):
            yield tuple(take_rows(column, indices, self.device) for column in self.columns)
