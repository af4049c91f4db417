"""Runs a firmware directory in this process, compiled for the host as a shared library."""

import platform
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import cffi
import numpy as np

from simmer.codegen.rounding import ALIGNMENT
from simmer.cores import CORES
from simmer.targets import toolchain
from simmer.targets.firmware import DETECTION_FIELD_COUNT, Firmware
from simmer.targets.tools import BuildError, TargetError, create_temporary_directory, run_tool

NATIVE_FLAGS = "-march=native" if platform.machine() == "x86_64" else "-mcpu=native"
FAST_FLAGS = ("-O3", NATIVE_FLAGS)
PORTABLE_FLAGS = ("-O2", "-U__SSE2__", "-U__AVX2__", "-U__ARM_NEON")
"""Select the runtime's portable C, by undefining the macros that it tests for the host's vector units."""


class HostLibrary:
    """A shared library that is built from `sources` and loaded privately for each instance."""

    def __init__(
        self,
        sources: Sequence[Path],
        include_dirs: Sequence[Path],
        flags: Sequence[str] = FAST_FLAGS,
        compiler: str | None = None,
        cache_directory: Path | None = None,
    ) -> None:
        self.ffi = cffi.FFI()
        flags = [*flags, "-fPIC"]
        with create_temporary_directory() as directory:
            objects = toolchain.compile_objects(
                CORES["host"], sources, include_dirs, directory, flags, compiler, cache_directory
            )
            path = directory / "firmware.so"
            run_tool([compiler or "cc", *flags, "-shared", *objects, "-o", path], "linking for the host")
            try:
                self._library = self.ffi.dlopen(str(path), self.ffi.RTLD_NOW | self.ffi.RTLD_LOCAL)
            except OSError as error:
                raise BuildError(f"the firmware does not load on the host: {error}") from None

    def get_function(self, return_type: str, name: str, parameter_types: str) -> Any:
        """Return the C function `name`, which releases the GIL. Pass arrays as `ffi.from_buffer(array)`."""
        self.ffi.cdef(f"{return_type} {name}({parameter_types});", override=True)
        try:
            return getattr(self._library, name)
        except AttributeError:
            raise BuildError(f"the firmware has no function {name}") from None


class HostFirmware(Firmware):
    """Firmware in this process. `library.get_function` returns any of its C functions."""

    def __init__(
        self,
        folder: Path,
        name: str,
        flags: Sequence[str] = FAST_FLAGS,
        compiler: str | None = None,
        cache_directory: Path | None = None,
    ) -> None:
        super().__init__(folder, name)
        self.library = HostLibrary(self.sources, [self.directory], flags, compiler, cache_directory)
        self._ffi, get_function = self.library.ffi, self.library.get_function
        self._c_input = get_function("void *", f"{name}_input", "void *")
        self._c_output = get_function("void *", f"{name}_output", "void *, size_t")
        self._c_run = get_function("int", f"{name}_run", "void *, size_t")
        self._c_step = get_function("int", f"{name}_step", "void *, size_t, size_t")
        if self.max_detections:
            self._c_detect = get_function("int", f"{name}_detect", "void *, size_t, void *, size_t, size_t *")

    def allocate_arena(self) -> np.ndarray:
        return allocate_aligned_arena(self.layout.arena_bytes)

    def _run_inputs(self, inputs: np.ndarray) -> list[list[bytes]]:
        results, sizes = [], list(enumerate(tensor.size for tensor in self.layout.outputs))
        for arena in self._load_inputs(inputs):
            require_success(self._c_run(arena, len(arena)))
            results.append([self._ffi.buffer(self._c_output(arena, index), size)[:] for index, size in sizes])
        return results

    def _detect_inputs(self, inputs: np.ndarray) -> list[bytes]:
        results, count = [], self._ffi.new("size_t *")
        rows = np.zeros((self.max_detections, DETECTION_FIELD_COUNT), np.uint16)
        for arena in self._load_inputs(inputs):
            require_success(self._c_detect(arena, len(arena), self._ffi.from_buffer(rows), len(rows), count))
            results.append(rows[: count[0]].tobytes())
        return results

    def _trace_slices(self, input_bytes: np.ndarray) -> Iterator[bytes]:
        (arena,) = self._load_inputs(input_bytes[None])
        for index, tensor_slices in enumerate(self.layout.steps):
            require_success(self._c_step(arena, len(arena), index))
            yield from (self._ffi.buffer(arena)[offset : offset + size] for _, offset, size in tensor_slices)

    def _load_inputs(self, inputs: np.ndarray) -> Iterator[Any]:
        """Copy each row of `inputs` in turn into one new arena, and yield that arena."""
        arena = self._ffi.from_buffer(self.allocate_arena())
        for row in inputs:
            self._ffi.memmove(self._c_input(arena), row, row.size)
            yield arena


def allocate_aligned_arena(size_bytes: int) -> np.ndarray:
    memory = np.zeros(size_bytes + ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % ALIGNMENT :][:size_bytes]


def require_success(status: int) -> None:
    if status:
        raise TargetError(f"the firmware returned status {status} on the host; generate the directory again")
