"""Profiles the camera code, and checks that its pixels equal Python's: python benchmarks/camera.py"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import typer
from result_table import Row, print_result_table

from simmer.codegen import runtime_files
from simmer.cores import CORES, Core
from simmer.targets import elf_file, meter, toolchain

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.camera import Case, build_harness, convert_frames, generate_frame

# Just above the measured figures for the typical case, so that a regression fails.
MAX_CYCLES = {"cortex-m4": 1_500_000, "cortex-m55": 750_000}
TYPICAL_CASE = ("RGB565_BE", (240, 320), (96, 96), 3)
OTHER_CASES = (
    ("RGB565_LE", (240, 320), (96, 96), 3),
    ("RGB565_BE", (240, 320), (96, 96), 1),
    ("RGB888", (240, 320), (96, 96), 3),
    ("YUYV", (240, 320), (96, 96), 3),
    ("YUYV", (240, 320), (96, 96), 1),
    ("GREY8", (240, 320), (96, 96), 1),
    ("RGB565_BE", (240, 320), (97, 97), 3),
    ("RGB565_BE", (480, 640), (96, 96), 3),
    ("RGB565_BE", (120, 160), (128, 128), 3),
)
USER_SOURCE = """#include "simmer_camera.h"
int capture_frame(simmer_camera *camera, const void *pixels, size_t size, void *tensor,
                  uint32_t *sums, size_t words)
{
    const simmer_frame frame = simmer_frame_of(SIMMER_RGB565_BE, 320, 240);
    const simmer_picture image = {96, 96, 3, 0, 0, 0, NULL};
    return simmer_camera_begin(camera, frame, image, tensor, sums, words) ||
           simmer_camera_lines(camera, frame, pixels, size);
}
"""


def measure_flash_bytes(core: Core, directory: Path) -> int:
    (directory / "use.c").write_text(USER_SOURCE)
    (object_path,) = toolchain.compile_objects(
        core, [directory / "use.c"], runtime_files.INCLUDE_DIRECTORIES, directory
    )
    return elf_file.read_section_sizes(object_path).flash_bytes


def measure_core(core: Core, directory: Path) -> list[Row]:
    cases = [
        Case(format, generate_frame(format, *frame), size, channels)
        for format, frame, size, channels in (TYPICAL_CASE, *OTHER_CASES)
    ]
    elf, rows = build_harness(core, directory), []
    results = convert_frames(core, elf, cases)
    measurements = meter.measure_calls(core, elf, "convert_frame")
    for case, (_, tensor), cost in zip(cases, results, measurements, strict=True):
        height, width, _ = case.lines.shape
        title = (
            f"{core.name}: {width}x{height} {case.format} to {case.size[1]}x{case.size[0]}x{case.channels}"
        )
        limit = MAX_CYCLES[core.name] if case is cases[0] else None
        passed = np.array_equal(tensor, case.compute_expected()) and (not limit or cost.cycles <= limit)
        rows.append(
            (title, f"{cost.cycles:,} modeled cycles", f"{limit:,}" if limit else "equal bytes", passed)
        )
    flash = measure_flash_bytes(core, directory)
    return [*rows, (f"{core.name}: flash for one format", f"{flash:,} B", "4,096 B", flash <= 4096)]


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        print_result_table([row for name in MAX_CYCLES for row in measure_core(CORES[name], Path(directory))])


if __name__ == "__main__":
    typer.run(main)
