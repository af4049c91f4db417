"""Runs `NAME_head.h` without the rest of the firmware, compiled for the host."""

from pathlib import Path

import numpy as np

from simmer.graph import Quantization
from simmer.targets.host import HostLibrary, allocate_aligned_arena, require_success
from simmer.targets.tools import create_temporary_directory

# The header's functions are static, and its sizes are macros.
_WRAPPER = """
#include "{name}_head.h"
size_t wrap_arena_bytes(void) {{ return {NAME}_HEAD_ARENA_BYTES; }}
size_t wrap_input_bytes(void) {{ return {NAME}_HEAD_INPUT_BYTES; }}
double wrap_scale(void) {{ return {NAME}_HEAD_INPUT_SCALE; }}
int wrap_zero_point(void) {{ return {NAME}_HEAD_INPUT_ZERO_POINT; }}
int wrap_run(const int8_t *in, void *arena, size_t size) {{ return {name}_head_run(in, arena, size); }}
const void *wrap_output(const void *arena, size_t index) {{ return {name}_head_output(arena, index); }}
"""


class HostHead:
    """The head of the firmware `name` in `directory`. `shapes` are those of the network's outputs."""

    def __init__(self, directory: Path, name: str, shapes: list[tuple[int, ...]]) -> None:
        with create_temporary_directory() as build_directory:
            wrapper_path = build_directory / "wrapper.c"
            wrapper_path.write_text(_WRAPPER.format(name=name, NAME=name.upper()))
            self._library = HostLibrary([wrapper_path], [directory.absolute()])
        self._shapes, get_function = shapes, self._library.get_function
        self._arena_bytes = get_function("size_t", "wrap_arena_bytes", "void")()
        self._input_bytes = get_function("size_t", "wrap_input_bytes", "void")()
        self._c_run = get_function("int", "wrap_run", "void *, void *, size_t")
        self._c_output = get_function("void *", "wrap_output", "void *, size_t")
        scale = get_function("double", "wrap_scale", "void")()
        self.qparams = Quantization(scale, get_function("int", "wrap_zero_point", "void")())

    def run(self, features: np.ndarray) -> list[np.ndarray]:
        """Return a batch of each network output for `features`, a batch of the pre-model's int8 outputs."""
        ffi = self._library.ffi
        arena = ffi.from_buffer(allocate_aligned_arena(self._arena_bytes))
        outputs = [np.empty((len(features), *shape), np.int8) for shape in self._shapes]
        rows = np.ascontiguousarray(features).reshape(len(features), self._input_bytes)
        for row_index, row in enumerate(rows):
            require_success(self._c_run(ffi.from_buffer(row), arena, len(arena)))
            for index, output in enumerate(outputs):
                ffi.memmove(output[row_index], self._c_output(arena, index), output[row_index].size)
        return outputs
