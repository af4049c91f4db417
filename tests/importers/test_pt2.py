"""Import of `.pt2` files, compared with the exported module."""

import json
import pickle
import zipfile

import pytest
import torch
from torch import nn
from torch.export import Dim

from simmer.errors import InputError
from support.torch_networks import (
    Lambda,
    assert_graph_matches_module,
    build_small_classifier,
    import_graph,
    randomize_parameters,
)


def save_program(module, path, batch=1, dynamic=None, decompose=False):
    program = torch.export.export(
        module, (torch.zeros(batch, 3, 8, 8),), dynamic_shapes=dynamic and [dynamic]
    )
    torch.export.save(program.run_decompositions() if decompose else program, path)
    return path


@pytest.fixture(scope="module")
def program_path(tmp_path_factory):
    return save_program(build_small_classifier(), tmp_path_factory.mktemp("pt2") / "model.pt2")


def edit_archive(source, target, suffix, edit):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
        assert any(name.endswith(suffix) for name in old.namelist())
        for name in old.namelist():
            new.writestr(name, edit(old.read(name)) if name.endswith(suffix) else old.read(name))
    return target


def test_layers_keep_their_names_and_batch_norm(program_path):
    graph = import_graph(program_path, size=None)
    assert [graph[name].operator.kind for name in "0126"] == ["Conv", "BatchNorm", "Activation", "Linear"]
    assert_graph_matches_module(graph, build_small_classifier())


@pytest.mark.parametrize("decompose", [False, True])
def test_fixed_batch_training_program_imports_for_inference(tmp_path, decompose):
    swap = Lambda(lambda x: torch.cat(x.chunk(2, 1)[::-1], 1).view(len(x), -1))
    layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.MaxPool2d(2), swap, nn.Dropout(), nn.Linear(36, 2)
    module = randomize_parameters(nn.Sequential(*layers)).train()
    path = save_program(module, tmp_path / "model.pt2", batch=4, decompose=decompose)
    assert_graph_matches_module(import_graph(path, size=None), module.eval())


def test_dynamic_batch_and_size_are_resolved(tmp_path):
    module = randomize_parameters(
        Lambda(lambda x, conv: conv(x).view(x.size(0), 2, -1).mean(2), nn.Conv2d(3, 2, 1))
    )
    path = save_program(
        module, tmp_path / "model.pt2", batch=2, dynamic=dict.fromkeys((0, 2, 3), Dim.DYNAMIC)
    )
    assert import_graph(path, size=None).input.shape == (8, 8, 3)
    graph = import_graph(path, size=(5, 12))
    assert graph.input.shape == (5, 12, 3)
    assert_graph_matches_module(graph, module)


def test_pickled_examples_and_guards_are_never_run(program_path, tmp_path):
    marker = tmp_path / "touched"

    class FileCreatingPickle:
        def __reduce__(self):
            return open, (str(marker), "w")

    def add_guard(content):
        return json.dumps(json.loads(content) | {"guards_code": [f"open({str(marker)!r}, 'w')"]})

    first = edit_archive(
        program_path,
        tmp_path / "first.pt2",
        "sample_inputs/model.pt",
        lambda _: pickle.dumps(FileCreatingPickle()),
    )
    assert_graph_matches_module(
        import_graph(edit_archive(first, tmp_path / "second.pt2", "models/model.json", add_guard)),
        build_small_classifier(),
    )
    assert not marker.exists()


@pytest.mark.parametrize(
    ("suffix", "old", "new", "message"),
    [
        ("weights_config.json", b'"use_pickle": false', b'"use_pickle": true', "pickled object"),
        ("models/model.json", b"torch.ops.aten.relu.default", b"torch.load", "not one of PyTorch's tensor"),
        ("models/model.json", b"aten.relu.default", b"aten.from_file.default", "not one of PyTorch's tensor"),
        ("models/model.json", b'"nodes"', b'"knots"', "corrupt"),
    ],
)
def test_pickles_and_non_tensor_operators_are_rejected(program_path, tmp_path, suffix, old, new, message):
    with pytest.raises(InputError, match=message):
        import_graph(
            edit_archive(
                program_path, tmp_path / "model.pt2", suffix, lambda content: content.replace(old, new)
            )
        )
