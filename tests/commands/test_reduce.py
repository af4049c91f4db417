import json

import numpy as np
import pytest
import torch

import simmer
from simmer.artifacts.split_mode import SplitModel
from simmer.graph.storage import load_model
from simmer.targets.host import HostFirmware
from support.oracles import run_tflite_micro
from support.stripes import CLASSES, NETWORK, generate_stripes


def test_reduce_writes_every_file_and_passes_its_checks(reduced_project):
    report = json.loads((reduced_project / "out/report.json").read_text())
    files = {
        path.relative_to(reduced_project / "out").as_posix()
        for path in (reduced_project / "out").rglob("*.*")
    }
    assert files == set(report["files"])
    assert files >= {f"{part}.{kind}" for part in ("model", "premodel") for kind in ("onnx", "tflite")}
    assert files >= {
        "model.simmer",
        "report.html",
        *(f"firmware/oven{end}" for end in (".c", ".h", "_head.h")),
    }
    assert report["accuracy"].keys() == {"teacher", "epoch0", "float", "int8"}
    assert min(report["accuracy"].values()) > 0.9
    assert report["float_bytes"]["reduction"] >= 4 * 96 * 8
    assert (report["parity"]["mismatches"], report["parity"]["checked"]) == (0, ["host", "cortex-m4"])
    assert report["agreement"]["top1"] > 0.95
    passed = {check["name"] for check in report["checks"] if check["status"] == "passed"}
    assert passed >= {"above chance", "class coverage", "int8 near float", "agreement with PyTorch"}
    assert list(report["recall_by_class"]) == CLASSES and report["balanced_accuracy"] > 0.9
    assert report["warnings"] == []
    assert 0 < max(report["agreement"]["layer_errors"].values()) < 0.1
    assert report["milliseconds"] == pytest.approx(report["cycles"] / 80e3)
    assert not list(reduced_project.glob(".*"))


def test_reduced_firmware_equals_tflite_micro_and_is_near_split_mode(reduced_project):
    images, _ = generate_stripes(12, seed=2)
    (scores,) = HostFirmware(reduced_project / "out/firmware", "oven").run(images)
    (expected,) = run_tflite_micro((reduced_project / "out/model.tflite").read_bytes(), images)
    assert np.array_equal(scores, expected)
    for runtime in ("onnxruntime", "litert"):
        (split,) = SplitModel(reduced_project / "out", runtime).run(images)
        assert np.abs(split.astype(int) - scores).max() <= 6


def test_reduce_accepts_a_module_and_a_dataset(tmp_path):
    namespace = {}
    exec(NETWORK, namespace)
    torch.manual_seed(0)
    module, (images, labels) = namespace["Net"](), generate_stripes(300)
    tensors, labels = torch.tensor(images).permute(0, 3, 1, 2) / 255, torch.tensor(labels)
    optimizer = torch.optim.Adam(module.parameters(), 0.01)
    for _ in range(30):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(module(tensors), labels).backward()
        optimizer.step()
    before = {name: value.clone() for name, value in module.state_dict().items()}
    dataset = torch.utils.data.TensorDataset(tensors, labels)
    options = {"cut": 2, "rank": 6, "head": "pce", "epochs": 1, "target": "host"}
    report = simmer.reduce(module, dataset, out=tmp_path / "out", **options)
    assert report["accuracy"]["int8"] > 0.9
    assert not load_model(tmp_path / "out/model.simmer").float_graph.nodes[1].operator.shift.any()
    assert module.training
    assert all(torch.equal(value, before[name]) for name, value in module.state_dict().items())
