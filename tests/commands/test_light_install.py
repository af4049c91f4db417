"""Runs the commands in a process that cannot import the packages of the full install."""

import json
import subprocess
import sys
import tomllib
from dataclasses import replace

import pytest

from simmer.data.detection_sources import load_detection_dataset
from simmer.graph.storage import save_model
from simmer.install import FULL_INSTALL_PACKAGES
from support.boxes import write_squares
from support.commands import get_statuses
from support.sample_models import ROOT, build_detector
from support.stripes import CLASSES

SCRIPT = f"""
import json, sys
sys.modules.update(dict.fromkeys({FULL_INSTALL_PACKAGES}))
sys.path.append({str(ROOT / "tests")!r})
from support.commands import run_cli
print(json.dumps([vars(run_cli(".", line + " --json")) for line in sys.argv[1:]]))
"""


def run_light(directory, *lines):
    process = subprocess.run(
        [sys.executable, "-c", SCRIPT, *lines], cwd=directory, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout)


def parse_outputs(results):
    assert [result["err"] for result in results if result["status"]] == []
    return [json.loads(result["out"]) for result in results]


@pytest.mark.parametrize("suffix", ["simmer", "tflite"])
def test_light_install_compiles_verifies_inspects_and_predicts(project_copy, suffix):
    results = run_light(
        project_copy,
        f"compile out/model.{suffix} --data stripes.npz --out new",
        "verify new --data stripes.npz",
        "predict new 0.png 1.png 2.png",
        f"inspect out/model.{suffix} --data stripes.npz",
        "inspect teacher.simmer",
    )
    compiled, verified, predictions, *inspections = parse_outputs(results)
    expected = {"agreement with PyTorch", "int8 near float"} if suffix == "simmer" else set()
    for report in (compiled, verified):
        assert {name for name, status in get_statuses(report).items() if status != "passed"} == expected
        assert report["accuracy"]["int8"] > 0.9
    assert not any(name.endswith(".onnx") for name in compiled["files"])
    assert results[0]["err"].count("ONNX export") == (suffix == "simmer")
    assert [prediction["label"] for prediction in predictions] == CLASSES
    assert all(inspection["cycles"] > 0 for inspection in inspections)


def test_light_install_runs_a_detector(project_copy):
    data = load_detection_dataset(write_squares(project_copy / "squares", count=24))
    save_model(replace(build_detector(), labels=data.classes), project_copy / "detector.simmer")
    *results, verified = run_light(
        project_copy,
        "compile detector.simmer --target host --out new",
        "predict new 0.png --min-score 0 --draw drawings",
        "inspect --data squares",
        "verify new --data squares",
    )
    report, (prediction,), inspection = parse_outputs(results)
    assert (report["parity"]["mismatches"], inspection["task"]) == (0, "detection")
    assert json.loads(verified["out"])["map50"]["int8"] < 0.5  # The weights are random.
    assert prediction["boxes"] and (project_copy / prediction["drawing"]).is_file()


def test_light_install_rejects_what_needs_the_full_one(project_copy):
    results = run_light(
        project_copy,
        "demo",
        "train net.py:Net --data absent.npz --out new.simmer",
        "reduce teacher.simmer --data absent.npz --out new",
        "compile teacher.simmer --data absent.npz --out new",
        "compile out/model.onnx --data absent.npz --out new",
        "inspect net.py:Net",
        "predict out 0.png --split onnxruntime",
    )
    assert {(result["status"], "needs the full install" in result["err"]) for result in results} == {
        (2, True)
    }


def test_help_and_tflite_do_not_import_heavy_packages(project_copy):
    script = """
import sys, simmer.cli
simmer.cli.build_parser().format_help()
assert not {"numpy", "pydantic"} & sys.modules.keys()
simmer.compile("out/model.tflite", out="new", target="host")
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], cwd=project_copy, check=True)


def test_light_requirements_are_the_dependencies_without_torch_and_onnx():
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    expected = [line for line in dependencies if line.partition(">=")[0] not in FULL_INSTALL_PACKAGES]
    assert (ROOT / "requirements/light.txt").read_text().splitlines()[1:] == expected
