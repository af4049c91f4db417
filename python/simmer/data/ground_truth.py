"""The ground-truth boxes of a detection split, which are its `labels`: one float32 row per box."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

type Indices = np.ndarray | list[int] | slice

LABEL, KIND, CORNERS = 0, 1, slice(2, 6)
"""The columns. Corners are left, top, right and bottom, as fractions of the upright image."""
COLUMN_COUNT = 6

EMPTY, PLAIN, DIFFICULT, CROWD = range(4)
"""Values of `KIND`. `EMPTY` is padding. Evaluation ignores difficult boxes and crowds."""

_MIN_SLOT_LIMIT = 32
_SLOTS_PER_MEAN_BOX = 4


class GroundTruth:
    """A ragged array of images x boxes x `COLUMN_COUNT`. Subsets share the rows of each image."""

    def __init__(self, boxes_by_image: Iterable[np.ndarray]) -> None:
        self._boxes = np.fromiter(boxes_by_image, object)

    def __len__(self) -> int:
        return len(self._boxes)

    def __iter__(self) -> Iterator[np.ndarray]:
        return iter(self._boxes)

    def __getitem__(self, indices: int | Indices) -> Any:
        """Return the rows of one image for an integer, or a subset for an array, list, slice or mask."""
        selected = self._boxes[indices]
        return GroundTruth(selected) if selected.dtype == object else selected

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        """Pad every image with `EMPTY` rows to the box count of the densest."""
        padded = np.zeros((len(self), max(map(len, self), default=0), COLUMN_COUNT), dtype or np.float32)
        for slots, boxes in zip(padded, self, strict=True):
            slots[: len(boxes)] = boxes
        return padded

    def remap_classes(self, class_indices: np.ndarray) -> GroundTruth:
        """Return a copy in which each label `i` is `class_indices[i]`."""
        remapped = GroundTruth(boxes.copy() for boxes in self)
        for boxes in remapped:
            boxes[:, LABEL] = class_indices[boxes[:, LABEL].astype(int)]
        return remapped


def has_plain_box(labels: Iterable[np.ndarray]) -> bool:
    return any((boxes[:, KIND] == PLAIN).any() for boxes in labels)


def build_training_samples(labels: GroundTruth | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the image index and the padded boxes of each sample, in memory linear in images plus boxes.

    A training step needs one shape for all batches, and its cost grows with the slot count. An image with
    far more boxes than the mean therefore becomes several samples, each with one horizontal band of its
    boxes. The boxes above and below the band become two crowds, so that they are not learned as background.
    """
    slot_limit = max(_MIN_SLOT_LIMIT, _SLOTS_PER_MEAN_BOX * sum(map(len, labels)) // max(len(labels), 1))
    samples = [
        (index, sample)
        for index, boxes in enumerate(labels)
        for sample in ([boxes] if len(boxes) <= slot_limit else _split_into_bands(boxes, slot_limit - 2))
    ]
    image_indices = np.array([index for index, _ in samples], int)
    return image_indices, np.asarray(GroundTruth(rows for _, rows in samples))


def _split_into_bands(boxes: np.ndarray, max_box_count: int) -> Iterator[np.ndarray]:
    by_top = boxes[np.argsort(boxes[:, CORNERS][:, 1], kind="stable")]
    bands = np.array_split(by_top, -(-len(boxes) // max_box_count))
    crowds = np.array([_make_crowd(band) for band in bands])
    for index, band in enumerate(bands):
        yield np.vstack([band, *map(_make_crowd, filter(len, (crowds[:index], crowds[index + 1 :])))])


def _make_crowd(boxes: np.ndarray) -> np.ndarray:
    """Return the row of one crowd that covers all of `boxes`."""
    corners = boxes[:, CORNERS]
    return np.array([0, CROWD, *corners[:, :2].min(axis=0), *corners[:, 2:].max(axis=0)], np.float32)
