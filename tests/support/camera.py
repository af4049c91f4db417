"""Camera frames for the C to convert, and the tensors that Python computes from them."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from simmer.codegen import runtime_files
from simmer.data.pictures import convert_channels
from simmer.data.resize import fit, resize
from simmer.targets import emulator, toolchain
from support.c_builds import STRICT

FORMATS = ("RGB565_LE", "RGB565_BE", "RGB888", "GREY8", "YUYV", "UYVY", "YUYV_LIMITED", "UYVY_LIMITED")


def get_pixel_bytes(format):
    return {"RGB888": 3, "GREY8": 1}.get(format, 2)


def decode_frame(lines, format, channels):
    """Return the image in `lines`, which is height x width x bytes per pixel."""
    values = lines.astype(int)
    if format.startswith("RGB565"):
        bits = values @ ((1, 256) if format.endswith("LE") else (256, 1))
        red, green, blue = bits >> 11, bits >> 5 & 63, bits & 31
        values = np.dstack([red << 3 | red >> 2, green << 2 | green >> 4, blue << 3 | blue >> 2])
    elif format.startswith(("YUYV", "UYVY")):
        y, chroma = np.moveaxis(values if format.startswith("Y") else values[..., ::-1], -1, 0)
        u, v = (np.repeat(chroma[:, first::2], 2, axis=1) - 128 for first in (0, 1))
        is_limited = format.endswith("LIMITED")
        y = ((y - 16) * 4769 >> 7 if is_limited else y * 32) + 16
        red_v, green_u, green_v, blue_u = (
            (6537, -1605, -3330, 8263) if is_limited else (5743, -1410, -2925, 7258)
        )
        colors = [y + (v * red_v >> 7), y + (u * green_u >> 7) + (v * green_v >> 7), y + (u * blue_u >> 7)]
        values = (np.dstack(colors if channels == 3 else [y]) >> 5).clip(0, 255)
    return convert_channels(values.astype(np.uint8), channels)


@dataclass
class Case:
    format: str
    lines: np.ndarray
    size: tuple[int, int]
    channels: int = 3
    region: tuple[int, int, int, int] | None = None
    """Left, top, width and height."""
    padding_bytes: int = 0
    """Bytes between lines."""
    is_int8: bool = False
    channels_first: bool = False
    stretches: bool = False
    by_line: bool = False
    misalignment: int = 0
    missing_bytes: int = 0

    def __post_init__(self):
        self.region = self.region or (0, 0, self.lines.shape[1], self.lines.shape[0])

    def compute_expected(self):
        left, top, width, height = self.region
        image = decode_frame(self.lines, self.format, self.channels)[top : top + height, left : left + width]
        tensor = (resize if self.stretches else fit)(image, self.size) ^ (0x80 * self.is_int8)
        return (np.moveaxis(tensor, -1, 0) if self.channels_first else tensor).ravel()

    def to_bytes(self):
        height, width, _ = self.lines.shape
        padded = np.pad(
            self.lines.reshape(height, -1), ((0, 0), (0, max(self.padding_bytes, 0))), constant_values=0x5A
        )
        pixels = padded.tobytes()[: padded.size - max(self.padding_bytes, 0) - self.missing_bytes]
        format_id = FORMATS.index(self.format) + 1 if self.format in FORMATS else 0
        frame = (format_id, width, height, self.lines[0].size + self.padding_bytes, *self.region)
        image = (*self.size[::-1], self.channels, self.is_int8, self.channels_first, self.stretches)
        return np.uint32([*frame, *image, self.by_line, self.misalignment, len(pixels)]).tobytes() + pixels


def generate_frame(format, height, width, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, get_pixel_bytes(format)), np.uint8)


def build_harness(core, directory, flags=(), compiler=None):
    source = Path(__file__).with_name("camera_harness.c")
    elf = directory / "camera.elf"
    return toolchain.build(
        core, [source], runtime_files.INCLUDE_DIRECTORIES, elf, [*STRICT, *flags], compiler
    )


def convert_frames(core, elf, cases):
    """Return each case's status and tensor. The case file stays beside `elf`, for the profiler."""
    (elf.parent / "cases").write_bytes(b"".join(case.to_bytes() for case in cases))
    emulator.run(core, elf)
    ends = np.cumsum([1 + case.size[0] * case.size[1] * case.channels for case in cases])
    parts = np.split(np.fromfile(elf.parent / "tensors", np.uint8), ends[:-1])
    return [(-int(part[0]), part[1:]) for part in parts]
