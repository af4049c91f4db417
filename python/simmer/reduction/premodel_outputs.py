"""A cache of a pre-model's outputs for a split, for several passes without storing them in main memory."""

import shutil
import tempfile
import weakref
from collections.abc import Iterator

import torch

from simmer.graph import Graph
from simmer.training.batches import RESIDENT_FRACTION, Column
from simmer.training.devices import autocast
from simmer.training.inference import build_inference_module, iterate_shard

MAX_DISK_BYTES = 8 << 30
MAX_FREE_DISK_FRACTION = 0.25


class PremodelOutputs:
    """Iterates over this process's shard of the outputs, in order, as float32 batches on the device.

    The first pass runs the pre-model, and caches its outputs as bfloat16 on the GPU or in an anonymous
    temporary file. If they fit in neither, every pass runs the pre-model.
    """

    def __init__(self, premodel: Graph, images: Column, device: torch.device) -> None:
        self._module = build_inference_module(premodel, device)
        self._images, self._device = images, device
        cache_bytes = 2 * len(images) * premodel[premodel.outputs[0]].size
        gpu_bytes = RESIDENT_FRACTION * torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else -1
        disk_bytes = MAX_FREE_DISK_FRACTION * shutil.disk_usage(tempfile.gettempdir()).free
        self._fits_gpu = cache_bytes <= gpu_bytes
        self._fits_disk = cache_bytes <= min(MAX_DISK_BYTES, disk_bytes)
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (closed by the finalizer)
        weakref.finalize(self, self._file.close)
        self._cache: list[torch.Tensor] | None = None
        """Each batch, or a meta tensor with its shape if it is in the file."""

    def __iter__(self) -> Iterator[torch.Tensor]:
        for batch in self._compute_batches() if self._cache is None else self._read_cache(self._cache):
            yield batch.to(self._device).float()

    def _compute_batches(self) -> Iterator[torch.Tensor]:
        cache = []
        self._file.seek(0)
        for images in iterate_shard(self._images, self._device, "Running the pre-model"):
            with torch.no_grad(), autocast(self._device):
                batch = self._module(images).bfloat16().contiguous()
            if self._fits_disk and not self._fits_gpu:
                self._file.write(batch.cpu().view(torch.uint8).numpy())
            cache.append(batch if self._fits_gpu else batch.to("meta"))
            yield batch
        if self._fits_gpu or self._fits_disk:
            self._cache = cache

    def _read_cache(self, cache: list[torch.Tensor]) -> Iterator[torch.Tensor]:
        self._file.seek(0)
        for batch in cache:
            if batch.is_meta:
                batch = torch.empty(batch.shape, dtype=batch.dtype)
                self._file.readinto(batch.view(torch.uint8).numpy().data)
            yield batch
