"""The result of every reader of classification data: images and labels, before resizing and splitting."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from simmer.data.image_store import ImageSource
from simmer.data.normalization import Normalization
from simmer.data.resize import Size
from simmer.data.split_names import SplitName

_MAX_NATIVE_SIZE = 256
_MAX_DEFAULT_SIZE = 224


@dataclass(frozen=True, eq=False)
class RawSplit:
    """`shapes` has the height, width and channels of each image, or one entry if they are all equal."""

    images: ImageSource
    labels: np.ndarray
    shapes: Sequence[tuple[int, ...]]
    digest: bytes


@dataclass(frozen=True, eq=False)
class RawDataset:
    splits: dict[SplitName, RawSplit]
    classes: tuple[str, ...]
    normalization: Normalization | None = None

    def choose_shape(self) -> tuple[Size, int]:
        """Return a size and channel count: the images' if all have one small size, and otherwise a square."""
        shapes = np.concatenate([np.array(split.shapes) for split in self.splits.values()])
        sizes, channels = shapes[:, :2], int(shapes[:, 2].max())
        if (sizes == sizes[0]).all() and sizes.max() <= _MAX_NATIVE_SIZE:
            return (int(sizes[0, 0]), int(sizes[0, 1])), channels
        size = min(int(np.median(sizes.min(axis=1))), _MAX_DEFAULT_SIZE)
        return (size, size), channels
