"""Area resampling in integer arithmetic, so that training, `predict` and the camera C produce equal pixels.

An output pixel is the mean of the source area that it covers, rounded half up. Along an axis of S source and
T target pixels, source pixel i spans [i T, (i + 1) T) and target pixel j spans [j S, (j + 1) S); the length
of their overlap is the weight.
"""

from functools import lru_cache

import numpy as np
from scipy import sparse

Size = tuple[int, int]
"""Height and width."""


def resize(images: np.ndarray, size: Size) -> np.ndarray:
    """Resize uint8 `images`, (...) x height x width x channels, to `size` without cropping."""
    height, width = images.shape[-3:-1]
    if (height, width) == size:
        return images
    rows = _sum_areas(images, -3, size[0], np.int32)
    sums = _sum_areas(rows, -2, size[1], np.int64)
    area = height * width
    return ((sums + area // 2) // area).astype(np.uint8, order="C")


def _get_center_crop(source: Size, target: Size) -> tuple[int, int, int, int]:
    """Return top, left, height and width of the largest centered crop of `source` with `target`'s aspect."""
    height = max(1, min(source[0], source[1] * target[0] // target[1]))
    width = max(1, min(source[1], source[0] * target[1] // target[0]))
    return (source[0] - height) // 2, (source[1] - width) // 2, height, width


def fit(pictures: np.ndarray, size: Size) -> np.ndarray:
    """Center-crop the uint8 images `pictures` to the aspect ratio of `size`, and resize them to `size`."""
    top, left, height, width = _get_center_crop((pictures.shape[-3], pictures.shape[-2]), size)
    return resize(pictures[..., top : top + height, left : left + width, :], size)


def _sum_areas(values: np.ndarray, axis: int, target: int, dtype: type) -> np.ndarray:
    moved: np.ndarray = np.moveaxis(values, axis, 0).astype(dtype, order="C")
    sums = _build_weights(len(moved), target) @ moved.reshape(len(moved), -1)
    return np.moveaxis(sums.reshape(target, *moved.shape[1:]), 0, axis)


@lru_cache(maxsize=256)
def _build_weights(source: int, target: int) -> sparse.csr_array:
    """Return the `target` x `source` matrix of overlap lengths between output and input pixels."""
    edges = np.union1d(np.arange(source + 1) * target, np.arange(target + 1) * source)
    starts, lengths = edges[:-1], np.diff(edges).astype(np.int32)
    return sparse.csr_array((lengths, (starts // source, starts // target)), shape=(target, source))
