"""The forms of MODEL, their weights, and the choice of input size and normalization."""

import argparse
import copy
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from torch import nn

from simmer.data.input_normalization import set_normalization
from simmer.data.normalization import IMAGENET, RAW, UNIT, Normalization
from simmer.errors import InputError
from simmer.graph.cuts import find_legal_cuts
from simmer.graph.model import Model
from simmer.graph.storage import save_model
from simmer.importers.factories import build_module
from simmer.importers.input_inference import infer_input_shape
from simmer.importers.input_spec import InputRequest
from simmer.model_loader import load_source
from simmer.nn.graph_module import GraphModule
from simmer.options import Options
from support.torch_networks import (
    Lambda,
    assert_graph_matches_module,
    build_small_classifier,
    import_graph,
    list_operator_kinds,
    randomize_parameters,
)

RESNET20 = f"{Path(__file__).parents[2] / 'models' / 'resnet20.py'}:ResNet20"

NET_SOURCE = """
from torch import nn
from widths_of_net import WIDTH

print("output of the script")

class Net(nn.Sequential):
    def __init__(self, num_classes=10):
        super().__init__(nn.Conv2d(1, WIDTH, 5, stride=4), nn.Flatten(), nn.Linear(WIDTH * 36, num_classes))
"""


@pytest.fixture
def net_source(tmp_path):
    (tmp_path / "widths_of_net.py").write_text("WIDTH = 2")
    (tmp_path / "net.py").write_text(NET_SOURCE)
    return f"{tmp_path / 'net.py'}:Net"


def build_net_module(classes=10, width=2):
    return randomize_parameters(
        nn.Sequential(nn.Conv2d(1, width, 5, stride=4), nn.Flatten(), nn.Linear(width * 36, classes))
    )


def has_normalization(graph, normalization):
    actual, expected = (each.nodes[1].operator for each in (graph, set_normalization(graph, normalization)))
    return np.allclose(actual.scale, expected.scale) and np.allclose(actual.shift, expected.shift)


def test_user_file_infers_class_count_and_input_size(net_source, tmp_path, capsys):
    module = build_net_module(classes=3)
    torch.save(module.state_dict(), tmp_path / "weights.pt")
    graph = import_graph(net_source, size=None, weights=tmp_path / "weights.pt")
    assert graph.input.shape == (28, 28, 1)
    assert_graph_matches_module(graph, module)
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize("origin", [".sizes", "..parts.sizes", "project_of_net.parts.sizes"])
def test_user_file_imports_from_its_package(tmp_path, origin):
    directory = tmp_path / "project_of_net" / "parts"
    directory.mkdir(parents=True)
    (directory.parent / "__init__.py").touch()
    (directory / "sizes.py").write_text("WIDTH = 3")
    (directory / "net.py").write_text(NET_SOURCE.replace("widths_of_net", origin))
    assert build_module(f"{directory / 'net.py'}:Net", Options())[0].out_channels == 3


def test_user_file_supports_late_imports_and_n_classes(tmp_path):
    (tmp_path / "late_helper.py").write_text("from torch import flatten")
    (tmp_path / "net.py").write_text("""
from torch import nn

class Net(nn.Linear):
    def __init__(self, n_classes):
        super().__init__(12, n_classes)

    def forward(self, x):
        from late_helper import flatten
        return super().forward(flatten(x, 1))
""")
    layer = randomize_parameters(nn.Linear(12, 3))
    torch.save(layer.state_dict(), tmp_path / "weights.pt")
    graph = import_graph(f"{tmp_path / 'net.py'}:Net", (2, 2), weights=tmp_path / "weights.pt")
    assert_graph_matches_module(graph, nn.Sequential(nn.Flatten(), layer))


def prefix_keys(prefix, weights):
    return {prefix + key: value for key, value in weights.items()}


@pytest.mark.parametrize(
    "wrap",
    [
        lambda weights: {"state_dict": prefix_keys("module.", weights), "best": 0.9},
        lambda weights: {"model": weights, "args": argparse.Namespace(rate=0.1), "optimizer": {"state": {}}},
        lambda weights: {
            "state_dict": prefix_keys("net._orig_mod.", weights) | {"loss.weight": torch.ones(3)}
        },
        lambda weights: {
            "model": weights,
            "best": np.float64(0.9),
            "confusion": np.eye(2),
            "data": Path("x"),
        },
        lambda weights: {"student": weights, "step": torch.tensor(3)},
    ],
)
def test_wrapped_checkpoints_load(net_source, tmp_path, wrap):
    weights = build_net_module().state_dict()
    torch.save(wrap(weights), tmp_path / "weights.th")
    torch.testing.assert_close(
        build_module(net_source, Options(weights=tmp_path / "weights.th")).state_dict(), weights
    )


def test_bfloat16_safetensors_load(net_source, tmp_path):
    module = build_net_module().bfloat16()
    safetensors.torch.save_file(module.state_dict(), tmp_path / "weights.bin")
    loaded = build_module(net_source, Options(weights=tmp_path / "weights.bin"))
    torch.testing.assert_close(loaded.state_dict(), module.float().state_dict(), rtol=0, atol=0)


def test_mismatched_weights_error_lists_keys_and_shapes(net_source, tmp_path):
    weights = build_net_module(width=4).state_dict()
    weights["extra"] = weights.pop("2.bias")
    torch.save(weights, tmp_path / "weights.pt")
    with pytest.raises(InputError) as caught:
        build_module(net_source, Options(weights=tmp_path / "weights.pt"))
    for part in (
        "lacks 2.bias [10]",
        "has no extra [10]",
        "0.weight is [4, 1, 5, 5] in the file and [2, 1, 5, 5]",
    ):
        assert part in str(caught.value)


class FileCreatingPickle:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("zipped", [True, False])
def test_pickled_objects_are_rejected_and_not_executed(net_source, tmp_path, zipped):
    for content in (build_net_module(), {"state_dict": FileCreatingPickle(tmp_path / "touched")}):
        torch.save(content, tmp_path / "weights.pt", _use_new_zipfile_serialization=zipped)
        with pytest.raises(InputError, match=r"torch\.save\(model\.state_dict\(\)"):
            build_module(net_source, Options(weights=tmp_path / "weights.pt"))
    assert not (tmp_path / "touched").exists()


@pytest.mark.parametrize("name", ["model.onnx", "model.pt2", "weights.pt", "weights.safetensors"])
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "does not exist"),
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (b"<html>Not found</html>", "corrupt"),
        (b"\x40\0\0\0\0\0\0\0{", "corrupt"),
        (3 << 30, "past Simmer's limit"),
    ],
)
def test_unusable_file_error_names_file_and_cause(net_source, tmp_path, name, content, message):
    path = tmp_path / name
    if content is not None:
        with path.open("wb") as file:
            file.truncate(content) if isinstance(content, int) else file.write(content)
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        load_source(net_source, Options(weights=path)) if "weights" in name else load_source(path, Options())


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("resnet18", "not a model that Simmer reads"),
        ("best.pth", "only weights.*--weights best.pth"),
        ("net.py", "net.py:Net"),
        ("absent.py:Net", "absent.py does not exist"),
        ("absent_package.models:net", "No module named 'absent_package'"),
        ("simmer.models:vgg61", "has no 'vgg61'; it defines .*vgg16"),
        ("fractions:Fraction", "not a torch.nn.Module"),
        ("torch.nn:Conv2d", "needs the arguments in_channels, out_channels, kernel_size; write a function"),
        ("timm:mobilenetv2_1000", "try mobilenetv2_100"),
    ],
)
def test_invalid_model_argument_error_has_hint(source, message):
    with pytest.raises(InputError, match=message):
        load_source(source, Options())


def test_module_import_copies_and_keeps_batch_norm_and_names():
    module = build_small_classifier().double().train()
    before = copy.deepcopy(module.state_dict())
    graph = import_graph(nn.DataParallel(module))
    assert module.training
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
    assert [graph[name].operator.kind for name in "01236"] == [
        "Conv",
        "BatchNorm",
        "Activation",
        "Mean",
        "Linear",
    ]
    assert_graph_matches_module(graph, module.float().eval())


def test_timm_model_sets_normalization_and_max_size(tmp_path):
    module = randomize_parameters(timm.create_model("test_efficientnet", num_classes=3))
    torch.save(module.state_dict(), tmp_path / "weights.pt")
    graph = load_source("timm:test_efficientnet", Options(weights=tmp_path / "weights.pt"), (32, 48), 1).graph
    assert graph.input.shape == (32, 32, 3)
    assert_graph_matches_module(set_normalization(graph, Normalization((0.5,), (0.5,))), module)
    assert has_normalization(
        graph, Normalization(module.pretrained_cfg["mean"], module.pretrained_cfg["std"])
    )
    assert infer_input_shape(module, InputRequest(None, (500, 400), 3)) == (160, 160, 3)


def test_input_size_precedence_is_option_dataset_model():
    module = build_small_classifier()
    assert infer_input_shape(module, InputRequest(None, None, None)) == (32, 32, 3)
    module.input_size = (3, 20, 24)
    assert infer_input_shape(module, InputRequest((9, 10), (16, 16), 1)) == (9, 10, 3)
    assert infer_input_shape(module, InputRequest(None, (16, 16), 1)) == (16, 16, 3)
    assert infer_input_shape(module, InputRequest(None, None, None)) == (20, 24, 3)
    assert infer_input_shape(nn.Conv2d(3, 1, 1, stride=32), InputRequest(None, None, None)) == (224, 224, 3)
    assert infer_input_shape(build_net_module(), InputRequest(None, (96, 96), 3)) == (28, 28, 1)
    with pytest.raises(InputError, match=r"fails on 40x40 images.*--size"):
        infer_input_shape(build_net_module(), InputRequest((40, 40), None, None))


def test_default_normalization_depends_on_module():
    def load_graph(module):
        return load_source(randomize_parameters(module), Options(size=(4, 4))).graph

    module = nn.Conv2d(3, 1, 1)
    module.mean, module.std = (0.9, 0.1, 0.5), (0.2,)
    assert has_normalization(load_graph(module), Normalization(module.mean, module.std))
    assert has_normalization(load_graph(nn.Conv2d(3, 1, 1)), IMAGENET)
    assert has_normalization(load_graph(nn.Conv2d(1, 1, 1)), UNIT)
    assert has_normalization(load_graph(Lambda(lambda x: (x - 0.45) / 0.22)), UNIT)
    assert has_normalization(load_graph(Lambda(lambda x: x / 127.5 - 1)), RAW)


def test_options_normalize_on_either_scale_and_must_fit_the_channels(tmp_path):
    path = tmp_path / "model.simmer"
    save_model(Model(import_graph(nn.Identity(), (1, 1)), labels=("a", "b", "c")), path)
    pixels = torch.tensor([[[[0, 128, 255]]]], dtype=torch.uint8)
    for mean, std in (((0.2, 0.4, 0.6), (0.2,)), ((51.0, 102.0, 153.0), (51.0,))):
        model = load_source(path, Options(mean=mean, std=std))
        assert model.labels == ("a", "b", "c")
        torch.testing.assert_close(GraphModule(model.graph)(pixels), torch.tensor([[-1, 26 / 51, 2]]))
    with pytest.raises(InputError, match="3 channel"):
        load_source(path, Options(mean=(0.5, 0.5)))


@pytest.mark.parametrize(
    "arrange", [lambda logits, features: (logits, features), lambda *outputs: outputs[::-1]]
)
def test_teacher_keeps_only_the_logits_of_a_classifier_that_returns_features(arrange):
    classifier = build_small_classifier()

    def forward(images, body, head):
        features = body(images)
        return arrange(head(features), nn.functional.normalize(features))

    module = Lambda(forward, classifier[:-1], classifier[-1])
    assert_graph_matches_module(import_graph(module), classifier)
    assert len(load_source(module, Options(size=(4, 4)), keep_softmax=True).graph.outputs) == 2


def test_final_log_softmax_is_dropped():
    module = nn.Sequential(*build_small_classifier(), nn.LogSoftmax(1))
    assert (
        list_operator_kinds(load_source(module, Options(size=(4, 4)), keep_softmax=True).graph)[-1]
        == "Linear"
    )


def test_vgg16_matches_paper_sizes():
    graph = load_source("simmer.models:vgg16", Options()).graph
    cuts = find_legal_cuts(graph)
    assert [graph[cuts[index]].shape for index in (5, 6, 7)] == [(8, 8, 256), (8, 8, 256), (4, 4, 256)]
    weights = sum(array.nbytes for node in graph.nodes[2:] for array in node.operator.get_arrays().values())
    assert weights / 2**20 == pytest.approx(56.15, abs=0.005)


def test_third_party_checkpoint_loads_with_wrapper_and_prefix(shared):
    path = shared / "models" / "resnet20.th"
    graph = import_graph(RESNET20, None, weights=path)
    assert list(find_legal_cuts(graph)) == list(range(1, 20, 2))
    assert_graph_matches_module(graph, build_module(RESNET20, Options(weights=path)))
    stored = torch.load(path, weights_only=True)["state_dict"]["module.layer3.2.bn2.running_var"]
    np.testing.assert_array_equal(graph["layer3.2.bn2"].operator.variance, stored)
