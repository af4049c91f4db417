"""Finds image files and decodes them to upright uint8 arrays."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from PIL.ExifTags import Base

from simmer import limits
from simmer.errors import InputError
from simmer.files import require_content

# HEIC is listed so that a phone's photos are reported as unreadable, not silently ignored.
_IMAGE_SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp"}
_IMAGE_SUFFIXES |= {".avif", ".ppm", ".pgm", ".pbm", ".pnm", ".heic", ".heif"}

_LUMA = np.array([19595, 38470, 7471], np.uint32)  # ITU-R BT.601 in 16 fractional bits, as Pillow has it
_TRANSPOSED_ORIENTATIONS = (5, 6, 7, 8)  # the EXIF orientations that swap height and width


def is_os_metadata_file(path: Path) -> bool:
    """Return whether an operating system, archiver or notebook created this file or directory as metadata."""
    return path.name.startswith(".") or path.name in ("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN")


def is_image_file(path: Path) -> bool:
    return path.suffix.lower() in _IMAGE_SUFFIXES and not is_os_metadata_file(path)


def walk_files(root: Path) -> Iterator[Path]:
    """Yield the files under `root` except metadata files, following each linked directory once."""
    visited = set()
    for parent, directories, names in os.walk(root, followlinks=True):
        if (real_path := os.path.realpath(parent)) in visited:
            directories.clear()
            continue
        visited.add(real_path)
        directories[:] = sorted(name for name in directories if not is_os_metadata_file(Path(name)))
        yield from (path for name in sorted(names) if not is_os_metadata_file(path := Path(parent, name)))


def list_image_files(directory: Path) -> list[Path]:
    return sorted(filter(is_image_file, walk_files(directory)))


def read_picture(path: Path, channels: int) -> np.ndarray:
    """Decode `path` to a uint8 array of height x width x `channels`."""
    with _open_image(path) as image:
        return convert_channels(get_pixels(image), channels)


def probe_image(path: Path, min_size: int) -> tuple[tuple[int, int, int], np.ndarray]:
    """Return the upright shape and the pixels of `path`. A JPEG is decoded at a size down to `min_size`."""
    with _open_image(path) as image:
        width, height = image.size
        # Pillow reports a TIFF's size upright already.
        if image.format != "TIFF" and image.getexif().get(Base.Orientation) in _TRANSPOSED_ORIENTATIONS:
            width, height = height, width
        image.draft(None, (min_size, min_size))
        pixels = get_pixels(image)
    return (height, width, pixels.shape[2]), pixels


def get_pixels(image: Image.Image) -> np.ndarray:
    """Return `image` as upright uint8 pixels with one or three channels, composited on white."""
    # Pillow's calls copy even where they change nothing, which for a large photo costs as much as decoding.
    image.load()
    if image.getexif().get(Base.Orientation, 1) != 1:
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):  # 16-bit gray, which Pillow's own conversion would clip
        return (np.asarray(image).clip(0, 0xFFFF) >> 8).astype(np.uint8)[..., None]
    mode = "L" if image.mode != "P" and Image.getmodebase(image.mode) == "L" else "RGB"
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode)))


def convert_channels(images: np.ndarray, channels: int) -> np.ndarray:
    """Convert the last axis of `images` between gray and color, so that it has `channels` values."""
    match images.shape[-1], channels:
        case actual, expected if actual == expected:
            return images
        case 1, 3:
            return np.repeat(images, 3, axis=-1)
        case 3, 1:
            return ((images @ _LUMA + 0x8000) >> 16).astype(np.uint8)[..., None]
    raise InputError(f"the network takes {channels} channels, and the images have {images.shape[-1]}")


@contextmanager
def _open_image(path: Path) -> Iterator[Image.Image]:
    require_content(path)
    try:
        with Image.open(path) as image:
            pixel_count = image.width * image.height
            limits.check_limit(f"the number of pixels in {path}", pixel_count, limits.MAX_IMAGE_PIXEL_COUNT)
            if image.mode == "F":
                raise ValueError("its pixels are floating point, so their range is not known")
            yield image
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
        raise InputError(
            f"cannot read the image {path} ({error}); save it as JPEG or PNG, or remove it"
        ) from None
