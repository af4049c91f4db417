"""The camera C gives the pixels that training and `predict` use."""

import re
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from simmer.cores import CORES
from simmer.data.input_encoder import InputEncoder
from simmer.data.resize import fit, resize
from simmer.graph.model import Model
from simmer.targets import elf_file, toolchain
from simmer.targets.host import HostLibrary, allocate_aligned_arena
from support.c_builds import SANITIZERS, STRICT, WARNINGS
from support.camera import FORMATS, Case, build_harness, convert_frames, decode_frame, generate_frame
from support.firmware import write_model
from support.graphs import build_linear_graph
from support.sample_models import ROOT, build_classifier, build_detector, run_command

HOST, M4 = CORES["host"], CORES["cortex-m4"]
ERROR_SIZE, ERROR_ARGUMENT = -3, -4


@pytest.fixture(scope="module")
def sanitized_harness(tmp_path_factory):
    return build_harness(HOST, tmp_path_factory.mktemp("camera"), [*SANITIZERS, "-O0"])


def generate_case(seed):
    random = np.random.default_rng(seed)
    format = FORMATS[seed % len(FORMATS)]
    # Common factors select the fast paths; every third case has none.
    factor = 1 if seed % 3 == 0 else int(random.choice([2, 4, 8]))
    size, (height, width) = ((factor * random.integers(1, 40 // factor, 2)).tolist() for _ in range(2))
    left, top, right, bottom = random.integers(0, 4, 4).tolist()
    lines = generate_frame(format, top + height + bottom, (left + width + right + 1) // 2 * 2, seed)
    flags = (random.random(4) < 0.5).tolist()
    region = (left, top, width, height)
    return Case(
        format, lines, tuple(size), int(random.choice([1, 3])), region, seed % 5, *flags, seed // 8 % 2
    )


def make_white_case(height, width, size):
    return Case("RGB565_LE", np.full((height, width, 2), 255, np.uint8), size, stretches=True, is_int8=True)


def generate_sweep():
    """Return cases of random sizes, and the maximum sums on both sides of each fast path's limit."""
    limits = [make_white_case(1, 2 * cell, (1, 2)) for cell in (256, 257, 258)]
    limits += [make_white_case(rows, 128, (1, 3)) for rows in (23, 24, 25)]
    extremes = [
        Case("GREY8", generate_frame("GREY8", *shape), size)
        for shape, size in (((1, 1), (9, 17)), ((97, 1), (1, 9)))
    ]
    typical = [Case(format, generate_frame(format, 24, 32), (24, 32)) for format in FORMATS]
    return [
        *map(generate_case, range(240)),
        *limits,
        *extremes,
        *typical,
        Case("YUYV", generate_frame("YUYV", 240, 320), (96, 96)),
    ]


def assert_converts(core, elf, cases):
    results = convert_frames(core, elf, cases)
    for index, (case, (status, tensor)) in enumerate(zip(cases, results, strict=True)):
        assert status == 0, index
        np.testing.assert_array_equal(tensor, case.compute_expected(), f"case {index}")


def test_camera_matches_python_under_sanitizers(sanitized_harness):
    assert_converts(HOST, sanitized_harness, generate_sweep())


@pytest.mark.parametrize(
    ("core", "compiler", "flags"),
    [
        ("cortex-m0plus", None, "-Os"),
        ("cortex-m3", None, "-O0"),
        ("cortex-m4", None, "-O2 -fno-omit-frame-pointer -funsigned-char"),
        ("cortex-m4", "clang-19", "-Os"),
        ("cortex-m55", None, "-O2 -flto"),
        ("cortex-m55", "clang-19", "-O0"),
        ("cortex-a7", None, "-O1"),
    ],
)
def test_camera_matches_python_on_cores(tmp_path, core, compiler, flags):
    assert_converts(
        CORES[core], build_harness(CORES[core], tmp_path, flags.split(), compiler), generate_sweep()
    )


@pytest.mark.parametrize(("format", "pixel"), [("RGB565_LE", (0x00, 0xF8)), ("RGB565_BE", (0xF8, 0x00))])
def test_camera_decodes_red_in_both_rgb565_byte_orders(sanitized_harness, format, pixel):
    ((status, tensor),) = convert_frames(
        HOST, sanitized_harness, [Case(format, np.tile(np.uint8(pixel), (6, 8, 1)), (2, 2))]
    )
    assert (status, tensor.tolist()) == (0, [255, 0, 0] * 4)


def test_yuv_decoding_is_within_one_of_bt601():
    lines = generate_frame("YUYV", 200, 200)
    y, u, v = lines[..., 0], *(lines[:, first::2, 1].repeat(2, axis=1) for first in (0, 1))
    jpeg = Image.merge("YCbCr", [Image.fromarray(np.ascontiguousarray(plane)) for plane in (y, u, v)])
    assert np.abs(decode_frame(lines, "YUYV", 3) - np.asarray(jpeg.convert("RGB"), int)).max() <= 1
    luma, blue, red = (y - 16.0) / 219, 1.772 * (u - 128.0) / 224, 1.402 * (v - 128.0) / 224
    exact = np.dstack([luma + red, luma - (0.299 * red + 0.114 * blue) / 0.587, luma + blue])
    assert np.abs(decode_frame(lines, "YUYV_LIMITED", 3) - 255 * exact.clip(0, 1)).max() < 0.65


def test_camera_accepts_largest_sums_and_rejects_overflow(sanitized_harness):
    largest, too_large = (
        Case("GREY8", np.full((4096, width, 1), 255, np.uint8), (1, 1), 1, stretches=True)
        for width in (4096, 4097)
    )
    (status, tensor), (error_status, _) = convert_frames(HOST, sanitized_harness, [largest, too_large])
    assert (status, tensor.tolist(), error_status) == (0, [255], ERROR_ARGUMENT)


def test_camera_rejects_invalid_frame_before_writing(sanitized_harness):
    valid = Case("YUYV", generate_frame("YUYV", 6, 8), (2, 2))
    regions = [
        (0, 0, 9, 6),
        (1, 0, 8, 6),
        (0, 6, 8, 1),
        (0, 0, 0, 6),
        (2, 0, 2**32 - 1, 6),
        (2**32 - 1, 0, 2, 6),
    ]
    cases = [replace(valid, region=region) for region in regions]
    cases += [replace(valid, format="none"), replace(valid, padding_bytes=-1), replace(valid, channels=2)]
    cases += [
        Case("YUYV", generate_frame("YUYV", 6, 7), (2, 2)),
        Case("GREY8", generate_frame("GREY8", 1, 16385), (2, 2)),
    ]
    results = convert_frames(HOST, sanitized_harness, [*cases, replace(valid, missing_bytes=1)])
    assert [status for status, _ in results] == [ERROR_ARGUMENT] * len(cases) + [ERROR_SIZE]
    assert not any(tensor.any() for _, tensor in results)


USER_SOURCE = """
#include "oven_camera.h"
int8_t *capture_frame(const uint8_t *pixels, void *arena)
{
    const simmer_frame frame = simmer_frame_of(SIMMER_RGB888, 40, 30);
    oven_camera camera;
    int is_ok = oven_camera_begin(NULL, frame, arena) == SIMMER_ERROR_NULL &&
                oven_camera_begin(&camera, frame, NULL) == SIMMER_ERROR_NULL && !oven_camera_done(&camera) &&
                oven_camera_line(&camera, pixels) == SIMMER_ERROR_ARGUMENT;
    /* A frame that is aborted halfway leaves no state. */
    is_ok = is_ok && oven_camera_begin(&camera, frame, arena) == SIMMER_OK;
    for (int y = 0; y < 16; y++) {
        is_ok = is_ok && oven_camera_line(&camera, pixels) == SIMMER_OK && !oven_camera_done(&camera);
    }
    is_ok = is_ok && oven_camera_frame(&camera, frame, pixels, 3600, arena) == SIMMER_OK &&
            oven_camera_done(&camera) && oven_camera_line(&camera, pixels) == SIMMER_ERROR_ARGUMENT;
    return is_ok ? (int8_t *)oven_input(arena) : NULL;
}
"""
MODELS = {
    "classifier": (build_classifier, None),
    "gray int8": (lambda: build_classifier(shape=(9, 8, 1), pixels=False), None),
    "channels first": (lambda: build_classifier(shape=(3, 8, 6), pixels=False), (0.2, 0.5, 0.7)),
    "normalized": (lambda: build_classifier(pixels=False), (0.2, 0.5, 0.7)),
    "detector": (build_detector, None),
}


@pytest.mark.parametrize("kind", MODELS)
def test_model_camera_header_matches_input_encoder(tmp_path, kind):
    build_model, mean = MODELS[kind]
    model, image = build_model(), generate_frame("RGB888", 30, 40)
    encoder = InputEncoder(model.graph.input, mean, mean and (0.2,))
    write_model(tmp_path, model, name="oven", encode=encoder.encode if mean else None)
    (tmp_path / "user.c").write_text(USER_SOURCE)
    library = HostLibrary(sorted(tmp_path.glob("*.c")), [tmp_path], ["-O0", *STRICT])
    capture_frame = library.get_function("int8_t *", "capture_frame", "void *, void *")
    ffi, arena = library.ffi, allocate_aligned_arena(1 << 16)
    address = capture_frame(ffi.from_buffer(image), ffi.from_buffer(arena))
    resized = (resize if model.decoding else fit)(
        decode_frame(image, "RGB888", encoder.channels), encoder.size
    )
    assert address
    assert ffi.buffer(address, model.graph.input.size)[:] == encoder.encode(resized[None]).tobytes()


def test_model_without_image_input_has_no_camera_files(tmp_path):
    write_model(tmp_path, Model(int8_graph=build_linear_graph(8, 3)))
    assert not list(tmp_path.glob("*camera*"))


def test_camera_code_size_depends_on_used_formats(tmp_path):
    write_model(tmp_path, build_classifier(), name="oven")

    def measure_flash_bytes(text, level):
        (tmp_path / "user.c").write_text(text)
        (object_path,) = toolchain.compile_objects(
            M4, [tmp_path / "user.c"], [tmp_path], tmp_path, [level, *STRICT]
        )
        return elf_file.read_section_sizes(object_path).flash_bytes

    assert measure_flash_bytes('#include "oven_agent.h"\n#include "oven_camera.h"\n', "-O0") == 0
    one_format = measure_flash_bytes(USER_SOURCE, "-O2")
    assert one_format < 3000
    assert measure_flash_bytes(USER_SOURCE.replace("SIMMER_RGB888", "*pixels"), "-O2") > 2 * one_format


@pytest.mark.parametrize("core", ["cortex-m4", "cortex-m55"])
def test_manual_snippets_compile_as_c_and_cpp(tmp_path, core):
    write_model(tmp_path, build_classifier(), name="oven")
    for page in ("reference/camera.md", "guide/board.md"):
        snippets = re.findall(r"```c\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
        assert snippets
        (tmp_path / "user.c").write_text("\n".join(snippets))
        for tool, standard in (("gcc", "c99"), ("g++", "c++11")):
            options = (*CORES[core].compiler_flags, *WARNINGS, f"-std={standard}", "-fsyntax-only")
            run_command(CORES[core].get_tool(tool), *options, "user.c", cwd=tmp_path)
