"""Reads COCO JSON files. The name or directory of a file gives its split."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from simmer.data.formats.annotations import (
    AnnotatedImage,
    Annotations,
    Box,
    Corners,
    compute_bounding_box,
    make_line_error,
    normalize_class_name,
    parse_extent,
    parse_number,
    read_text,
    report_files,
    rotate_box,
)
from simmer.data.formats.file_index import FileIndex, parse_written_path
from simmer.data.ground_truth import CROWD, DIFFICULT, PLAIN
from simmer.data.split_names import parse_split_name
from simmer.errors import InputError

_SECTIONS = ("images", "annotations", "categories")
_OTHER_TASKS = re.compile("captions|person_keypoints|panoptic|stuff|image_info")
_CONVENTIONAL_NAME = re.compile(r"instances(_.*)?|.*\.coco")


def find_coco_files(index: FileIndex) -> list[Path]:
    """Return the COCO files. One with a conventional name always counts, so that corruption is reported."""
    files = [path for path in index.get_files(".json") if not _OTHER_TASKS.match(path.stem)]
    return [path for path in files if _CONVENTIONAL_NAME.fullmatch(path.stem) or _has_sections(path)]


def _has_sections(path: Path) -> bool:
    content = path.read_bytes().replace(b"\0", b"")  # UTF-16 has null bytes
    return sum(f'"{section}"'.encode() in content for section in _SECTIONS) >= 2


def read_coco(index: FileIndex, files: Sequence[Path]) -> Annotations:
    """Read `files`, matching classes by name and images by path, since ids are local to a file.

    A file may list a subset of a directory, so unlisted images are used only from background directories.
    """
    images: list[AnnotatedImage] = []
    classes: dict[str, None] = {}
    supercategories = set()
    for path in files:
        document = _Document(path)
        images += document.read_images(index)
        classes |= dict.fromkeys(document.class_names.values())
        supercategories |= document.supercategories
    # Roboflow lists the project itself as a category, above all the others.
    supercategories -= {box.class_name for image in images for box in image.boxes}
    listed_splits = {image.path: image.split for image in images}
    splits = set(listed_splits.values())
    for path in index.images:
        split = index.get_split(path.parent) or "train"
        if path not in listed_splits and split in splits and index.is_in_background_directory(path):
            images.append(AnnotatedImage(path, split))
    used_paths = {image.path for image in images}
    report_files(
        "Ignoring the images that no COCO file lists", (p for p in index.images if p not in used_paths)
    )
    return Annotations(images, [name for name in classes if name not in supercategories])


class _Record(dict[str, Any]):
    """A JSON object with its position in closing order, from which its line number is recovered."""

    ordinal: int


class _Document:
    def __init__(self, path: Path) -> None:
        self.path, self._text, self._record_count = path, read_text(path), 0
        try:
            self._content = json.loads(self._text, object_pairs_hook=self._make_record)
        except json.JSONDecodeError as error:
            raise make_line_error(path, error.lineno, f"cannot read this as JSON ({error.msg})") from None
        except (RecursionError, ValueError) as error:
            raise InputError(f"cannot read {path} as JSON ({error})") from None
        categories = self._get_section("categories")
        self.class_names: dict[str, str] = {}
        for category in categories:
            key, name = _normalize_id(category.get("id")), normalize_class_name(category.get("name", ""))
            if category.get("id") is None or category.get("name") is None or not name:
                raise self._make_error(category, f"the category with id {key} has no name")
            if self.class_names.setdefault(key, name) != name:
                raise self._make_error(category, f"two categories have the id {key}")
        self.supercategories = {
            normalize_class_name(category.get("supercategory"))
            for category in categories
            if category.get("supercategory") != category["name"]
        }

    def read_images(self, index: FileIndex) -> list[AnnotatedImage]:
        boxes: dict[str, list[Box]] = {}
        for image in self._get_section("images"):
            if (key := _normalize_id(image.get("id"))) in boxes:
                raise self._make_error(image, f"two images have the id {key}")
            boxes[key] = []
        for annotation in self._get_section("annotations"):
            if (key := _normalize_id(annotation.get("image_id"))) not in boxes:
                raise self._make_error(annotation, f'no entry of "images" has the id {key}')
            boxes[key].append(self._parse_box(annotation))
        split = parse_split_name(self.path.stem)[0] or index.get_split(self.path.parent)
        images = []
        for record, image_boxes in zip(self._get_section("images"), boxes.values(), strict=True):
            if not record.get("file_name"):
                raise self._make_error(record, 'an image needs "file_name"')
            try:
                written = parse_written_path(str(record["file_name"]))
                path = index.resolve_reference(written, self.path, split)
                extent = parse_extent(record.get("width"), record.get("height"))
            except ValueError as error:
                raise self._make_error(record, error) from None
            images.append(
                AnnotatedImage(path, split or index.get_split(path.parent) or "train", image_boxes, extent)
            )
        return images

    def _parse_box(self, annotation: _Record) -> Box:
        if (key := _normalize_id(annotation.get("category_id"))) not in self.class_names:
            raise self._make_error(annotation, f'the class id {key} has no name; add it to "categories"')
        try:
            corners = _parse_corners(annotation)
        except ValueError as error:
            raise self._make_error(annotation, error) from None
        flags = {
            flag for flag in ("iscrowd", "ignore", "difficult") if annotation.get(flag) in (1, "1", "true")
        }
        return Box(
            self.class_names[key], corners, CROWD if "iscrowd" in flags else DIFFICULT if flags else PLAIN
        )

    def _get_section(self, key: str) -> list[_Record]:
        records = self._content.get(key) if isinstance(self._content, dict) else None
        if not isinstance(records, list) or not all(isinstance(record, dict) for record in records):
            raise make_line_error(self.path, 1, f'a COCO file needs "{key}", a list of objects')
        return records

    def _make_record(self, pairs: list[tuple[str, Any]]) -> _Record:
        record = _Record(pairs)
        record.ordinal, self._record_count = self._record_count, self._record_count + 1
        return record

    def _make_error(self, record: _Record, problem: object) -> InputError:
        """Return an error with the line of `record`, found by counting the braces outside strings."""
        open_offsets, closed_count, start = [], 0, 0
        for token in re.finditer(r'"[^"\\]*(?:\\.[^"\\]*)*"|[{}]', self._text):
            if token[0] == "{":
                open_offsets.append(token.start())
            elif token[0] == "}":
                start, closed_count = open_offsets.pop(), closed_count + 1
                if closed_count > record.ordinal:
                    break
        suffix = f" (in the entry with id {record['id']})" if "id" in record else ""
        return make_line_error(self.path, self._text.count("\n", 0, start) + 1, f"{problem}{suffix}")


def _normalize_id(value: Any) -> str:
    """Return one key for an id that is written as 3, 3.0 or "3"."""
    return str(value).removesuffix(".0")


def _parse_corners(annotation: _Record) -> Corners:
    box, polygons, attributes = map(annotation.get, ("bbox", "segmentation", "attributes"))
    if isinstance(box, list) and len(box) == 4:
        left, top, width, height = map(parse_number, box)
        corners = compute_bounding_box([left, top, left + width, top + height])
        # CVAT's bbox is the rectangle before rotation, unless it was computed from a segmentation.
        if isinstance(attributes, dict) and not _is_segmented(polygons, corners):
            return rotate_box(corners, parse_number(attributes.get("rotation") or 0))
        return corners
    if not box and (points := _parse_polygons(polygons)):
        return compute_bounding_box(points)
    raise ValueError('an annotation needs "bbox" as [left, top, width, height], or a polygon')


def _is_segmented(segmentation: Any, corners: Corners) -> bool:
    """Return whether `segmentation` is a mask, or a polygon other than the rectangle `corners` itself."""
    points = _parse_polygons(segmentation)
    return isinstance(segmentation, dict) or any(min(abs(p - c) for c in corners) > 0.01 for p in points)


def _parse_polygons(segmentation: Any) -> list[float]:
    polygons = segmentation if isinstance(segmentation, list) else []
    return [parse_number(value) for polygon in polygons if isinstance(polygon, list) for value in polygon]
