"""Known edge cases of model converters, tested from a torch module to the generated C."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import simmer
from simmer import cli
from simmer.graph.model import Model
from simmer.graph.storage import save_model
from simmer.int8.qparams import dequantize_array
from simmer.model_loader import load_source
from simmer.nn.graph_module import GraphModule
from simmer.options import Options
from simmer.quantize import reference
from simmer.quantize.convert import quantize
from simmer.targets.head import HostHead
from simmer.targets.host import HostFirmware
from simmer.tflite.writer import export_tflite
from support.firmware import write_firmware
from support.graphs import build_random_network, generate_input
from support.oracles import run_tflite_micro
from support.sample_models import ROOT
from support.torch_networks import Lambda, randomize_parameters

MEAN, STD = (0.9, 0.1, 0.5), 0.5
EDGE_PIXELS = np.uint8([0, 127, 128, 255])

# The image size, the layers, and the maximum error against PyTorch in quantization steps.
CASES = {
    "stride and padding": (8, [nn.Conv2d(3, 4, 3, stride=2, padding=1)], 1.5),
    "ceil mode": (3, [nn.Conv2d(3, 2, 1), nn.AvgPool2d(2, ceil_mode=True)], 2),
    "padding counted": (3, [nn.Conv2d(3, 2, 1), nn.AvgPool2d(2, padding=1)], 2),
    "padding excluded": (3, [nn.Conv2d(3, 2, 1), nn.AvgPool2d(2, padding=1, count_include_pad=False)], 2),
    "flatten order": (4, [nn.Conv2d(3, 5, (2, 3)), nn.Flatten(), nn.Linear(3 * 2 * 5, 4)], 3),
}


@pytest.mark.parametrize("name", CASES)
def test_firmware_and_tflite_agree_with_pytorch(name, tmp_path):
    size, layers, max_error = CASES[name]
    module = randomize_parameters(nn.Sequential(*layers))
    images = np.random.default_rng(0).choice(EDGE_PIXELS, (32, size, size, 3))
    normalized = torch.tensor((images / 255 - MEAN) / STD).float()
    expected = module(normalized.permute(0, 3, 1, 2)).detach().movedim(1, -1).numpy()

    imported = load_source(module, Options(size=(size, size), mean=MEAN, std=(STD,))).graph
    graph = quantize(imported, [images], keep=["0"])
    write_firmware(tmp_path, graph, "host", cut="0" if name == "flatten order" else None)
    (quantized,) = HostFirmware(tmp_path, "model").run(images)
    qparams = graph[graph.outputs[0]].qparams
    assert np.abs(dequantize_array(quantized, qparams) - expected).max() < max_error * qparams.scale
    np.testing.assert_array_equal(run_tflite_micro(export_tflite(graph), images)[0], quantized)
    if name == "flatten order":
        (features,) = run_tflite_micro(export_tflite(graph.extract_prefix("0")), images)
        np.testing.assert_array_equal(HostHead(tmp_path, "model", [(4,)]).run(features)[0], quantized)


def test_compile_returns_boxes_and_scores_as_separate_outputs(tmp_path):
    def forward(images, boxes, scores):
        return torch.cat([boxes(images).sigmoid().flatten(2) * 320, scores(images).sigmoid().flatten(2)], 1)

    module = randomize_parameters(Lambda(forward, nn.Conv2d(3, 4, 2, 2), nn.Conv2d(3, 2, 2, 2)))
    images = np.random.default_rng(0).integers(0, 256, (60, 8, 8, 3), np.uint8)
    np.savez(tmp_path / "data.npz", x=images, y=np.arange(60) % 3)
    simmer.compile(module, data=tmp_path / "data.npz", out=tmp_path / "out", target="host", mean=0, std=1)
    graph = load_source(tmp_path / "out/model.tflite", Options()).graph
    outputs = run_tflite_micro((tmp_path / "out/model.tflite").read_bytes(), images)
    expected = module(torch.tensor(images).permute(0, 3, 1, 2) / 255).detach().numpy()
    for name, actual, part in zip(graph.outputs, outputs, np.split(expected, [4], axis=1), strict=True):
        np.testing.assert_allclose(
            dequantize_array(actual, graph[name].qparams), part, atol=0.05 * part.max()
        )


def test_saved_model_gives_the_same_bytes_in_a_new_process(tmp_path):
    graph = build_random_network(0)
    save_model(Model(int8_graph=graph), tmp_path / "saved.simmer")
    script = "import simmer; simmer.compile('saved.simmer', out='out', target='host')"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    batch = generate_input(graph)
    actual = HostFirmware(tmp_path / "out/firmware", "model").run(batch)[0]
    np.testing.assert_array_equal(actual, reference.run(graph, batch)[graph.outputs[0]])


def test_lstm_before_the_cut_is_rejected_before_training(tmp_path, capsys, monkeypatch):
    (tmp_path / "net.py").write_text("""
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.memory = nn.LSTM(4, 4, batch_first=True)
        self.conv, self.scores = nn.Conv2d(1, 2, 3), nn.Linear(8, 5)

    def forward(self, x):
        return self.scores(self.conv(self.memory(x[:, 0])[0][:, None]).flatten(1))
""")
    images = np.random.default_rng(0).integers(0, 256, (24, 4, 4), np.uint8)
    np.savez(tmp_path / "data.npz", x=images, y=np.arange(24) % 2)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("simmer.training.loop.Optimizer", lambda *_: pytest.fail("training began"))
    assert cli.main(["reduce", "net.py:Net", "--data", "data.npz", "--cut", "1", "--out", "out"]) == 2
    assert "layer 'memory' uses the operator LSTM" in capsys.readouterr().err


def test_wrapped_checkpoint_reaches_its_published_accuracy(shared):
    directory = shared / "data" / "cifar10"
    source = f"{ROOT / 'models' / 'resnet20.py'}:ResNet20"
    module = GraphModule(load_source(source, Options(weights=shared / "models" / "resnet20.th")).graph).eval()
    predictions = []
    for sheet in sorted(directory.glob("test-*.webp")):
        for row in np.split(np.array(Image.open(sheet)), 25):
            with torch.no_grad():
                predictions += module(torch.tensor(np.stack(np.hsplit(row, 40)))).argmax(dim=1).tolist()
    labels = [int(digit) for digit in (directory / "test-labels.txt").read_text() if digit.isdigit()]
    assert len(predictions) == len(labels) == 10_000
    assert np.mean(np.equal(predictions, labels)) == pytest.approx(0.9173, abs=0.0002)
