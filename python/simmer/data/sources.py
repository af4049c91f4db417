"""Loads a classifier's `--data`, in any supported format, as a `Dataset`."""

import hashlib
import os
from pathlib import Path
from typing import Any

import numpy as np

from simmer.data.dataset import Dataset, Split
from simmer.data.formats.arrays import find_idx_files, read_idx, read_npz
from simmer.data.formats.class_directories import read_class_directories
from simmer.data.formats.torch_dataset import read_torch_datasets
from simmer.data.image_store import ImageStore
from simmer.data.normalization import Normalization
from simmer.data.raw_dataset import RawDataset
from simmer.data.splits import complete_splits
from simmer.errors import InputError
from simmer.files import expand_user_path


def load_data(
    source: Any, seed: int = 0, channels: int | None = None, normalization: Normalization | None = None
) -> Dataset[np.ndarray]:
    """Read and validate all of `source`, a path or torch datasets, so that bad files fail before training.

    `seed` draws the missing splits. `normalization` is inverted if a torch dataset's images are normalized.
    """
    is_path = isinstance(source, str | os.PathLike)
    raw = _read_path(expand_user_path(source)) if is_path else read_torch_datasets(source, normalization)
    size, native_channels = raw.choose_shape()
    splits, digest = {}, hashlib.sha256(repr(raw.classes).encode())
    for name, split in sorted(raw.splits.items()):
        store = ImageStore(split.images, size, channels or native_channels)
        splits[name] = Split(store, np.arange(len(split.labels)), split.labels)
        digest.update(name.encode() + split.digest + split.labels.tobytes())
    unsplit = splits["train"] if list(splits) == ["train"] else None
    return Dataset(
        *complete_splits(splits, seed), raw.classes, digest.hexdigest(), unsplit, raw.normalization
    )


def _read_path(path: Path) -> RawDataset:
    if not path.exists():
        raise InputError(f"the data {path} does not exist")
    if path.is_dir():
        return read_idx(path) if find_idx_files(path) else read_class_directories(path)
    if path.suffix.lower() == ".npz":
        return read_npz(path)
    if path in find_idx_files(path.parent):
        return read_idx(path.parent)
    raise InputError(f"cannot use {path} as data; pass class directories, an .npz file or IDX files")
