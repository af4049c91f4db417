import os

import numpy as np
import pytest
import torch

import simmer
from support.commands import run_cli, run_json
from support.stripes import CLASSES


@pytest.mark.parametrize("options", ["", "--split litert"])
def test_predict_labels_each_image(reduced_project, options):
    predictions = run_json(reduced_project, f"predict out 0.png 1.png 2.png {options}")
    assert [prediction["label"] for prediction in predictions] == CLASSES


def test_predict_ignores_macos_metadata_and_prints_any_file_name(project_copy):
    (project_copy / "out/firmware/._oven.c").write_bytes(b"\0\5\x16\7")
    (project_copy / "2.png").rename(project_copy / (name := os.fsdecode(b"caf\xe9.png")))
    assert run_cli(project_copy, f"predict out {name}").out.startswith("caf\\udce9.png: slanted")


def test_predict_without_a_compiler_gives_an_install_hint(reduced_project, monkeypatch):
    monkeypatch.setenv("PATH", "")
    result = run_cli(reduced_project, "predict out 0.png")
    assert (result.status, "apt-get install" in result.err, "simmer compile" in result.err) == (
        2,
        True,
        False,
    )


def test_predict_returns_the_value_of_a_scalar_output(project_copy):
    layer = torch.nn.Linear(12 * 16 * 3, 1)
    torch.nn.init.zeros_(layer.weight)
    torch.nn.init.constant_(layer.bias, np.log(3))
    module = torch.nn.Sequential(torch.nn.Flatten(), layer, torch.nn.Sigmoid())
    report = simmer.compile(module, project_copy / "stripes.npz", project_copy / "one", target="host")
    assert "top1" not in report["agreement"]
    (prediction,) = run_json(project_copy, "predict one 0.png")
    assert "label" not in prediction
    assert prediction["values"] == [pytest.approx(0.75, abs=0.01)]
