import json
import re
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest

import simmer
from simmer.data.input_encoder import create_input_encoder
from simmer.graph.storage import load_model, save_model
from simmer.options import Options
from simmer.tflite.reader import read_tflite
from support.commands import get_statuses, run_cli, run_json
from support.oracles import run_tflite_micro
from support.stripes import NETWORK, generate_stripes


def test_untrained_weights_fail_compile_and_verify(project_copy):
    zero_head = "        nn.init.zeros_(self[-1].weight)\n"  # the answer is constant whatever the seed
    (project_copy / "untrained.py").write_text(NETWORK + zero_head)
    result = run_cli(project_copy, "compile untrained.py:Net --data stripes.npz --target host --out new")
    assert (result.status, "pass trained ones with --weights" in result.err) == (1, True)
    assert re.search(r"above chance +failed.*all predicted as one class", result.out)
    assert re.search(r"balanced accuracy +33.33%", result.out) and re.search(r"recall +0.0%", result.out)
    page = (project_copy / "new/report.html").read_text()
    assert "Check failed: above chance" in page and "Recall of each class" in page
    report = json.loads((project_copy / "new/report.json").read_text())
    assert sorted(report["recall_by_class"].values()) == [0, 0, 1]
    assert report["accuracy"]["int8"] <= report["chance_accuracy"] < 0.5
    for options in ("", "--data stripes.npz"):
        result = run_cli(project_copy, f"verify new {options} --junit checks.xml")
        assert (result.status, "above chance failed" in result.err) == (1, True)
        assert (
            ElementTree.parse(project_copy / "checks.xml").find(".//testcase[@name='above chance']/failure")
            is not None
        )


def test_int8_graph_that_differs_from_float_fails_with_and_without_data(project_copy):
    model = load_model(project_copy / "out/model.simmer")
    head = next(node for node in reversed(model.graph.nodes) if node.macs)
    negated = replace(head, operator=replace(head.operator, weight=-head.operator.weight))
    nodes = tuple(negated if node is head else node for node in model.graph.nodes)
    save_model(replace(model, int8_graph=replace(model.graph, nodes=nodes)), project_copy / "broken.simmer")
    for data, expected in (
        (None, set()),
        (project_copy / "stripes.npz", {"above chance", "int8 near float"}),
    ):
        with pytest.raises(simmer.ParityError) as error:
            simmer.compile(project_copy / "broken.simmer", data, project_copy / "new", target="host")
        assert {get_statuses(error.value.report)[name] for name in ("agreement with PyTorch", *expected)} == {
            "failed"
        }
        assert error.value.report["parity"]["mismatches"] == 0


def test_int8_input_accepts_normalization_on_either_scale(reduced_project):
    model = read_tflite(reduced_project / "out/model.tflite")
    pixels = np.uint8([0, 51, 255]).reshape(1, 1, 1, 3)
    for mean, std in ((0.2, 0.02), (51.0, 5.1)):
        encoder = create_input_encoder(model, Options(mean=(mean,), std=(std,)))
        assert encoder.encode(pixels).ravel().tolist() == [0, 0, 40]


def test_compile_quantizes_a_float_model(project_copy):
    report = run_json(
        project_copy, "compile teacher.simmer --data stripes.npz --target cortex-m55 --out whole"
    )
    assert report["accuracy"]["int8"] == pytest.approx(report["accuracy"]["float"], abs=0.03)
    assert report["parity"]["checked"] == ["host", "cortex-m55"]


def test_infeasible_budget_preserves_output(project_copy):
    before = (project_copy / "out/report.json").read_bytes()
    result = run_cli(project_copy, "compile out/model.simmer --flash 1KiB --out out")
    assert (result.status, "smallest" in result.err) == (1, True)
    assert (project_copy / "out/report.json").read_bytes() == before


def test_mean_and_std_encode_the_images_of_an_imported_network(project_copy):
    run_json(project_copy, "compile out/model.tflite --mean 0.5 --std 0.001 --target host --out imported")
    (prediction,) = run_json(project_copy, "predict imported 1.png")
    quantized = (
        np.rint((generate_stripes(3, seed=1)[0][1:2] / 255 - 0.5) / 0.001).clip(0, 255).astype(np.uint8)
    )
    assert (
        prediction["scores"]
        == run_tflite_micro((project_copy / "out/model.tflite").read_bytes(), quantized)[0].ravel().tolist()
    )
