"""The records that each annotation reader returns, and the parsing that the readers share."""

import math
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from simmer.data.ground_truth import PLAIN
from simmer.data.split_names import SplitName
from simmer.errors import InputError
from simmer.log import logger

Corners = tuple[float, float, float, float]


@dataclass(frozen=True, slots=True)
class Box:
    class_name: str
    corners: Corners
    kind: int = PLAIN


@dataclass(frozen=True, slots=True)
class AnnotatedImage:
    path: Path
    split: SplitName
    boxes: Sequence[Box] = ()
    extent: tuple[float, float] | None = None
    """The image's width and height in the units of `boxes`. None means its actual size in pixels."""


@dataclass(frozen=True)
class Annotations:
    images: Sequence[AnnotatedImage]
    """An image has one record for each annotation file that describes it."""
    classes: Sequence[str]


def normalize_class_name(text: Any) -> str:
    return unicodedata.normalize("NFC", str(text)).strip()


def parse_number(value: Any) -> float:
    """Convert `value`, a number or its text, to a finite float, or raise ValueError."""
    try:
        if math.isfinite(result := float(value)):
            return result
    except TypeError, ValueError, OverflowError:
        pass
    raise ValueError(f"{value!r:.40} is not a number")


def parse_extent(width: Any, height: Any) -> tuple[float, float] | None:
    """Return the declared image size, or None if the tool omitted it or wrote zeros."""
    extent = parse_number(width or 0), parse_number(height or 0)
    return extent if min(extent) > 0 else None


def compute_bounding_box(points: Sequence[float]) -> Corners:
    """Return the axis-aligned box around `points`, which alternate x and y."""
    if len(points) < 4 or len(points) % 2:
        raise ValueError(f"a polygon needs pairs of x and y, got {len(points)} numbers")
    xs, ys = points[::2], points[1::2]
    return min(xs), min(ys), max(xs), max(ys)


def rotate_box(corners: Corners, degrees: float) -> Corners:
    """Return the axis-aligned box around `corners` (pixels) rotated about their center, as CVAT rotates."""
    left, top, right, bottom = corners
    width, height = right - left, bottom - top
    cosine, sine = abs(math.cos(math.radians(degrees))), abs(math.sin(math.radians(degrees)))
    x_margin = (width * cosine + height * sine - width) / 2
    y_margin = (width * sine + height * cosine - height) / 2
    return left - x_margin, top - y_margin, right + x_margin, bottom + y_margin


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise make_line_error(path, line, "this is not UTF-8 text; save the file as UTF-8") from None


def report_files(message: str, paths: Iterable[Path]) -> None:
    """Log `message` with the count of `paths` and the first of them, unless there are none."""
    if paths := list(paths):
        logger.info(f"{message}: {len(paths)}, such as {paths[0]}")


def make_line_error(path: Path, line: int, problem: object) -> InputError:
    return InputError(f"{path}, line {line}: {problem}")
