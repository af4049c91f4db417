"""Detections in the pixel coordinates of the original image, and drawings of them."""

import io
import zlib
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TypedDict

import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont, PngImagePlugin

from simmer.errors import InputError
from simmer.files import replace_file
from simmer.int8.detection_tables import BOX_ONE, SCORE_ONE

DEFAULT_MIN_SCORE = 0.3
_PNG_SIGNATURE = ("Software", "Simmer")


class PixelDetection(TypedDict):
    label: str
    score: float
    box: list[int]
    """These are the left, top, right and bottom coordinates."""


def describe_detections(
    boxes: np.ndarray, labels: Sequence[str], size: Sequence[int], min_score: float = DEFAULT_MIN_SCORE
) -> list[PixelDetection]:
    """Scale `boxes` to an image of `size` (height and width), rounding as `simmer_box_pixels` does."""
    height, width = size
    pixels = (boxes[:, 2:].astype(np.int64) * [width, height, width, height] + BOX_ONE // 2) // BOX_ONE
    return [
        PixelDetection(label=labels[label], score=score / SCORE_ONE, box=box)
        for (label, score), box in zip(boxes[:, :2].tolist(), pixels.tolist(), strict=True)
        if score / SCORE_ONE >= min_score
    ]


def draw_detections(pixels: np.ndarray, detections: Sequence[PixelDetection]) -> Image.Image:
    """Return a copy of the uint8 image `pixels` with each box, label and score. A label sets the color."""
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).convert("RGB")
    draw = ImageDraw.Draw(image)
    text_size = max(10, max(image.size) // 45)
    font = ImageFont.load_default(text_size)
    for detection in reversed(detections):
        color = ImageColor.getrgb(f"hsl({zlib.crc32(detection['label'].encode()) % 360}, 90%, 65%)")
        left, top, right, bottom = detection["box"]
        draw.rectangle((left, top, right, bottom), outline=color, width=max(2, text_size // 6))
        text = f"{' '.join(detection['label'].split())} {detection['score']:.2f}"
        corner = (max(0, min(left, image.width - draw.textlength(text, font))), max(0, top - text_size - 2))
        draw.rectangle(draw.textbbox(corner, text, font), fill=color)
        draw.text(corner, text, fill="black", font=font)
    return image


def assign_drawing_paths(image_paths: Sequence[Path], directory: Path) -> dict[Path, Path]:
    """Return a unique path in `directory` for each image's drawing. Only a drawing may be overwritten."""
    stem_counts: Counter[str] = Counter()
    paths = {}
    for image_path in dict.fromkeys(image_paths):
        stem_counts[stem := image_path.stem.casefold()] += 1
        suffix = stem_counts[stem] if stem_counts[stem] > 1 else ""
        path = paths[image_path] = directory / f"{image_path.stem}.boxes{suffix}.png"
        if path.exists() and not _is_drawing(path):
            raise InputError(f"{path} exists and is not Simmer's to replace; pass --draw another directory")
    directory.mkdir(parents=True, exist_ok=True)
    return paths


def save_drawing(image: Image.Image, path: Path) -> None:
    metadata, content = PngImagePlugin.PngInfo(), io.BytesIO()
    metadata.add_text(*_PNG_SIGNATURE)
    image.save(content, "PNG", pnginfo=metadata, compress_level=1)
    replace_file(path, content.getvalue())


def _is_drawing(path: Path) -> bool:
    try:
        with Image.open(path) as image:
            return _PNG_SIGNATURE in image.info.items()
    except OSError:
        return False
