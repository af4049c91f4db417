"""Reads a `torch.utils.data.Dataset`, or any sequence, of (image, label) pairs, without importing torch."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from PIL import Image

from simmer.data.classes import encode_labels, find_class_indices
from simmer.data.image_store import Transform
from simmer.data.normalization import RAW, UNIT, Normalization
from simmer.data.pictures import convert_channels, get_pixels
from simmer.data.raw_dataset import RawDataset, RawSplit
from simmer.data.signatures import compute_signatures
from simmer.data.split_names import SplitName, match_split_name
from simmer.errors import InputError
from simmer.log import track_progress

_RANGE_TOLERANCE = 0.01


def read_torch_datasets(source: Any, fallback: Normalization | None) -> RawDataset:
    """Read `source`, which is one dataset or a mapping from split names to datasets.

    Normalized images are converted back to pixels with the dataset's `Normalize`, or else with `fallback`.
    """
    datasets = _get_datasets_by_split(source)
    primary: SplitName = "train" if "train" in datasets else next(iter(datasets))
    splits = {name: _scan_dataset(dataset, fallback) for name, dataset in datasets.items()}
    classes = _get_classes(datasets[primary])
    labels = {name: _remap_labels(splits[name].labels, datasets[name], classes) for name in datasets}
    labels, classes = encode_labels(labels, classes, "the Dataset")

    images = splits[primary].images
    assert isinstance(images, _DatasetImages)
    is_unit_range = images.normalization is None and _convert_to_array(images.dataset[0][0]).dtype.kind == "f"
    normalization = UNIT if is_unit_range else _find_normalization(datasets[primary])
    splits = {name: replace(split, labels=labels[name]) for name, split in splits.items()}
    return RawDataset(splits, classes, normalization)


def _get_datasets_by_split(source: Any) -> dict[SplitName, Any]:
    datasets: dict[SplitName, Any] = {}
    for key, dataset in (source if isinstance(source, Mapping) else {"train": source}).items():
        if (name := match_split_name(key)) is None:
            raise InputError(f"{key!r} is not a split; use train, val and test")
        if not (hasattr(dataset, "__getitem__") and hasattr(dataset, "__len__") and len(dataset)):
            raise InputError(f"the data must be a path or a Dataset with items, not {type(dataset).__name__}")
        datasets[name] = dataset
    if not datasets:
        raise InputError("the data has no splits; map train, and optionally val and test, to a Dataset each")
    return datasets


def _remap_labels(labels: np.ndarray, dataset: Any, classes: tuple[str, ...] | None) -> np.ndarray:
    """Convert `labels` to indices into `classes`. An `ImageFolder` that lacks a class has shifted indices."""
    dataset_classes = _get_classes(dataset)
    if not (dataset_classes and classes) or dataset_classes == classes:
        return labels
    (indices,) = encode_labels({None: labels}, dataset_classes, "the Dataset")[0].values()
    return find_class_indices(dataset_classes, classes, "the training classes")[indices]


@dataclass(frozen=True)
class _DatasetImages:
    """The `ImageSource` of `dataset`, which inverts the `normalization` that the dataset applies."""

    dataset: Any
    normalization: Normalization | None

    def __len__(self) -> int:
        return len(self.dataset)

    def read(self, indices: np.ndarray, channels: int, transform: Transform) -> Iterable[np.ndarray]:
        return (transform(convert_channels(self._read_pixels(index), channels)) for index in indices.tolist())

    @cached_property
    def signatures(self) -> np.ndarray:
        """These take a second pass over `dataset`, because the first one determines `normalization`."""
        indices = track_progress(range(len(self)), "Computing image signatures")
        return np.array([compute_signatures(self._read_pixels(index)) for index in indices])

    def _read_pixels(self, index: int) -> np.ndarray:
        values = _convert_to_array(self.dataset[index][0])
        if values.dtype == np.uint8:
            return values
        mean, std = self.normalization or UNIT
        return np.rint((values * np.array(std) + np.array(mean)).clip(0, 1) * 255).astype(np.uint8)


def _scan_dataset(dataset: Any, fallback: Normalization | None) -> RawSplit:
    labels, shapes, minimum, maximum, digest = [], [], 0.0, 0.0, hashlib.sha256()
    for index in track_progress(range(len(dataset)), "Reading the dataset"):
        item = dataset[index]
        if not isinstance(item, tuple | list) or len(item) < 2:
            raise InputError(f"item {index} of the Dataset is not an (image, label) pair")
        values = _convert_to_array(item[0])
        if values.dtype != np.uint8:
            minimum, maximum = min(minimum, float(values.min())), max(maximum, float(values.max()))
        labels.append(np.asarray(item[1]))
        if labels[-1].shape != labels[0].shape:
            raise InputError(f"item {index} of the Dataset has another label shape; each needs one class")
        shapes.append(values.shape)
        digest.update(values.tobytes())
    normalization = _find_normalization(dataset)
    if normalization is None and (minimum < -_RANGE_TOLERANCE or maximum > 1 + _RANGE_TOLERANCE):
        normalization = fallback if minimum < 0 else RAW
        if normalization is None or maximum > 255:
            raise InputError(
                f"the Dataset's images range from {minimum:.3g} to {maximum:.3g}; pass raw pixels, or the "
                "mean and std that they were normalized with"
            )
    if normalization:
        normalization.require_channel_count(shapes[0][2])
    return RawSplit(_DatasetImages(dataset, normalization), np.array(labels), shapes, digest.digest())


def _convert_to_array(image: Any) -> np.ndarray:
    """Return `image` as height x width x channels. A tensor is channels-first, an array channels-last."""
    if isinstance(image, Image.Image):
        return get_pixels(image)
    values = np.asarray(image)
    if values.ndim not in (2, 3):
        raise InputError(f"the Dataset has an image of shape {values.shape}; it needs two or three axes")
    is_channels_first = values.ndim == 3 and not isinstance(image, np.ndarray)
    return np.moveaxis(values, 0, 2) if is_channels_first else np.atleast_3d(values)


def _unwrap_subset(dataset: Any) -> Any:
    return _unwrap_subset(dataset.dataset) if hasattr(dataset, "indices") else dataset


def _get_classes(dataset: Any) -> tuple[str, ...] | None:
    return tuple(map(str, getattr(_unwrap_subset(dataset), "classes", ()))) or None


def _find_normalization(dataset: Any) -> Normalization | None:
    transform = getattr(_unwrap_subset(dataset), "transform", None)
    for step in getattr(transform, "transforms", [transform]):
        if hasattr(step, "mean") and hasattr(step, "std"):
            mean, std = (tuple(np.ravel(values).tolist()) for values in (step.mean, step.std))
            return Normalization.from_values(mean, std)
    return None
