"""Loads a detector's `--data`, in any supported format, as a `DetectionDataset`."""

import hashlib
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from simmer import limits
from simmer.data.dataset import Dataset, Split
from simmer.data.formats.annotations import AnnotatedImage, Annotations
from simmer.data.formats.coco import find_coco_files, read_coco
from simmer.data.formats.file_index import FileIndex
from simmer.data.formats.voc import is_voc, read_voc
from simmer.data.formats.yolo import find_yaml_root, is_yolo, read_yolo
from simmer.data.ground_truth import COLUMN_COUNT, GroundTruth, has_plain_box
from simmer.data.image_store import ImageFiles, ImageStore
from simmer.data.resize import resize
from simmer.data.split_names import SPLIT_NAMES
from simmer.data.splits import complete_splits
from simmer.errors import InputError
from simmer.files import expand_user_path
from simmer.log import logger

_FLIPPED_AFTER_SWAP = {5: [], 6: [0, 2], 7: [0, 1, 2, 3], 8: [1, 3]}
"""By EXIF orientation: the coordinates that are flipped after x and y are swapped."""


@dataclass(frozen=True, eq=False)
class DetectionDataset(Dataset[GroundTruth]):
    """A dataset of boxes, whose images are resized without cropping."""

    is_validation_drawn: bool = False
    """Whether Simmer drew the validation images from the user's training images."""

    @property
    def final_training_split(self) -> Split[GroundTruth]:
        """The images that a network may be trained on after model selection."""
        if not self.is_validation_drawn:
            return self.train
        rows = np.concatenate([self.train.rows, self.validation.rows])
        return Split(self.train.store, rows, GroundTruth([*self.train.labels, *self.validation.labels]))


def is_detection_source(source: Any) -> bool:
    return isinstance(source, str | os.PathLike) and _find_reader(expand_user_path(source)) is not None


def load_detection_dataset(source: Any, seed: int = 0, channels: int | None = None) -> DetectionDataset:
    """Read and validate all of `source`, so that bad files fail before training."""
    path = expand_user_path(source)
    if not (reader := _find_reader(path)):
        cause = "has no VOC, COCO or YOLO labels" if path.exists() else "does not exist"
        raise InputError(f"the data {path} {cause}")
    annotations = reader()
    records = defaultdict(list)
    for record in sorted(annotations.images, key=lambda image: image.path.parts):
        records[record.path].append(record)
    # An image that is in two splits stays in the one that is held out more strictly.
    split_names = [max((item.split for item in group), key=SPLIT_NAMES.index) for group in records.values()]
    classes = tuple(annotations.classes)
    limits.check_limit(f"the number of classes in {path}", len(classes), limits.MAX_DETECTION_CLASS_COUNT)
    files = ImageFiles(list(records))
    shapes = np.array(files.probe_shapes())
    labels = _build_labels(records.values(), shapes, classes)
    if not has_plain_box(labels):
        raise InputError(f"{path} has no labeled box inside any image")

    height, width = np.median(shapes[:, :2], axis=0).astype(int).tolist()
    store = ImageStore(files, (height, width), channels or int(shapes[:, 2].max()), resize)
    all_images = Split(store, np.arange(len(files)), labels)
    splits = {
        name: all_images.select_rows(np.array(split_names) == name) for name in dict.fromkeys(split_names)
    }
    entries = [(key.name, key.stat().st_size, name) for key, name in zip(records, split_names, strict=True)]
    digest = hashlib.sha256(repr((classes, entries)).encode() + b"\n".join(map(np.ndarray.tobytes, labels)))
    return DetectionDataset(
        *complete_splits(splits, seed),
        classes,
        digest.hexdigest(),
        unsplit=all_images if list(splits) == ["train"] else None,
        is_validation_drawn=not {"validation", "test"} <= set(splits),
    )


def _find_reader(path: Path) -> Callable[[], Annotations] | None:
    if path.is_file() and path.suffix.lower() in (".yaml", ".yml"):
        return lambda: read_yolo(FileIndex(find_yaml_root(path)), path)
    if path.is_file() and path.suffix.lower() == ".json":
        path = path.resolve()
        root = path.parents[1] if path.parent.name.lower() == "annotations" else path.parent
        return lambda: read_coco(FileIndex(root), [path])
    if not path.is_dir():
        return None
    index = FileIndex(path)
    if files := find_coco_files(index):
        return partial(read_coco, index, files)
    if is_voc(index):
        return partial(read_voc, index)
    return partial(read_yolo, index) if is_yolo(index) else None


def _build_labels(
    records: Iterable[Sequence[AnnotatedImage]], shapes: np.ndarray, classes: Sequence[str]
) -> GroundTruth:
    """Merge the records of each image into ground-truth rows. A box that two files repeat counts once."""
    class_indices = {name: index for index, name in enumerate(classes)}
    rows_by_image, empty_box_count = [], 0
    for image_records, (height, width, _) in zip(records, shapes.tolist(), strict=True):
        merged: Counter[tuple[float, ...]] = Counter()
        for record in image_records:
            corners = _normalize_corners(record, width, height).clip(0, 1).astype(np.float32).tolist()
            rows = [
                (class_indices[box.class_name], box.kind, left, top, right, bottom)
                for box, (left, top, right, bottom) in zip(record.boxes, corners, strict=True)
                if right > left and bottom > top
            ]
            empty_box_count += len(record.boxes) - len(rows)
            merged |= Counter(rows)
        rows_by_image.append(np.array(list(merged.elements()), np.float32).reshape(-1, COLUMN_COUNT))
    if empty_box_count:
        logger.info(f"Ignoring {empty_box_count} boxes that have no area inside their images")
    return GroundTruth(rows_by_image)


def _normalize_corners(record: AnnotatedImage, width: int, height: int) -> np.ndarray:
    """Return the corners as fractions of the upright `width` x `height` image.

    A tool that ignores EXIF orientation declares the stored size, and its boxes are rotated with the image.
    """
    extent = record.extent or (width, height)
    corners = np.reshape([box.corners for box in record.boxes], (-1, 4)) / np.tile(extent, 2)
    if (extent[0] - extent[1]) * (width - height) >= 0:
        return corners
    with Image.open(record.path) as image:
        flipped = _FLIPPED_AFTER_SWAP.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    if flipped is None:
        return corners
    corners = corners[:, [1, 0, 3, 2]]
    corners[:, flipped] = 1 - corners[:, flipped]
    return np.sort(corners.reshape(-1, 2, 2), axis=1).reshape(-1, 4)
