import json
import os
import re
from xml.etree import ElementTree

import numpy as np
import pytest

from simmer.graph.model import Model
from simmer.graph.storage import save_model
from simmer.targets import toolchain
from support.commands import get_statuses, run_cli, run_json
from support.graphs import RandomNetwork
from support.stripes import CLASSES, generate_stripes


def test_verify_repeats_the_report(project_copy):
    expected = json.loads((project_copy / "out/report.json").read_text())
    actual = run_json(project_copy, "verify out --data stripes.npz --min-accuracy 90% --junit checks.xml")
    assert all(actual[key] == expected[key] for key in ("accuracy", "cycles", "flash_bytes", "ram_bytes"))
    failed = run_cli(project_copy, f"verify out --ram {expected['ram_bytes'] - 1} --junit checks.xml")
    assert (failed.status, "RAM budget failed" in failed.err) == (1, True)
    (failure,) = ElementTree.parse(project_copy / "checks.xml").findall(".//testcase[failure]")
    assert failure.get("name") == "RAM budget"


def test_junit_follows_a_symlink_and_rejects_a_special_file(project_copy):
    (project_copy / "link.xml").symlink_to("checks.xml")
    run_json(project_copy, "verify out --samples 2 --junit link.xml")
    assert (project_copy / "link.xml").is_symlink() and ElementTree.parse(project_copy / "checks.xml").find(
        "testsuite"
    ) is not None
    os.mkfifo(project_copy / "pipe")
    assert run_cli(project_copy, "verify out --junit pipe").status == 2
    assert (project_copy / "pipe").is_fifo()


def test_verify_fails_below_min_accuracy(project_copy):
    images, labels = generate_stripes(30)
    np.savez(project_copy / "other.npz", x=images, y=labels, classes=CLASSES[::-1])
    result = run_cli(project_copy, "verify out --data other.npz --min-accuracy 0.5 --json")
    assert result.status == 1
    assert json.loads(result.out)["accuracy"] == {"int8": pytest.approx(1 / 3, abs=0.04)}


def test_verify_names_the_layer_of_a_corrupt_weight(tmp_path):
    # With seeded integer weights and no ReLU, every weight affects the output on any processor.
    network = RandomNetwork((8, 8, 3), pixels=True)
    network.conv(8)
    layer_name = network.conv(8)
    save_model(Model(int8_graph=network.finish(network.conv(4))), tmp_path / "oven.simmer")
    run_json(tmp_path, "compile oven.simmer --name oven --out out")
    source_path = tmp_path / "out/firmware/oven.c"
    text = source_path.read_text()
    weight = re.search(r"oven_net_1_(?:stream|weights)\[\d+\][^{]*\{(?:\s*-?\w+,){24}\s*(-?\w+)", text)
    source_path.write_text(f"{text[: weight.start(1)]}({weight[1]} ^ 64){text[weight.end(1) :]}")
    result = run_cli(tmp_path, "verify out --json")
    assert result.status == 1
    assert f"the first layer that differs is {layer_name}\n" in result.err
    statuses = get_statuses(json.loads(result.out))
    assert {statuses[name] for name in ("parity on host", "parity on cortex-m4", "self test")} == {"failed"}


@pytest.mark.parametrize(
    ("line", "file", "content", "cause"),
    [
        ("verify out", "firmware/oven.c", None, "oven.c is missing"),
        ("predict out 0.png", "firmware/oven.c", b"", "no function oven_input"),
        ("verify out", "firmware/oven.h", b"\xff", "does not build"),
        ("predict out 0.png --split onnxruntime", "premodel.onnx", b"x", "cannot load"),
        ("predict out 0.png --split litert", "premodel.tflite", b"x", "cannot load"),
        ("predict out 0.png", "model.simmer", "teacher.simmer", "another model"),
    ],
)
def test_corrupt_output_directory_is_reported_with_a_rebuild_hint(project_copy, line, file, content, cause):
    (project_copy / "out" / file).unlink()
    if content is not None:
        (project_copy / "out" / file).write_bytes(
            (project_copy / content).read_bytes() if isinstance(content, str) else content
        )
    result = run_cli(project_copy, line)
    assert result.status == 2
    assert cause in result.err
    assert "simmer compile out/model.simmer" in result.err


def test_build_error_names_a_source_file_added_by_the_user(project_copy):
    (project_copy / "out/firmware/main.c").write_text('#include "board.h"\nint main(void) { return 0; }\n')
    result = run_cli(project_copy, "verify out")
    assert result.status == 2 and "move out main.c" in result.err


def test_verify_without_cross_tools_checks_the_host(reduced_project, monkeypatch):
    monkeypatch.setattr(toolchain, "find_missing_tools", lambda core: ["qemu"] * (core.name != "host"))
    result = run_cli(reduced_project, "verify out")
    assert result.status == 0
    assert re.search(r"parity on host +passed", result.out)
    assert re.search(r"parity on cortex-m4 +skipped.*apt-get install", result.out)


@pytest.mark.parametrize(
    "change", [{"name": "a; b"}, {"target": "z80"}, {"cycles": "many"}, {"clock_hz": 0}, {"plan": None}]
)
def test_invalid_report_value_is_an_input_error(project_copy, change):
    path = project_copy / "out/report.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    result = run_cli(project_copy, "verify out")
    assert (result.status, "report.json is corrupt" in result.err) == (2, True)
    assert next(iter(change)) in result.err


def test_report_of_another_version_is_verified_and_replaced(project_copy):
    path = project_copy / "out/report.json"
    report = json.loads(path.read_text()) | {"future_key": 1}
    for key in ("sizes_measured", "held_out", "excluded_images", "balanced_accuracy", "training_plan"):
        del report[key]
    del report["agreement"]["output_error"]
    path.write_text(json.dumps(report))
    assert get_statuses(run_json(project_copy, "verify out --samples 2"))["above chance"] == "passed"
    assert run_json(project_copy, "compile out/model.simmer --target host --out out")["target"] == "host"
