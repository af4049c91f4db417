"""Image signatures: 32 integers that change little when an image is re-encoded, resized or slightly shifted.

`.simmer` files store codes of these signatures, so the arithmetic here is part of the format. It is exact,
and its constants come from SHAKE-128, so it gives the same integers on every platform.
"""

import hashlib
from collections.abc import Iterator
from functools import cache

import numpy as np

from simmer.data.resize import resize

SIGNATURE_LENGTH = 32
MIN_DECODED_SIZE = 128
"""The signature of a large JPEG is computed from a reduced decoding of at least this width and height."""
MAX_LEVEL = 14
"""The match radius halves with each level. At level 0 it is about 18 gray levels, root mean square."""

_THUMBNAIL_SIZE = 32
_BLUR_KERNEL = (1, 3, 5, 7, 7, 5, 3, 1)
_BLUR_STRIDE = 4
_LUMA_AND_CHROMA_WEIGHTS = ((77, 150, 29), (64, -64, 0), (0, -64, 64))
"""Chroma has a low weight, because JPEG and video codecs store it coarsely."""
_RADIUS_STEPS = 16
_TABLE_COUNT = 24
_BUCKET_AXIS_COUNT = 8
_CANDIDATE_OFFSETS = range(-3, 4)


def compute_signatures(images: np.ndarray) -> np.ndarray:
    """Return int32 signatures, (...) x 32, of uint8 `images`, (...) x height x width x channels."""
    thumbnails = resize(images[..., :3], (_THUMBNAIL_SIZE, _THUMBNAIL_SIZE))
    values = thumbnails.reshape(*thumbnails.shape[:-3], -1).astype(np.float64)
    return (values @ _build_projection(thumbnails.shape[-1]) // 128).astype(np.int32)


def quantize_signatures(signatures: np.ndarray, levels: np.ndarray | int) -> np.ndarray:
    """Return uint8 codes. Dropping the high bits preserves only the distances near the level's radius."""
    return (signatures >> (MAX_LEVEL - np.asarray(levels, np.int32))[..., None]).astype(np.uint8)


def view_rows(array: np.ndarray) -> np.ndarray:
    """Return each row of the matrix `array` as one value that NumPy can sort and compare."""
    return np.ascontiguousarray(array).view(f"V{array.shape[1] * array.itemsize}").ravel()


def find_near_pairs(queries: np.ndarray, references: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield batches of indices into `queries` and `references` whose codes are within the match radius.

    This is locality-sensitive hashing. Each table compares a query with a fixed number of references in its
    bucket, so the cost is linear even where all images look alike.
    """
    for table in range(_TABLE_COUNT if len(references) else 0):
        query_keys, reference_keys = _compute_sort_keys(queries, table), _compute_sort_keys(references, table)
        order = np.argsort(reference_keys, kind="stable")
        reference_keys = reference_keys[order]
        positions = np.searchsorted(reference_keys, query_keys)
        candidates = (positions[:, None] + _CANDIDATE_OFFSETS).clip(0, len(references) - 1)
        rows, columns = np.nonzero(reference_keys[candidates] >> 8 == query_keys[:, None] >> 8)
        matches = order[candidates[rows, columns]]
        differences = (queries[rows] - references[matches]).view(np.int8)
        distances = np.einsum("ij,ij->i", differences, differences, dtype=np.int32)
        is_near = distances <= SIGNATURE_LENGTH * _RADIUS_STEPS**2
        yield rows[is_near], matches[is_near]


def _compute_sort_keys(codes: np.ndarray, table: int) -> np.ndarray:
    """Return keys whose high bits are a cell of a random grid, and whose low byte orders the cell's codes."""
    random = _generate_bytes(f"table {table}", 2 * SIGNATURE_LENGTH)
    axes = np.argsort(random[:SIGNATURE_LENGTH], kind="stable")[: _BUCKET_AXIS_COUNT + 1]
    shifted = codes[:, axes] + random[SIGNATURE_LENGTH:][axes]
    return (shifted[:, 1:] >> 6) @ (256 << 2 * np.arange(_BUCKET_AXIS_COUNT)) + shifted[:, 0]


@cache
def _build_projection(channel_count: int) -> np.ndarray:
    """Return the matrix that blurs a thumbnail to 7 x 7 cells and sums them with 32 sets of random signs."""
    margin = _THUMBNAIL_SIZE - len(_BLUR_KERNEL)
    blur = np.array(
        [np.pad(_BLUR_KERNEL, (start, margin - start)) for start in range(0, margin + 1, _BLUR_STRIDE)]
    )
    signs = (_generate_bytes("projection", len(blur) ** 2 * 3 * SIGNATURE_LENGTH) & 1) * 2.0 - 1
    weights = (np.kron(blur, blur).T @ signs.reshape(len(blur) ** 2, -1)).reshape(-1, 3, SIGNATURE_LENGTH)
    weights = np.transpose(_LUMA_AND_CHROMA_WEIGHTS) @ weights
    weights = weights.sum(axis=1) if channel_count == 1 else weights[:, :channel_count]
    return weights.reshape(-1, SIGNATURE_LENGTH)


def _generate_bytes(name: str, count: int) -> np.ndarray:
    return np.frombuffer(hashlib.shake_128(name.encode()).digest(count), np.uint8)
