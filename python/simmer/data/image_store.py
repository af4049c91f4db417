"""Sources of original images, and a disk cache that resizes them on first access."""

import os
import tempfile
import weakref
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Protocol

import numpy as np

from simmer.data.pictures import convert_channels, probe_image, read_picture
from simmer.data.resize import Size, fit
from simmer.data.signatures import MIN_DECODED_SIZE, compute_signatures
from simmer.log import track_progress

type Resizer = Callable[[np.ndarray, Size], np.ndarray]
type Transform = Callable[[np.ndarray], np.ndarray]

_MAX_BATCH_SIZE = 256
_MAX_BATCH_VALUE_COUNT = 4_000_000
_DECODER_THREAD_COUNT = min(8, os.process_cpu_count() or 1)
"""Each thread holds a full-size photo in memory."""
_LARGE_IMAGE_PIXEL_COUNT = 500_000
"""Decoding such an image takes several times as long as resizing it."""


class ImageSource(Protocol):
    """The user's images at their original sizes."""

    def __len__(self) -> int: ...

    @property
    def signatures(self) -> np.ndarray:
        """One row of `compute_signatures` for each image."""

    def read(self, indices: np.ndarray, channels: int, transform: Transform) -> Iterable[np.ndarray]:
        """Return `transform` of each image at `indices`. It must accept one uint8 image or a batch."""


@dataclass(frozen=True)
class ImageFiles:
    paths: Sequence[Path]

    def __len__(self) -> int:
        return len(self.paths)

    def read(self, indices: np.ndarray, channels: int, transform: Transform) -> Iterable[np.ndarray]:
        with ThreadPoolExecutor(_DECODER_THREAD_COUNT) as pool:
            return list(pool.map(lambda index: transform(read_picture(self.paths[index], channels)), indices))

    def probe_shapes(self) -> list[tuple[int, int, int]]:
        """Return each image's height, width and channels. Raise InputError if a file does not decode."""
        return [shape for shape, _ in self._probes]

    @cached_property
    def signatures(self) -> np.ndarray:
        return np.array([signature for _, signature in self._probes])

    @cached_property
    def _probes(self) -> list[tuple[tuple[int, int, int], np.ndarray]]:
        def probe_file(path: Path) -> tuple[tuple[int, int, int], np.ndarray]:
            shape, pixels = probe_image(path, MIN_DECODED_SIZE)
            return shape, compute_signatures(pixels)

        with ThreadPoolExecutor(_DECODER_THREAD_COUNT) as pool:
            return list(track_progress(pool.map(probe_file, self.paths), "Checking images", len(self)))


@dataclass(frozen=True)
class ImageArray:
    """`values` is count x height x width x channels. Multiplying by `scale` maps it to 0..255."""

    values: np.ndarray
    scale: float = 1.0

    def __len__(self) -> int:
        return len(self.values)

    def read(self, indices: np.ndarray, channels: int, transform: Transform) -> Iterable[np.ndarray]:
        batch = np.asarray(self.values[indices])
        if batch.dtype != np.uint8:
            batch = np.rint(batch * self.scale).astype(np.uint8)
        return transform(convert_channels(batch, channels))

    @cached_property
    def signatures(self) -> np.ndarray:
        batch_size = max(1, min(_MAX_BATCH_SIZE, _MAX_BATCH_VALUE_COUNT // self.values[0].size))
        batches = np.split(np.arange(len(self)), range(batch_size, len(self), batch_size))
        channels = self.values.shape[-1]
        return np.concatenate([np.asarray(self.read(rows, channels, compute_signatures)) for rows in batches])


class ImageStore:
    """`originals` at one `size`, cached in an unnamed temporary file so that they take no process memory."""

    def __init__(self, originals: ImageSource, size: Size, channels: int, resizer: Resizer = fit) -> None:
        self.originals, self.size, self.channels, self._resizer = originals, size, channels, resizer
        self._is_cached = np.zeros(len(originals), bool)
        self._image_bytes = size[0] * size[1] * channels
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (lives as long as the store)
        weakref.finalize(self, self._file.close)
        self._stores_by_shape: dict[tuple[Size, int], ImageStore] = {(size, channels): self}
        self._prefetch_stores: list[ImageStore] = []

    def resized(self, size: Size, channels: int) -> ImageStore:
        """Return the one store of the same originals that has `size` and `channels`."""
        if (size, channels) not in self._stores_by_shape:
            store = ImageStore(self.originals, size, channels, self._resizer)
            store._stores_by_shape = self._stores_by_shape
            self._stores_by_shape[size, channels] = store
        return self._stores_by_shape[size, channels]

    def has_large_originals(self) -> bool:
        indices = np.unique(np.linspace(0, len(self.originals) - 1, 5).astype(int))
        images = self.originals.read(indices, self.channels, np.asarray)
        return bool(np.median([image.size for image in images]) > _LARGE_IMAGE_PIXEL_COUNT * self.channels)

    def register_cache_sizes(self, sizes: Iterable[Size]) -> None:
        """Cache each original at `sizes` too whenever this store reads it."""
        stores = {self.resized(size, self.channels) for size in sizes} - {self}
        self._prefetch_stores = sorted(stores, key=lambda store: store.size)

    def read_images(self, indices: np.ndarray) -> np.ndarray:
        missing_indices = np.unique(indices[~self._is_cached[indices]])
        for start in range(0, len(missing_indices), _MAX_BATCH_SIZE):
            self._fill_caches(missing_indices[start : start + _MAX_BATCH_SIZE])
        batch = np.empty((len(indices), *self.size, self.channels), np.uint8)
        for image, index in zip(batch, indices.tolist(), strict=True):
            os.preadv(self._file.fileno(), [image.data], index * self._image_bytes)
        return batch

    def _fill_caches(self, indices: np.ndarray) -> None:
        stores = [self, *self._prefetch_stores]

        def resize_and_concatenate(images: np.ndarray) -> np.ndarray:
            rows = [self._resizer(images, store.size).reshape(*images.shape[:-3], -1) for store in stores]
            return np.concatenate(rows, axis=-1)

        spans = list(pairwise(accumulate((store._image_bytes for store in stores), initial=0)))
        rows = self.originals.read(indices, self.channels, resize_and_concatenate)
        for index, row in zip(indices.tolist(), rows, strict=True):
            for store, (start, end) in zip(stores, spans, strict=True):
                store._write_image(index, row[start:end].tobytes())

    def _write_image(self, index: int, content: bytes) -> None:
        offset = index * self._image_bytes
        while content:  # On a full disk one write is partial, and the next one raises.
            written_bytes = os.pwrite(self._file.fileno(), content, offset)
            content, offset = content[written_bytes:], offset + written_bytes
        self._is_cached[index] = True
