"""Reads class directories, with or without split directories above or below them."""

import hashlib
import os
import re
import unicodedata
from pathlib import Path

import numpy as np

from simmer.data.classes import find_class_indices
from simmer.data.image_store import ImageFiles
from simmer.data.pictures import is_image_file, is_os_metadata_file, list_image_files, walk_files
from simmer.data.raw_dataset import RawDataset, RawSplit
from simmer.data.split_names import SPLIT_NAMES, SplitName, parse_sibling_split_names, parse_split_name
from simmer.errors import InputError
from simmer.log import logger

_AUXILIARY_NAME = re.compile("hold|pred|infer|unlabel|sample|example|preview|doc|extra|output|result", re.I)


def read_class_directories(root: Path) -> RawDataset:
    """Read the images under `root`. Classes are indexed in name order, as in torchvision's `ImageFolder`."""
    images = {
        split: dict(
            sorted((unicodedata.normalize("NFC", name), list_image_files(path)) for name, path in pairs)
        )
        for split, pairs in _find_class_directories(root).items()
    }
    names = list(images.get("train") or sorted({name for classes in images.values() for name in classes}))
    splits = {split: _read_split(classes, names) for split, classes in images.items()}
    # An old archive can give a directory a name that is not UTF-8, which no report or C string could hold.
    return RawDataset(splits, tuple(os.fsencode(name).decode(errors="backslashreplace") for name in names))


def _find_class_directories(root: Path) -> dict[SplitName, list[tuple[str, Path]]]:
    """Return the name and directory of each class, by split."""
    children = _list_subdirectories(root)
    if not children:
        if not _has_images(root):
            raise InputError(f"{root} has no images; arrange them as {root}/CLASS/x.jpg")
        return {"train": [(root.name, root)]}  # one class is sufficient for calibration
    splits = _find_split_directories(root)
    if len(children) == 1 and _is_wrapper(children[0], is_split=bool(splits)):
        return _find_class_directories(children[0])
    if splits:
        return _find_classes_in_splits(root, splits)

    inner_splits = {child: _find_split_directories(child) for child in children}
    if all(len(inner) > 1 and not any(map(_list_classes, inner.values())) for inner in inner_splits.values()):
        by_split = {  # CLASS/SPLIT/x.jpg
            split: [(child.name, inner[split]) for child, inner in inner_splits.items() if split in inner]
            for split in SPLIT_NAMES
        }
        return {split: pairs for split, pairs in by_split.items() if pairs}
    for child, inner in inner_splits.items():
        if len(inner) > 1 or any(map(_list_classes, inner.values())):
            raise InputError(f"{child} contains split directories, so it is not a class; pass it as --data")
    is_numbered = len({child.name.rstrip("0123456789") for child in children} - {""}) == 1  # fold1, fold2
    if len(children) > 1 and (len(children) <= len(SPLIT_NAMES) or is_numbered):
        shared_names = set.intersection(*({path.name for path in _list_subdirectories(c)} for c in children))
        if len(shared_names) > 1:
            raise _make_ambiguity_error(root, children[:2])
    return {"train": [(child.name, child) for child in children]}


def _is_wrapper(directory: Path, is_split: bool) -> bool:
    """Return whether `directory`, which has no sibling, only wraps the data, as in an unpacked archive."""
    if not is_split:
        return bool(_list_subdirectories(directory))
    inner = list(_find_split_directories(directory).values())
    # The subdirectories of `train` are classes whatever their names, unless they are complete splits.
    return len(inner) > 1 and (directory.name != "train" or all(map(_list_classes, inner)))


def _find_classes_in_splits(
    root: Path, splits: dict[SplitName, Path]
) -> dict[SplitName, list[tuple[str, Path]]]:
    classes = {split: paths for split, directory in splits.items() if (paths := _list_classes(directory))}
    if not classes or ("train" in splits and "train" not in classes):
        directory = splits.get("train") or next(iter(splits.values()))
        raise InputError(
            f"{directory} is a split with no class directories; arrange its images as {directory}/CLASS/x.jpg"
        )
    labeled_directories = [splits[split] for split in classes]
    for path in _list_subdirectories(root):
        if path not in labeled_directories:
            if len(splits) == 1 and not _AUXILIARY_NAME.search(path.name):
                raise _make_ambiguity_error(root, [*labeled_directories, path])
            logger.info(f"Ignoring {path}: it is not a train, val or test directory with class directories")
    return {split: [(path.name, path) for path in paths] for split, paths in classes.items()}


def _find_split_directories(directory: Path) -> dict[SplitName, Path]:
    """Return the subdirectories that are splits. A single `train` with no classes inside is a class."""
    children = _list_subdirectories(directory)
    split_names = parse_sibling_split_names([child.name for child in children])
    mentions = {child: split for child in children if (split := parse_split_name(child.name)[0])}
    nested = {child: split for child, split in mentions.items() if _list_classes(child)}
    if len(set(nested.values())) > 1 and len(set(split_names.values())) < 2:
        split_names |= {child.name: split for child, split in nested.items()}
    if len(set(split_names.values())) < 2 and not any(child.name in split_names for child in nested):
        return {}
    splits: dict[SplitName, Path] = {}
    for name, split in sorted(split_names.items(), key=lambda item: directory / item[0] not in nested):
        path = directory / name
        if splits.setdefault(split, path) != path and path in nested:
            raise InputError(f"both {path} and {splits[split]} are named as the {split} split; keep one")
    return splits


def _list_classes(split_directory: Path) -> list[Path]:
    """Return a split's class directories, skipping wrappers as in `seg_train/seg_train`."""
    children = _list_subdirectories(split_directory)
    if len(children) == 1:
        split, other_words = parse_split_name(name := children[0].name)
        is_generic = not other_words and any(map(str.isalpha, name))
        if name == split_directory.name or (
            is_generic and split in (None, parse_split_name(split_directory.name)[0])
        ):
            return _list_classes(children[0])
    return children


def _list_subdirectories(directory: Path) -> list[Path]:
    """Return the subdirectories that contain an image at any depth."""
    with os.scandir(directory) as entries:
        paths = sorted(Path(entry) for entry in entries if entry.is_dir())
    return [path for path in paths if not is_os_metadata_file(path) and _has_images(path)]


def _has_images(directory: Path) -> bool:
    return any(map(is_image_file, walk_files(directory)))


def _make_ambiguity_error(root: Path, directories: list[Path]) -> InputError:
    return InputError(
        f"cannot tell whether {' and '.join(map(str, directories))} are splits or classes; name splits "
        f"train, val and test, or arrange classes as {root}/train/CLASS/x.jpg"
    )


def _read_split(images_by_class: dict[str, list[Path]], class_names: list[str]) -> RawSplit:
    paths = [path for images in images_by_class.values() for path in images]
    indices = find_class_indices(list(images_by_class), class_names, "the training classes")
    labels = np.repeat(indices, [len(images) for images in images_by_class.values()])
    files = ImageFiles(paths)
    shapes = files.probe_shapes()
    listing = repr([(path.name, path.stat().st_size) for path in paths])
    return RawSplit(files, labels, shapes, hashlib.sha256(listing.encode()).digest())
