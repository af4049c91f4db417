"""The examples, built and run as examples/README.md describes."""

import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from threading import Timer
from xml.etree import ElementTree

import numpy as np
import onnxruntime
import pytest
import yaml
from PIL import Image
from scipy.special import softmax

import simmer
from simmer.artifacts.split_mode import SplitModel
from simmer.cores import CORES
from simmer.data.resize import fit
from simmer.graph.cuts import get_cut_node_name
from simmer.graph.model import Model
from simmer.graph.storage import save_model
from simmer.int8.qparams import dequantize_array
from simmer.quantize.convert import quantize
from simmer.targets.serial import link
from support import camera
from support.c_builds import WARNINGS
from support.firmware import write_model
from support.float_graphs import generate_images
from support.graphs import generate_input
from support.sample_models import (
    LABELS,
    ROOT,
    build_classifier,
    build_detector,
    compute_reference_scores,
    run_command,
)
from support.tiny_teacher import build_untrained_graph
from test_public_surface import BOARD_KEYS, assert_has_keys

EXAMPLES = ROOT / "examples"
ONNX_RUNTIME = Path(__file__).with_name("onnxruntime")
TIMEOUT_SECONDS = 600
COLOR_BARS = (
    np.uint8([[1, 1, 1], [1, 1, 0], [0, 1, 1], [0, 1, 0], [1, 0, 1], [1, 0, 0], [0, 0, 1], [0, 0, 0]]) * 255
)


@contextmanager
def run_netduino(program, serial):
    """Run `program` and yield QEMU's output stream, which ends after `TIMEOUT_SECONDS` at the latest."""
    command = ["qemu-system-arm", "-M", "netduinoplus2", "-display", "none", "-monitor", "none"]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(
        [*command, "-serial", serial, "-kernel", program], encoding="utf-8", **pipes
    ) as qemu:
        watchdog = Timer(TIMEOUT_SECONDS, qemu.kill)
        watchdog.start()
        try:
            yield qemu.stdout
        finally:
            watchdog.cancel()
            qemu.kill()


def assert_classifies(program, model, frame):
    output = model.graph[model.graph.outputs[0]]
    probabilities = softmax(
        dequantize_array(
            compute_reference_scores(model, fit(frame, model.graph.input.shape[:2])), output.qparams
        )
    )
    with run_netduino(program, "stdio") as lines:
        prediction, confidence = re.fullmatch(r"(.*), confidence (\d+) of 1000\n", next(lines)).groups()
        assert next(lines) == "done\n"
    assert prediction == f"class {probabilities.argmax()} ({LABELS[probabilities.argmax()]})"
    assert int(confidence) == pytest.approx(1000 * probabilities.max(), abs=2)


@pytest.fixture(scope="module")
def stm32_directory(tmp_path_factory):
    build = tmp_path_factory.mktemp("stm32 build")
    save_model(build_classifier(), build / "oven.simmer")
    toolchain = ("--toolchain", ROOT / "cmake/toolchains/cortex-m4.cmake", "-DSIMMER_CLANG=clang-19")
    run_command(
        "cmake",
        "-S",
        EXAMPLES / "stm32f405",
        "-B",
        build,
        "-GNinja",
        *toolchain,
        f"-DMODEL={build}/oven.simmer",
    )
    assert "warning" not in run_command("cmake", "--build", build)
    return build


@pytest.mark.parametrize("program", ["classify.elf", "classify.bin"])
def test_stm32_firmware_classifies_color_bars(stm32_directory, program):
    assert_classifies(
        stm32_directory / program, build_classifier(), np.tile(COLOR_BARS.repeat(40, axis=0), (240, 1, 1))
    )


def test_verify_checks_stm32_agent_through_qemu_uart(stm32_directory, monkeypatch):
    monkeypatch.setattr(link, "BASE_TIMEOUT_SECONDS", TIMEOUT_SECONDS)
    with run_netduino(stm32_directory / "agent.elf", "pty") as lines:
        port = re.search(r"/dev/\S+", next(lines))[0]
        report = simmer.verify(stm32_directory / "oven.simmer.dir/out", port=port, samples=3)
    assert report["parity"]["checked"] == ["host", "cortex-m4", "board"]
    assert {check["status"] for check in report["checks"]} == {"passed"}
    assert_has_keys(report, BOARD_KEYS)
    assert report["board"]["cycles"] is None  # QEMU has no DWT


def test_stm32_makefile_builds_with_photo_and_with_detector(tmp_path):
    directory = shutil.copytree(EXAMPLES / "stm32f405", tmp_path / "example")
    model, lines = (
        build_classifier(),
        camera.generate_frame("RGB565_BE", 6, 8).repeat(40, axis=0).repeat(40, axis=1),
    )
    write_model(tmp_path / "firmware", model, name="oven")
    frame = camera.decode_frame(lines, "RGB565_BE", 3)
    Image.fromarray(frame).save(directory / "photo.png")
    run_command(sys.executable, "photo_to_c.py", "photo.png", "photo.c", cwd=directory)
    assert "warning" not in run_command(
        "make", "FIRMWARE=../firmware", "PHOTO=photo.c", "classify.bin", cwd=directory
    )
    assert_classifies(directory / "classify.bin", model, frame)

    write_model(tmp_path / "boxes", build_detector(), name="oven")
    run_command("make", "FIRMWARE=../boxes", "classify.elf", cwd=directory)
    with run_netduino(directory / "classify.elf", "stdio") as lines:
        detections = list(iter(lambda: next(lines), "done\n"))
    assert detections and all(line.startswith("class ") for line in detections)


@pytest.fixture(scope="module")
def split_project(tmp_path_factory):
    """Return a directory with the example and a firmware, the input batch, and the expected output."""
    directory, graph = tmp_path_factory.mktemp("split"), build_untrained_graph()
    cut = get_cut_node_name(graph, 2)
    save_model(
        Model(graph, quantize(graph, [generate_images(graph)], keep=[cut]), cut=cut),
        directory / "oven.simmer",
    )
    simmer.compile(directory / "oven.simmer", out=directory / "out", name="oven", target="cortex-a53")
    shutil.copytree(EXAMPLES / "linux_split", directory, dirs_exist_ok=True)
    shutil.copytree(ONNX_RUNTIME, directory / "runtime/include")
    (directory / "runtime/lib").mkdir()

    image = camera.generate_frame("RGB888", 31, 45)
    (directory / "photo.ppm").write_bytes(b"P6\n# a comment\n45 31\n255\n" + image.tobytes())
    batch = fit(image, graph.input.shape[:2])[None]
    (expected,) = SplitModel(directory / "out").run(batch)[0]
    return directory, batch, f"scores {' '.join(map(str, expected))}\nclass {expected.argmax()}\n"


def test_linux_example_runs_split_mode_in_onnx_runtime(split_project, tmp_path):
    directory, _, expected = split_project
    shutil.copytree(directory, tmp_path, dirs_exist_ok=True)
    (library,) = Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so.*")
    for name in ("libonnxruntime.so", "libonnxruntime.so.1"):
        (tmp_path / "runtime/lib" / name).symlink_to(library)
    assert "warning" not in run_command("make", "ONNXRUNTIME=runtime", cwd=tmp_path)
    assert run_command("./classify", "out/premodel.onnx", "photo.ppm", cwd=tmp_path) == expected
    assert "not the pre-model" in run_command(
        "./classify", "out/model.onnx", "photo.ppm", cwd=tmp_path, status=1
    )


def test_linux_example_runs_on_cortex_a53_with_replayed_features(split_project, tmp_path):
    directory, batch, expected = split_project
    shutil.copytree(directory, tmp_path, dirs_exist_ok=True)
    session, inputs = (
        onnxruntime.InferenceSession(str(directory / "out/premodel.onnx")),
        batch.astype(np.float32),
    )
    session.run(None, {session.get_inputs()[0].name: inputs})[0].tofile(tmp_path / "features")

    core = CORES["cortex-a53"]
    run_command(core.get_tool("gcc"), *WARNINGS, "-c", ONNX_RUNTIME / "replay.c", cwd=tmp_path)
    run_command(core.get_tool("ar"), "rcs", "runtime/lib/libonnxruntime.a", "replay.o", cwd=tmp_path)
    compiler = f"CC={core.get_tool('gcc')} -static"
    assert "warning" not in run_command("make", "ONNXRUNTIME=runtime", compiler, cwd=tmp_path)
    assert (
        run_command(*core.emulator_command, "classify", "out/premodel.onnx", "photo.ppm", cwd=tmp_path)
        == expected
    )
    assert (tmp_path / "input").read_bytes() == inputs.tobytes()


def test_ci_example_fails_on_low_accuracy_and_exceeded_budget(tmp_path):
    ci, model = shutil.copytree(EXAMPLES / "ci", tmp_path / "ci"), build_classifier()
    steps = yaml.safe_load((ci / "model.yml").read_text())["jobs"]["check"]["steps"]
    (job,) = (step["run"] for step in steps if "check-model" in step.get("run", ""))
    (tmp_path / "model").mkdir()
    save_model(model, tmp_path / "model/oven.simmer")
    for label in LABELS:
        (tmp_path / "model/photos/test" / label).mkdir(parents=True)
    for index, image in enumerate(generate_input(model.graph, 30)):
        Image.fromarray(image).save(
            tmp_path
            / f"model/photos/test/{LABELS[compute_reference_scores(model, image).argmax()]}/{index}.png"
        )

    def read_failed_checks():
        cases = ElementTree.parse(tmp_path / "simmer-junit.xml").iter("testcase")
        return [case.get("name") for case in cases if case.find("failure") is not None]

    run_command("sh", "-c", job, cwd=tmp_path)
    assert read_failed_checks() == []
    save_model(build_classifier(seed=1), tmp_path / "model/oven.simmer")
    run_command("sh", "-c", job, cwd=tmp_path, status=1)
    assert read_failed_checks() == ["above chance", "accuracy"]
    (ci / "limits.toml").write_text((ci / "limits.toml").read_text().replace("384KiB", "1KiB"))
    assert "smallest" in run_command("sh", "-c", job, cwd=tmp_path, status=1)
