"""Reads YOLO: one text file per image, with class names in data.yaml or in a list."""

import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path, PurePath
from typing import Any

import yaml

from simmer.data.formats.annotations import (
    AnnotatedImage,
    Annotations,
    Box,
    Corners,
    compute_bounding_box,
    make_line_error,
    normalize_class_name,
    parse_number,
    read_text,
    report_files,
)
from simmer.data.formats.backgrounds import assign_splits
from simmer.data.formats.file_index import FileIndex, parse_written_path
from simmer.data.split_names import SPLIT_NAMES, SplitName, match_split_name, parse_split_name
from simmer.errors import InputError
from simmer.files import expand_user_path

_NAME_LISTS = ("classes.txt", "labels.txt", "predefined_classes.txt")
_FIRST_ROW = re.compile(rb"\W*\d+(\.0*)?(\s+[-+.,\deE]+){4}")
_MAX_NORMALIZED_SIZE = 2.0
"""A box whose width and height both exceed this is in pixels, not merely outside its image."""


def is_yolo(index: FileIndex) -> bool:
    """Return whether there are YOLO label files, and not captions beside the images of class directories."""
    has_names = bool(_find_name_lists(index) or _find_configs(index))
    labels = filter(index.has_image_for, _find_text_files(index))
    return any(has_names or _FIRST_ROW.match(path.read_bytes()) for path in labels)


def find_yaml_root(path: Path) -> Path:
    """Return the directory of the data.yaml `path` if that has labels, and otherwise its `path` setting."""
    declared_root = path.parent / expand_user_path(str(_load_config(path).get("path") or "."))
    return path.parent if not declared_root.is_dir() or is_yolo(FileIndex(path.parent)) else declared_root


def read_yolo(index: FileIndex, config_path: Path | None = None) -> Annotations:
    """Read the label files, with class names and splits from the data.yaml `config_path` or the top one."""
    config_paths = [config_path] if config_path else _find_configs(index)
    config, *other_configs = [_load_config(path) for path in config_paths] or [{}]
    for path, other in zip(config_paths[1:], other_configs, strict=True):
        if other.get("names") != config.get("names"):
            raise InputError(f"{config_paths[0]} and {path} name different classes; pass one as --data")
    # LabelImg writes a classes.txt into each label directory, and their orders can differ.
    if isinstance(config.get("names"), list | dict):
        names = {config_paths[0]: _parse_names(config_paths[0], config["names"])}
    else:
        names = {
            path: _parse_names(path, read_text(path).strip().splitlines()) for path in _find_name_lists(index)
        }
    sources = {path.parent: path for path in reversed(names)}
    default_source = next(iter(names), Path("classes.txt"))

    text_files = _find_text_files(index)
    labels, orphans = index.match_labels(dict.fromkeys(filter(index.has_image_for, text_files), PurePath()))
    orphans += [p for p in text_files if not index.has_image_for(p) and _FIRST_ROW.match(p.read_bytes())]
    report_files("Ignoring the label files with no image", orphans)
    images = []
    for image, split in assign_splits(index, labels, _read_listed_splits(index, config)).items():
        boxes = []
        if label := labels.get(image):
            source = next(filter(None, map(sources.get, label.parents)), default_source)
            boxes = list(_read_boxes(label, names.get(source, {}), source, "kpt_shape" in config))
        images.append(AnnotatedImage(image, split, boxes, (1.0, 1.0)))
    classes = dict.fromkeys(name for by_id in names.values() for name in by_id.values())
    return Annotations(images, list(classes))


def _find_text_files(index: FileIndex) -> list[Path]:
    return [path for path in index.get_files(".txt") if path.name.lower() not in _NAME_LISTS]


def _find_configs(index: FileIndex) -> list[Path]:
    """Return the data.yaml files that are nearest to the root."""
    files = index.get_files(".yaml", ".yml")
    conventional = [path for path in files if path.stem.lower() in ("data", "dataset")]
    candidates = conventional or [path for path in files if b"names" in path.read_bytes()]
    min_depth = min((len(path.parts) for path in candidates), default=0)
    return [path for path in candidates if len(path.parts) == min_depth]


def _find_name_lists(index: FileIndex) -> list[Path]:
    """Return the class name lists: the first in each directory, where several exist."""
    texts = [path for path in index.get_files(".txt") if path.name.lower() in _NAME_LISTS]
    by_directory: dict[Path, Path] = {}
    for path in index.get_files(".names", ".labels") + texts:
        by_directory.setdefault(path.parent, path)
    return list(by_directory.values())


def _load_config(path: Path) -> dict[str, Any]:
    """Parse a data.yaml. Every value stays a string, so that classes named no, on or 010 keep their names."""
    try:
        config = yaml.load(read_text(path), yaml.BaseLoader)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        problem = f"cannot read this as YAML ({getattr(error, 'problem', 'it has a control character')})"
        raise make_line_error(path, mark.line + 1 if mark else 1, problem) from None
    if not isinstance(config, dict):
        raise make_line_error(path, 1, "a data.yaml needs `names:` with the class names")
    return config


def _parse_names(source: Path, names: list[Any] | dict[str, Any]) -> dict[int, str]:
    """Return the class names from the file `source` by id, in the order of the ids."""
    try:
        pairs = names.items() if isinstance(names, dict) else enumerate(names)
        return dict(sorted((int(key), name) for key, text in pairs if (name := normalize_class_name(text))))
    except ValueError:
        raise InputError(f"`names` in {source} must be a list, or map each class id to its name") from None


def _read_listed_splits(index: FileIndex, config: dict[str, Any]) -> dict[Path, SplitName]:
    """Return the split of each image that data.yaml or a Darknet list assigns to one.

    The innermost directory decides. An image or directory in several splits gets the first of `SPLIT_NAMES`.
    """
    entries = [
        (match_split_name(key), value) for key, value in config.items() if isinstance(value, str | list)
    ]
    entries += [
        (match_split_name(path.stem), path.name)
        for path in index.get_files(".txt")
        if path.parent == index.root and not index.has_image_for(path)
    ]
    splits: dict[Path, SplitName] = {}
    for split in SPLIT_NAMES:
        values = [value for entry_split, value in entries if entry_split == split]
        for entry in (item for value in values for item in (value if isinstance(value, list) else [value])):
            if location := _resolve_entry(index.root, parse_written_path(str(entry))):
                for path in index.read_image_list(location) if location.is_file() else [location]:
                    splits.setdefault(path, split)
    find_split = cache(lambda path: next(filter(None, map(splits.get, (path, *path.parents))), None))
    pairs = ((image, splits.get(image) or find_split(image.parent)) for image in index.images)
    return {image: image_split for image, image_split in pairs if image_split}


def _resolve_entry(root: Path, written: PurePath) -> Path | None:
    """Return the longest suffix of the stale path `written` that exists under `root` and keeps its split."""
    parts = [part for part in written.parts if part not in ("/", "..")]
    for suffix in (PurePath(*parts[start:]) for start in range(len(parts))):
        if parse_split_name(str(suffix))[0] == parse_split_name(str(written))[0] and (root / suffix).exists():
            return root / suffix
    return None


def _read_boxes(path: Path, names: dict[int, str], source: Path, has_keypoints: bool) -> Iterator[Box]:
    for line, text in enumerate(read_text(path).splitlines(), start=1):
        if not text.strip() or text.lstrip().startswith("#"):
            continue
        try:
            key, *values = map(parse_number, text.split())
            if key not in names:
                raise ValueError(f"the class id {key:g} has no name; add it to {source}")
            yield Box(names[int(key)], _parse_corners(values[:4] if has_keypoints else values))
        except ValueError as error:
            raise make_line_error(path, line, error) from None


def _parse_corners(values: list[float]) -> Corners:
    if len(values) < 4:
        raise ValueError("a row needs a class id, then the center's x and y, the width and the height")
    if len(values) <= 5:  # a fifth is a confidence or a track id
        x, y, width, height = values[:4]
        values = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
    left, top, right, bottom = compute_bounding_box(values)
    if min(right - left, bottom - top) > _MAX_NORMALIZED_SIZE:
        raise ValueError("these look like pixels; divide them by the image's width and height")
    return left, top, right, bottom
