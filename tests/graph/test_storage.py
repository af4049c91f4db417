import json
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from safetensors import safe_open

from simmer import InputError
from simmer.data.duplicates import find_recorded_images
from simmer.data.sources import load_data
from simmer.graph import Graph, Node, Quantization, storage
from simmer.graph import operators as ops
from simmer.graph.decoding import Decoding
from simmer.graph.model import Model, Provenance
from simmer.quantize import reference
from support.float_graphs import run_float_graph
from support.graphs import build_random_network, generate_input
from support.scenes import generate_ramps


@pytest.mark.parametrize("seed", range(8))
def test_save_and_load_preserves_every_tensor(tmp_path, seed):
    graph = build_random_network(seed)
    storage.save_model(Model(int8_graph=graph, labels=('a "b"', "é")), tmp_path / "m.simmer")
    loaded = storage.load_model(tmp_path / "m.simmer")
    batch = generate_input(graph)
    before, after = reference.run(graph, batch), reference.run(loaded.graph, batch)
    assert before.keys() == after.keys()
    assert all(np.array_equal(before[name], after[name]) for name in before)
    assert loaded.labels == ('a "b"', "é")


def test_load_model_rejects_corruption_that_changes_the_model(tmp_path):
    path, rng = tmp_path / "m.simmer", np.random.default_rng(0)
    content = storage.serialize_model(Model(int8_graph=build_random_network(0)))
    for trial in range(300):
        corrupt = bytearray(content[: rng.integers(len(content))] if trial % 4 == 0 else content)
        if trial % 4:
            corrupt[rng.integers(len(content))] ^= 1 << rng.integers(8)
        path.write_bytes(corrupt)
        try:
            assert storage.serialize_model(storage.load_model(path)) == content
        except InputError as error:
            assert "m.simmer" in str(error)


def iterate_entries(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from iterate_entries(value[key])


def rewrite_header(path, edit_header):
    with safe_open(path, "numpy") as file:
        header, arrays = json.loads(file.metadata()["simmer"]), safetensors.numpy.load_file(path)
    edit_header(header)
    header["sha256"] = storage._compute_checksum(header["model"], arrays)
    safetensors.numpy.save_file(arrays, path, {"simmer": json.dumps(header)})


def test_load_model_raises_only_input_error_for_an_invalid_description(tmp_path):
    path, rng, rejected_count = tmp_path / "m.simmer", np.random.default_rng(0), 0
    model = Model(int8_graph=build_random_network(1))
    invalid_values = [None, -1, 0, 10**12, 0.5, "0", "Path", "Operator", [], [0], {}, True]

    def edit_header(header):
        entries = list(iterate_entries(header["model"]))
        parent, key = entries[rng.integers(len(entries))]
        parent[key] = invalid_values[rng.integers(len(invalid_values))]

    for _ in range(300):
        storage.save_model(model, path)
        rewrite_header(path, edit_header)
        try:
            storage.load_model(path)
        except InputError:
            rejected_count += 1
    assert rejected_count > 200


def test_load_model_rejects_a_later_version(tmp_path):
    storage.save_model(Model(int8_graph=build_random_network(0)), tmp_path / "m.simmer")
    rewrite_header(tmp_path / "m.simmer", lambda header: header.update(version=storage.VERSION + 1))
    with pytest.raises(InputError, match="upgrade Simmer"):
        storage.load_model(tmp_path / "m.simmer")


RELEASED_FIELDS = {
    "Model": "float_graph int8_graph labels cut decoding provenance input_mean input_std",
    "Provenance": "unrecorded split_seed images",
    "Decoding": "priors background centre_step size_step min_score max_overlap",
    "Graph": "nodes outputs",
    "Node": "name operator inputs shape quantization",
    "Quantization": "scale zero_point dtype",
    "Input": "shape",
    "Constant": "value",
    "Conv": "clamp weight bias weight_scale stride padding dilation groups",
    "Linear": "clamp weight bias weight_scale",
    "Polynomial": "clamp weight bias weight_scale",
    "BatchNorm": "weight bias mean variance epsilon",
    "Affine": "scale shift",
    "MaxPool": "clamp window stride padding",
    "AveragePool": "clamp window stride padding",
    "Mean": "axes keep_dims",
    "Add": "clamp",
    "Mul": "clamp",
    "Activation": "clamp function alpha table",
    "Softmax": "beta",
    "Requantize": "",
    "Concat": "axis",
    "Pad": "amounts value",
    "Reshape": "shape",
    "Transpose": "order",
    "Slice": "start size step",
    "Foreign": "name onnx_model shape",
}
"""The class and field names in files that users keep. A rename would make those files unreadable."""


@pytest.mark.parametrize("name", RELEASED_FIELDS)
def test_released_class_and_field_names_are_unchanged(name):
    records = {cls.__name__: cls for cls in (Model, Provenance, Decoding, Graph, Node, Quantization)}
    cls = (records | ops.OPERATOR_CLASSES)[name]
    assert {field.name for field in fields(cls)} >= set(RELEASED_FIELDS[name].split())


SAVED_FILES = {
    f"{path.parent.name}/{name}.simmer": expected
    for path in sorted(Path(__file__).parent.glob("version*/expected.json"))
    for name, expected in json.loads(path.read_text()).items()
}


@pytest.mark.parametrize(("name", "expected"), SAVED_FILES.items())
def test_load_model_reads_the_files_of_every_version(name, expected):
    """These files were saved when their format version was new. They are never written again."""
    model = storage.load_model(Path(__file__).parent / name)
    assert model.provenance.unrecorded == expected.get("unrecorded", "version1")
    assert model.provenance.split_seed == expected.get("split_seed")
    assert [*(model.input_mean or ()), *(model.input_std or ())] == expected.get("normalization", [])
    if "recorded" in expected:
        images = load_data([(image, 0) for image in generate_ramps(len(expected["recorded"]))]).unsplit
        assert find_recorded_images(images, model.provenance.images).tolist() == expected["recorded"]
    source = model.graph.input
    ramp = (np.arange(source.size) * 37 % 256).astype(np.uint8).view(source.qparams.dtype)
    ramp = ramp.reshape(1, *source.shape)
    assert (list(model.labels), model.cut) == (expected["labels"], expected["cut"])
    assert bool(model.decoding) == expected["detects"]
    assert reference.run(model.graph, ramp)[model.graph.outputs[0]].ravel()[:16].tolist() == expected["int8"]
    if "float" in expected:
        assert run_float_graph(model.float_graph, ramp).ravel()[:8] == pytest.approx(
            expected["float"], abs=1e-3
        )
