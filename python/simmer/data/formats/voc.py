"""Reads PASCAL VOC: one XML file per image, with splits in ImageSets/Main or in directories."""

import re
from collections import defaultdict
from pathlib import Path
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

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
    rotate_box,
)
from simmer.data.formats.backgrounds import assign_splits
from simmer.data.formats.file_index import FileIndex, parse_written_path
from simmer.data.ground_truth import DIFFICULT, PLAIN
from simmer.data.split_names import SPLIT_NAMES, SplitName, parse_split_name
from simmer.errors import InputError

_LINE = " line"  # an attribute that no document can have, because of the space
_COORDINATE_TAGS = ("xmin", "ymin", "xmax", "ymax")
_PER_CLASS_LIST = re.compile("train_(train|val|test)")  # VOC has a class named train
_TRUE_VALUES = ("1", "1.0", "true", "yes")


def is_voc(index: FileIndex) -> bool:
    return any(map(_has_annotation_tag, index.get_files(".xml")))


def read_voc(index: FileIndex) -> Annotations:
    """Read the XML files. A file's own name takes precedence over its <filename>, which may be stale."""
    # A file named after an image always counts, so that corruption is reported.
    paths = [
        path for path in index.get_files(".xml") if index.has_image_for(path) or _has_annotation_tag(path)
    ]
    written_paths, contents = {}, {}
    for path in paths:
        root = _parse_xml(path)
        written_paths[path] = parse_written_path(f"{_get_text(root, 'folder')}/{_get_text(root, 'filename')}")
        try:
            extent = parse_extent(_get_text(root, "size/width"), _get_text(root, "size/height"))
        except ValueError as error:
            raise _make_error(path, root.findall("size")[0], error) from None
        contents[path] = [_parse_box(path, element) for element in root.findall("object")], extent
    labels, orphans = index.match_labels(written_paths)
    if orphans:
        raise InputError(f"{orphans[0]} has no image under {index.root}; add the image, or remove this file")
    images = [
        AnnotatedImage(image, split, *(contents[labels[image]] if image in labels else ()))
        for image, split in assign_splits(index, labels, _read_split_lists(index)).items()
    ]
    return Annotations(images, sorted({box.class_name for image in images for box in image.boxes}))


def _has_annotation_tag(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(1000).replace(b"\0", b"")  # UTF-16 has null bytes
    return b"<annotation>" in start or b"<annotation " in start


def _parse_xml(path: Path) -> Element:
    """Parse `path`, storing each element's line number, which ElementTree's own parser discards."""
    builder, parser = TreeBuilder(), expat.ParserCreate()
    parser.StartElementHandler = lambda tag, _: builder.start(tag, {_LINE: str(parser.CurrentLineNumber)})
    parser.EndElementHandler = builder.end
    parser.CharacterDataHandler = builder.data
    try:
        parser.Parse(path.read_bytes(), True)
    except (expat.ExpatError, ValueError, LookupError) as error:
        raise make_line_error(path, parser.CurrentLineNumber, f"cannot read this as XML ({error})") from None
    root = builder.close()
    if root.tag != "annotation":
        raise _make_error(path, root, f"a VOC file holds <annotation>, not <{root.tag}>")
    return root


def _make_error(path: Path, element: Element, problem: object) -> InputError:
    return make_line_error(path, int(element.attrib[_LINE]), problem)


def _get_text(element: Element, tag: str) -> str:
    return (element.findtext(tag) or "").strip()


def _parse_box(path: Path, element: Element) -> Box:
    if not (name := normalize_class_name(_get_text(element, "name"))):
        raise _make_error(path, element, "this <object> has no class in <name>")
    kind = DIFFICULT if _get_text(element, "difficult").lower() in _TRUE_VALUES else PLAIN
    return Box(name, _parse_corners(path, element), kind)


def _parse_corners(path: Path, element: Element) -> Corners:
    coordinates = [child for tag in _COORDINATE_TAGS for child in element.findall(f"bndbox/{tag}")[:1]]
    if len(coordinates) < len(_COORDINATE_TAGS):
        raise _make_error(path, element, f"this <object> needs a <bndbox> with {', '.join(_COORDINATE_TAGS)}")
    left, top, right, bottom = compute_bounding_box([_parse_value(path, tag) for tag in coordinates])
    corners = left - 1, top - 1, right, bottom  # VOC counts pixels from 1, and includes the last
    for attribute in element.findall("attributes/attribute"):
        if _get_text(attribute, "name") == "rotation" and _get_text(attribute, "value"):
            return rotate_box(corners, _parse_value(path, attribute.findall("value")[0]))
    return corners


def _parse_value(path: Path, element: Element) -> float:
    try:
        return parse_number(element.text or "")
    except ValueError as error:
        raise _make_error(path, element, f"<{element.tag}>: {error}") from None


def _read_split_lists(index: FileIndex) -> dict[Path, SplitName]:
    """Return the split of each listed image. One in several lists gets the last of `SPLIT_NAMES`."""
    lists: dict[SplitName | None, list[Path]] = defaultdict(list)
    for path in index.get_files(".txt"):
        split, other_words = parse_split_name(path.stem)
        is_list_directory = path.parent.name.lower() in ("main", "imagesets") or path.parent == index.root
        # cat_train.txt is a per-class list, and a text file named after an image is no list.
        is_per_class = other_words or _PER_CLASS_LIST.match(path.stem)
        if is_list_directory and not (is_per_class or index.has_image_for(path)):
            lists[split].append(path)
    return {
        image: split
        for split in SPLIT_NAMES
        for path in lists[split]
        for image in index.read_image_list(path)
    }
