"""Synthetic photos, and the changes that copies of them undergo."""

import io

import numpy as np
from PIL import Image


def generate_photos(count, seed=0, size=32):
    """Return `count` distinct smooth color images."""
    cells = np.random.default_rng(seed).integers(0, 256, (count, 5, 5, 3), np.uint8)
    return np.stack(
        [Image.fromarray(image).resize((size, size), Image.Resampling.BICUBIC) for image in cells]
    )


def generate_ramps(count):
    """Return `count` distinct images that depend on no library's random numbers or filters."""
    rows, columns, channels = np.mgrid[:24, :24, :3]
    return np.stack([rows * 5 * i + columns * 7 + (channels + i) * 50 for i in range(count)]).astype(np.uint8)


def reencode(images, quality=70, size=None):
    """Return `images` after optional resizing to `size` and a JPEG round trip."""
    copies = []
    for image in map(Image.fromarray, images):
        content = io.BytesIO()
        (image.resize((size, size)) if size else image).save(content, "JPEG", quality=quality)
        copies.append(np.asarray(Image.open(content)))
    return np.stack(copies)
