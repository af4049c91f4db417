"""The base class of the backends that run a generated firmware directory: host, emulator and board."""

import os
import re
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path

import numpy as np

from simmer.codegen.emit.arena_layout import read_layout
from simmer.errors import InputError

DETECTION_FIELD_COUNT = 6
"""A `simmer_detection` is label, score, left, top, right and bottom, each a uint16_t."""


def list_sources(directory: Path) -> list[Path]:
    return sorted(directory.glob("[!.]*.c"))  # macOS leaves ._NAME.c beside NAME.c


class Firmware(ABC):
    """The firmware `name` in `directory`. A batch stacks inputs of the firmware's own shape and type."""

    def __init__(self, directory: Path, name: str) -> None:
        self.directory, self.name = Path(directory).absolute(), name
        self.layout = read_layout(self.directory, name)
        self.sources = list_sources(self.directory)
        header = self.directory / f"{name}.h"
        if not header.is_file():
            raise InputError(f"{header} is missing; generate the directory again")
        text = header.read_text("utf-8", "replace")
        match = re.search(rf"#define {name.upper()}_MAX_DETECTIONS \(?(\d+)", text)
        self.max_detections = int(match[1]) if match else 0

    def run(self, batch: np.ndarray) -> list[np.ndarray]:
        """Return one batch for each of the network's outputs."""
        results = self._map_parallel(self._run_inputs, self._serialize_batch(batch))
        outputs = []
        for index, tensor in enumerate(self.layout.outputs):
            content = bytearray().join(result[index] for result in results)
            outputs.append(np.frombuffer(content, tensor.dtype).reshape(-1, *tensor.shape))
        return outputs

    def detect(self, batch: np.ndarray) -> list[np.ndarray]:
        """Return the detections of `NAME_detect` for each image of `batch`, one in each row."""
        if not self.max_detections:
            raise InputError(f"the firmware in {self.directory} is not a detector's")
        results = self._map_parallel(self._detect_inputs, self._serialize_batch(batch))
        return [
            np.frombuffer(rows, np.uint16).reshape(-1, DETECTION_FIELD_COUNT).astype(int) for rows in results
        ]

    def trace(self, sample: np.ndarray) -> dict[str, bytes]:
        """Return the bytes of every tensor that the firmware computes for `sample`, in execution order."""
        contents = self._trace_slices(self._serialize_batch(sample[None])[0])
        tensors = defaultdict(list)
        for (name, _, _), content in zip(chain(*self.layout.steps), contents, strict=True):
            tensors[name].append(content)
        return {name: b"".join(slices) for name, slices in tensors.items()}

    @abstractmethod
    def _run_inputs(self, inputs: np.ndarray) -> Sequence[Sequence[bytes]]:
        """Return the bytes of each output for each row of `inputs`. This must be thread-safe."""

    @abstractmethod
    def _detect_inputs(self, inputs: np.ndarray) -> Sequence[bytes]:
        """Return the bytes of the detections for each row of `inputs`. This must be thread-safe."""

    @abstractmethod
    def _trace_slices(self, input_bytes: np.ndarray) -> Iterable[bytes]:
        """Run step by step, and return the content of each tensor slice in `layout.steps`."""

    def _serialize_batch(self, batch: np.ndarray) -> np.ndarray:
        """Check the shape and type of `batch`, and return one uint8 row for each input."""
        expected = self.layout.input
        if batch.shape[1:] != tuple(expected.shape) or batch.dtype != expected.dtype:
            raise InputError(
                f"the firmware takes {expected.dtype} inputs of shape {tuple(expected.shape)}, "
                f"not {batch.dtype} of shape {batch.shape[1:]}"
            )
        return np.ascontiguousarray(batch).view(np.uint8).reshape(len(batch), expected.size)

    def _map_parallel[T](self, function: Callable[[np.ndarray], Sequence[T]], inputs: np.ndarray) -> list[T]:
        """Call `function` on one shard of `inputs` for each processor, and concatenate the results."""
        thread_count = os.process_cpu_count() or 1
        with ThreadPoolExecutor(thread_count) as pool:
            return list(chain(*pool.map(function, filter(len, np.array_split(inputs, thread_count)))))
