"""The size limits apply to every form of MODEL, before memory is allocated."""

import numpy as np
import onnx
import pytest
import torch
from onnx import parser
from torch import nn

from simmer import limits
from simmer.errors import InputError
from simmer.export.onnx import export_onnx
from simmer.graph import operators as ops
from simmer.graph.model import Model
from simmer.graph.passes.resize_input import resize_input
from simmer.graph.storage import serialize_model
from simmer.int8.placeholder import build_placeholder_int8_graph
from simmer.model_loader import load_source
from simmer.options import Options
from simmer.tflite.writer import export_tflite
from support.float_graphs import FloatNetwork
from support.torch_networks import Lambda

SERIALIZERS = {
    "float.simmer": lambda graph: serialize_model(Model(graph)),
    "int8.simmer": lambda graph: serialize_model(Model(int8_graph=build_placeholder_int8_graph(graph))),
    "model.tflite": lambda graph: export_tflite(build_placeholder_int8_graph(graph)),
    "model.onnx": export_onnx,
}


def make_classifier(size, class_count=3):
    net = FloatNetwork((*size, 3))
    net.add_conv(2, 1), net.add_layer(ops.Mean((0, 1))), net.add_linear(class_count)
    return net.finish()


def load_graph(graph, path):
    path.write_bytes(SERIALIZERS[path.name](graph))
    return load_source(path, Options()).graph


@pytest.mark.parametrize("name", SERIALIZERS)
def test_input_size_limit_applies_to_files(tmp_path, name):
    assert load_graph(make_classifier((2048, 5)), tmp_path / name).input.shape == (2048, 5, 3)
    for size in ((2049, 5), (5, 2049)):
        with pytest.raises(InputError, match="longer side is 2,049"):
            load_graph(make_classifier(size), tmp_path / name)


@pytest.mark.parametrize("name", SERIALIZERS)
def test_class_limit_applies_to_files(tmp_path, name):
    with pytest.raises(InputError, match="number of classes"):
        load_graph(make_classifier((5, 5), limits.MAX_CLASS_COUNT + 1), tmp_path / name)


def test_input_size_limit_applies_to_programs_and_resized_graphs(tmp_path):
    program = torch.export.export(nn.Conv2d(3, 1, 1), (torch.zeros(1, 3, 2049, 5),))
    torch.export.save(program, tmp_path / "model.pt2")
    with pytest.raises(InputError, match="longer side is 2,049"):
        load_source(tmp_path / "model.pt2", Options())
    with pytest.raises(InputError, match="longer side is 2,049"):
        resize_input(make_classifier((5, 5)), (5, 2049))


def test_input_size_limit_applies_to_modules_before_they_run():
    module = Lambda(lambda x: pytest.fail("the module ran"))
    with pytest.raises(InputError, match=r"longer side is 100,000.*--size"):
        load_source(module, Options(), (100_000, 100_000), 3)
    module.input_size = (3, 100_000, 100_000)
    with pytest.raises(InputError, match=r"longer side is 100,000.*--size"):
        load_source(module, Options())


@pytest.mark.parametrize(
    ("make_module", "message"),
    [
        (lambda: nn.Conv2d(3, 4, 1, padding=1 << 20), "number of values"),
        (lambda: nn.Upsample(scale_factor=1 << 18), "number of values"),
        (lambda: nn.Sequential(*[nn.Conv2d(3, 3, 1)] * 9), "number of layers"),
    ],
)
def test_module_is_stopped_at_the_operator_that_exceeds_a_limit(monkeypatch, make_module, message):
    monkeypatch.setattr(limits, "MAX_LAYER_COUNT", 8)
    with pytest.raises(InputError, match=f"on 4x4 images, the {message}.*past Simmer's limit"):
        load_source(make_module(), Options(size=(4, 4)))


def test_weight_limit_applies_to_modules(monkeypatch):
    monkeypatch.setattr(limits, "MAX_MODEL_FILE_BYTES", 400)
    with pytest.raises(InputError, match="number of weights in the network is 112"):
        load_source(nn.Conv2d(3, 4, 3), Options(size=(4, 4)))


@pytest.mark.parametrize(
    "body",
    [
        "y = Tile(x, huge)",
        "y = Resize(x, , , huge)",
        "tiled = Tile(one, huge)\ny = Add(x, tiled)",
        "y = MaxPool<kernel_shape = [1, 1], strides = [999999, 999999], pads = [0, 0, 999999, 999999]>(x)",
    ],
)
def test_tensor_limit_applies_to_onnx_operators_before_they_run(tmp_path, body):
    text = f"""<ir_version: 8, opset_import: ["": 13]> net (float[1, 3, 8, 8] x) => (float[1, 3, H, W] y)
        <int64[4] huge = {{1, 3, 1000000, 1000000}}> {{ {body} }}"""
    model = parser.parse_model(text)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((1, 1, 1, 1), np.float32), "one"))
    onnx.save(model, tmp_path / "model.onnx")
    with pytest.raises(InputError, match="past Simmer's limit"):
        load_source(tmp_path / "model.onnx", Options())
