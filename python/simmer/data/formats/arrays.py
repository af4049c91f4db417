"""Reads `.npz` and IDX files. Their arrays are decompressed to disk and memory-mapped."""

import gzip
import hashlib
import math
import re
import shutil
import struct
import tempfile
import zipfile
import zlib
from pathlib import Path
from typing import IO, Literal

import numpy as np

from simmer.data.classes import decode_text, encode_labels
from simmer.data.image_store import ImageArray
from simmer.data.pictures import is_os_metadata_file
from simmer.data.raw_dataset import RawDataset, RawSplit
from simmer.data.split_names import SplitName, match_split_name
from simmer.errors import InputError
from simmer.files import require_content

type _Content = Literal["images", "labels"]
type _ArrayKey = tuple[SplitName, _Content]

_CONTENTS: dict[str, _Content] = {
    **dict.fromkeys(("x", "images", "pictures", "data"), "images"),
    **dict.fromkeys(("y", "labels", "targets"), "labels"),
}
_CLASS_KEYS = ("classes", "class_names", "label_names")
_IDX_NAME = re.compile(r"idx\d.ubyte(\.gz)?$", re.IGNORECASE)
_IDX_MAGIC = b"\0\0\x08"
_FORMAT_ERRORS = (zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError, ValueError, struct.error)


def read_npz(path: Path) -> RawDataset:
    require_content(path)
    arrays: dict[_ArrayKey, np.ndarray] = {}
    classes = None
    try:
        with zipfile.ZipFile(path) as archive:
            members = {name.removesuffix(".npy"): name for name in archive.namelist()}
            for name, member in members.items():
                if name.lower() in _CLASS_KEYS:
                    classes = tuple(decode_text(_map_npy(archive.open(member))).ravel().tolist())
                elif key := _parse_array_name(name):
                    if key in arrays:
                        raise InputError(f"{path} has two arrays of {key[0]} {key[1]}; one is {name!r}")
                    arrays[key] = _map_npy(archive.open(member))
    except _FORMAT_ERRORS as error:
        raise InputError(
            f"cannot read {path} as an .npz file of plain arrays ({error}); save it again with numpy.savez, "
            "images stacked in one array and names as .astype(str)"
        ) from None
    if not arrays:
        raise InputError(f"{path} needs the arrays x_train and y_train, or x and y, not {list(members)}")
    return _build_dataset(arrays, classes, path)


def find_idx_files(directory: Path) -> list[Path]:
    paths = (path for path in directory.iterdir() if _IDX_NAME.search(path.name))
    return sorted(path for path in paths if path.is_file() and not is_os_metadata_file(path))


def read_idx(directory: Path) -> RawDataset:
    """Read IDX files named like MNIST's. `directory` may have a file both compressed and uncompressed."""
    paths: dict[_ArrayKey, Path] = {}
    for path in find_idx_files(directory):
        if key := _parse_array_name(path.name):
            other_path = paths.setdefault(key, path)
            if other_path.name.removesuffix(".gz") != path.name.removesuffix(".gz"):
                raise InputError(f"both {other_path} and {path} hold the {key[0]} {key[1]}; keep one dataset")
    if not paths:
        raise InputError(f"{directory} needs IDX files named like train-images-idx3-ubyte")
    return _build_dataset({key: _map_idx(path) for key, path in paths.items()}, None, directory)


def _parse_array_name(name: str) -> _ArrayKey | None:
    """Return the split and content of the array `name`, such as x_train, valid_labels or X."""
    words = re.split(r"[-_. ]", name.lower())
    contents = {_CONTENTS[word] for word in words if word in _CONTENTS}
    splits = [split for word in words if (split := match_split_name(word))]
    if not contents or (not splits and len(words) > 1 and not _IDX_NAME.search(name)):
        return None
    return splits[0] if splits else "train", "labels" if "labels" in contents else "images"


def _map_npy(stream: IO[bytes]) -> np.ndarray:
    with stream, tempfile.NamedTemporaryFile() as file:
        shutil.copyfileobj(stream, file)
        file.flush()
        return np.lib.format.open_memmap(file.name, mode="r")


def _map_idx(path: Path) -> np.ndarray:
    require_content(path)
    try:
        opened = gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")  # noqa: SIM115
        with opened as stream, tempfile.TemporaryFile() as file:
            magic, rank = struct.unpack(">3sB", stream.read(4))
            if magic != _IDX_MAGIC:
                raise ValueError("it lacks the magic number of an IDX file of bytes")
            shape = struct.unpack(f">{rank}I", stream.read(4 * rank))
            shutil.copyfileobj(stream, file)
            if file.tell() != math.prod(shape):
                raise ValueError(f"it has {file.tell()} values where its header declares {math.prod(shape)}")
            file.flush()
            return np.memmap(file, np.uint8, "r", shape=shape)
    except _FORMAT_ERRORS as error:
        raise InputError(f"cannot read {path}: {error}") from None


def _build_dataset(
    arrays: dict[_ArrayKey, np.ndarray], classes: tuple[str, ...] | None, source: Path
) -> RawDataset:
    names = dict.fromkeys(name for name, _ in arrays)
    for name in names:
        image_count = len(np.atleast_1d(arrays.get((name, "images"), ())))
        label_count = len(np.atleast_1d(arrays.get((name, "labels"), ())))
        if image_count != label_count or not image_count:
            raise InputError(f"{source} has {image_count} images and {label_count} labels for {name!r}")
    labels, classes = encode_labels({name: arrays[name, "labels"] for name in names}, classes, source)
    images = {name: _move_channels_last(arrays[name, "images"], source) for name in names}
    scale = _find_pixel_scale(list(images.values()), source)
    splits = {
        name: RawSplit(ImageArray(array, scale), labels[name], [array.shape[1:]], _hash_images(array))
        for name, array in images.items()
    }
    return RawDataset(splits, classes)


def _move_channels_last(images: np.ndarray, source: Path) -> np.ndarray:
    if images.ndim == 3:
        return images[..., None]
    if images.ndim != 4:
        raise InputError(f"the images in {source} have shape {images.shape}; they need three or four axes")
    is_channels_first = images.shape[1] < images.shape[3] and images.shape[3] not in (1, 3)
    return np.moveaxis(images, 1, 3) if is_channels_first else images


def _find_pixel_scale(arrays: list[np.ndarray], source: Path) -> float:
    if all(array.dtype == np.uint8 for array in arrays):
        return 1.0
    if any(array.dtype.kind not in "biuf" for array in arrays):
        raise InputError(f"the images in {source} are not numbers")
    minimum, maximum = np.min([array.min() for array in arrays]), np.max([array.max() for array in arrays])
    if not 0 <= minimum <= maximum <= 255:
        raise InputError(
            f"the images in {source} range from {minimum:.3g} to {maximum:.3g}; store raw pixels, "
            "from 0 to 255 or from 0 to 1, and pass the normalization with --mean and --std"
        )
    return 255.0 if maximum <= 1 else 1.0


def _hash_images(images: np.ndarray) -> bytes:
    digest = hashlib.sha256()
    for start in range(0, len(images), 256):
        digest.update(images[start : start + 256].tobytes())
    return digest.digest()
