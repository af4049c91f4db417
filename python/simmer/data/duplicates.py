"""Groups of near-duplicate images, and the records by which a model recognizes its training images."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from simmer.data.dataset import Dataset, Split
from simmer.data.signatures import MAX_LEVEL, find_near_pairs, quantize_signatures, view_rows

_COPY_LEVEL = 3
"""The radius of this level covers re-encoding and resizing. The wider ones also cover slight motion."""
_MIN_ISOLATED_FRACTION = 0.8
"""A group is isolated if it is at least this fraction of the group that twice the radius gives."""
_MIN_SCENE_IMAGE_COUNT = 8
_MAX_GROUP_IMAGE_COUNT = 1000
_MAX_CLASS_FRACTION = 0.75


class Grouping(NamedTuple):
    groups: np.ndarray
    """For each image, the index of its group's representative, which does not depend on the images' order."""
    levels: np.ndarray
    """For each image, the signature level at which its group was formed."""


def get_class_indices(split: Split) -> np.ndarray:
    """Return the class of each image in `split`. All images of a detection dataset count as one class."""
    labels = split.labels
    is_class = isinstance(labels, np.ndarray) and labels.ndim == 1 and labels.dtype.kind == "i"
    return labels if is_class else np.zeros(len(split), np.int64)


def group_duplicates(splits: Sequence[Split]) -> Grouping:
    """Group the images of `splits`, concatenated, that are connected by a chain of near-duplicates.

    The radius starts wide and is halved for a group until the group is isolated from the other images, or
    until `_COPY_LEVEL`. A fixed camera makes distinct images look alike even there, so the radius of such a
    scene is halved further, until its parts are no larger than sets of copies.
    """
    signatures = np.concatenate([split.signatures for split in splits])
    _, first_rows, inverse = np.unique(view_rows(signatures), return_index=True, return_inverse=True)
    classes = np.concatenate([get_class_indices(split) for split in splits])[first_rows]
    signatures, class_sizes = signatures[first_rows], np.bincount(classes)
    groups, levels = np.zeros(len(first_rows), np.int64), np.zeros(len(first_rows), np.uint8)
    pending, parent_sizes = np.arange(len(first_rows)), np.full(len(first_rows), np.inf)
    for level in range(MAX_LEVEL + 1):
        if not len(pending):
            break
        components = _find_components(quantize_signatures(signatures[pending], level))
        groups[pending] = pending[np.unique(components, return_index=True)[1][components]]
        levels[pending], sizes = level, np.bincount(components)[components]
        if level > _COPY_LEVEL:
            is_final = sizes <= (parent_sizes[pending] // 10).clip(2, _MIN_SCENE_IMAGE_COUNT)
        else:
            is_final = ~_find_scenes(components, classes[pending], class_sizes)[components]
            if level < _COPY_LEVEL:
                is_final &= sizes >= _MIN_ISOLATED_FRACTION * parent_sizes[pending]
            parent_sizes[pending] = sizes
        pending = pending[~is_final]
    return Grouping(first_rows[groups[inverse]], levels[inverse])


def count_duplicates(data: Dataset) -> dict[str, int]:
    """Count, by split name, the images that nearly duplicate an earlier one of that or an earlier split."""
    splits = {"train": data.train, "validation": data.validation, "test": data.test}
    groups = group_duplicates(list(splits.values())).groups
    is_duplicate = np.ones(len(groups), bool)
    is_duplicate[np.unique(groups, return_index=True)[1]] = False
    parts = np.split(is_duplicate, np.cumsum([len(data.train), len(data.validation)]))
    return {name: int(part.sum()) for name, part in zip(splits, parts, strict=True)}


def record_images(splits: Sequence[Split]) -> np.ndarray:
    """Return a uint8 row for each image of `splits`: its level, then its signature's code at that level."""
    levels = group_duplicates(splits).levels
    # A scene's groups form at about the distance between its distinct images, which must not match.
    levels += (levels > _COPY_LEVEL) & (levels < MAX_LEVEL)
    signatures = np.concatenate([split.signatures for split in splits])
    return np.column_stack([levels, quantize_signatures(signatures, levels)])


def find_recorded_images(split: Split, records: np.ndarray) -> np.ndarray:
    """Return whether each image of `split` is in `records`, or is a near-duplicate of one that is."""
    is_recorded = np.zeros(len(split), bool)
    for level in np.unique(records[:, 0]).tolist():
        codes, references = quantize_signatures(split.signatures, level), records[records[:, 0] == level, 1:]
        is_recorded |= np.isin(view_rows(codes), view_rows(references))
        remaining = np.flatnonzero(~is_recorded)
        for rows, _ in find_near_pairs(codes[remaining], references):
            is_recorded[remaining[rows]] = True
    return is_recorded


def _find_components(codes: np.ndarray) -> np.ndarray:
    """Return the connected component of each of `codes`, numbered from 0."""
    codes, components = np.unique(view_rows(codes), return_inverse=True)
    codes = codes.view(np.uint8).reshape(len(codes), -1)
    merged = np.arange(len(codes))
    for left, right in find_near_pairs(codes, codes):
        edges = sparse.coo_array((np.ones(len(left), bool), (merged[left], merged[right])), (len(codes),) * 2)
        merged = connected_components(edges, directed=False)[1][merged]
    return np.unique(merged, return_inverse=True)[1][components]


def _find_scenes(components: np.ndarray, classes: np.ndarray, class_sizes: np.ndarray) -> np.ndarray:
    """Return whether each component is a scene: it is huge, holds most of a class, or mixes classes."""
    sizes = np.bincount(components)
    counts = sparse.csr_array((np.ones(len(classes)), (components, classes)), (len(sizes), len(class_sizes)))
    class_fractions = counts.multiply(1 / class_sizes.clip(1)).max(axis=1).toarray()
    is_mixed = counts.max(axis=1).toarray() <= _MAX_CLASS_FRACTION * sizes
    is_scene = (class_fractions > _MAX_CLASS_FRACTION) | is_mixed | (sizes > _MAX_GROUP_IMAGE_COUNT)
    return is_scene & (sizes >= _MIN_SCENE_IMAGE_COUNT)
