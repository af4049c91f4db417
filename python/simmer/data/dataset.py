"""A labeled dataset and its three splits. Labels are class indices, or the `GroundTruth` of a detector."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from simmer.data.classes import find_class_indices
from simmer.data.ground_truth import GroundTruth, Indices
from simmer.data.image_store import ImageStore
from simmer.data.normalization import Normalization
from simmer.data.resize import Size


@dataclass(frozen=True, eq=False)
class Split[Labels: (np.ndarray, GroundTruth)]:
    """The images at the indices `rows` of `store`, with one entry of `labels` for each."""

    store: ImageStore
    rows: np.ndarray
    labels: Labels

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def size(self) -> Size:
        return self.store.size

    @property
    def signatures(self) -> np.ndarray:
        """One row for each image, computed from the original and so independent of `size`."""
        return self.store.originals.signatures[self.rows]

    def pictures(self, indices: Indices) -> np.ndarray:
        """Return the images at `indices` as uint8, count x height x width x channels."""
        return self.store.read_images(self.rows[indices])

    def iterate_batches(self, batch_size: int) -> Iterator[tuple[np.ndarray, Labels]]:
        for start in range(0, len(self), batch_size):
            indices = slice(start, start + batch_size)
            yield self.pictures(indices), self.labels[indices]

    def resized(self, size: Size, channels: int | None = None) -> Self:
        return replace(self, store=self.store.resized((size[0], size[1]), channels or self.store.channels))

    def select_rows(self, indices: Indices) -> Self:
        return replace(self, rows=self.rows[indices], labels=self.labels[indices])

    def sample(self, count: int, seed: int) -> Self:
        """Return at most `count` images, drawn without replacement and in random order."""
        return self.select_rows(np.random.default_rng(seed).permutation(len(self))[:count])


@dataclass(frozen=True, eq=False)
class Dataset[Labels: (np.ndarray, GroundTruth)]:
    """Model selection uses `validation`. `test` is only scored."""

    train: Split[Labels]
    validation: Split[Labels]
    test: Split[Labels]
    classes: tuple[str, ...]
    fingerprint: str
    """A hash that changes when the images or labels do."""
    unsplit: Split[Labels] | None = None
    """Every image, if the data had no splits and Simmer drew all three."""
    normalization: Normalization | None = None
    """The normalization that a torch `Dataset` applied, and that reading it inverted."""
    excluded_image_count: int = 0
    """The number of images removed from `test` because they match training or validation images."""

    @property
    def size(self) -> Size:
        return self.train.size

    @property
    def channels(self) -> int:
        return self.train.store.channels

    def resized(self, size: Size, channels: int | None = None) -> Self:
        return replace(self, **{name: split.resized(size, channels) for name, split in self._splits.items()})

    def register_cache_sizes(self, sizes: Sequence[Size]) -> None:
        """Cache each image at `sizes` too when it is first read, so that it is decoded only once."""
        for split in self._splits.values():
            split.store.register_cache_sizes(sizes)

    def with_classes(self, classes: Sequence[str]) -> Self:
        """Return this data with its labels converted to indices into `classes`, matching classes by name."""
        indices = find_class_indices(self.classes, classes, "the network's labels")

        def remap_labels(labels: Labels) -> Labels:
            return labels.remap_classes(indices) if isinstance(labels, GroundTruth) else indices[labels]

        splits: dict[str, Any] = {
            name: replace(split, labels=remap_labels(split.labels)) for name, split in self._splits.items()
        }
        return replace(self, classes=tuple(classes), **splits)

    @property
    def _splits(self) -> dict[str, Any]:
        return {name: split for name, split in vars(self).items() if isinstance(split, Split)}
