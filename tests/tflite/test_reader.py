"""Import of the operator forms that converters write, compared with TensorFlow Lite Micro."""

import subprocess
import sys

import numpy as np
import pytest

from simmer.errors import InputError
from simmer.graph import Quantization
from simmer.graph.model import Model
from simmer.graph.storage import save_model
from simmer.int8.qparams import dequantize_array, quantize_array
from simmer.model_loader import load_source
from simmer.quantize import reference
from simmer.tflite.flatbuffer_writer import FileBuilder
from simmer.tflite.reader import parse_tflite, read_tflite
from simmer.tflite.writer import export_tflite
from support.graphs import build_random_network, generate_input
from support.layers import LAYERS, build_layer_graph
from support.oracles import assert_equals_tflite_micro, run_tflite_micro

QPARAMS = Quantization(0.0625, -7)
OTHER_QPARAMS = Quantization(0.125, 20)
SHAPE = (1, 4, 6, 3)
ALL_INT8 = np.arange(-128, 128, dtype=np.int8)


class ModelFile(FileBuilder):
    def __init__(self, shape=SHAPE, qparams=QPARAMS, dtype="float32"):
        super().__init__()
        self.input = self.add_tensor("input", shape, qparams, dtype)
        self.rng = np.random.default_rng(0)

    def add_layer(self, kind, operands, shape, qparams=QPARAMS, dtype="int32", **options):
        """Add an operator and its output tensor. A list in `operands` becomes an int32 constant."""
        operands = [self.add_integers("numbers", t) if isinstance(t, list) else t for t in operands]
        return self.add_operator(
            kind, operands, self.add_tensor(kind.lower(), shape, qparams, dtype), **options
        )

    def generate_int8(self, *shape):
        return self.rng.integers(-127, 128, shape, np.int8)

    def assert_import_matches(self, *outputs):
        content = self.finish(self.input, outputs)
        graph = parse_tflite(content)
        assert_equals_tflite_micro(graph, content, generate_input(graph, 16))

    def get_import_error(self, *outputs):
        with pytest.raises(InputError) as caught:
            parse_tflite(self.finish(self.input, outputs))
        return str(caught.value)


@pytest.mark.parametrize("scales", [[1e-3], [1e-5, 1e-3, 1e-4]])
@pytest.mark.parametrize("rows", [1, 4])
def test_fully_connected_flattens_and_has_a_scale_for_each_row(scales, rows):
    file = ModelFile()
    weight = file.add_weights("weight", file.generate_int8(3, 72 // rows), np.float32(scales))
    file.assert_import_matches(
        file.add_layer("FULLY_CONNECTED", [file.input, weight], (rows, 3), fusedActivationFunction=0)
    )


@pytest.mark.parametrize(
    ("kind", "operands", "shape", "options"),
    [
        ("RESHAPE", [[-1, 3]], (24, 3), {}),
        ("EXPAND_DIMS", [[-1]], (*SHAPE, 1), {}),
        ("TRANSPOSE", [[1, 0, 3, 2]], (4, 1, 3, 6), {}),
        ("MEAN", [[-2, 1]], (1, 1, 1, 3), {"keepDims": True}),
        ("MEAN", [[0, 3]], (4, 6), {"keepDims": False}),
        ("PAD", [[[1, 0], [0, 0], [0, 1], [0, 0]]], (2, 4, 7, 3), {}),
        ("SLICE", [[0, 1, 2, 0], [-1, 2, -1, 2]], (1, 2, 4, 2), {}),
        ("STRIDED_SLICE", [[0, -3, 0, 0], [0, 99, 0, -1], [1, 1, 2, 1]], (1, 3, 3, 2), {"endMask": 5}),
        (
            "STRIDED_SLICE",
            [[0, 0, 0, 0], [0, 0, 0, 0], [1, 1, 1, -1]],
            SHAPE,
            {"beginMask": 15, "endMask": 15},
        ),
        ("STRIDED_SLICE", [[0, -1, 2, 0], [1, 0, 3, 3], [1, 1, 1, 1]], (1, 3), {"shrinkAxisMask": 6}),
    ],
)
def test_axis_and_bound_operands_match_tflite_micro(kind, operands, shape, options):
    file = ModelFile()
    file.assert_import_matches(file.add_layer(kind, [file.input, *operands], shape, **options))


def test_strided_slice_supports_ellipsis_and_new_axis():
    file = ModelFile()
    operands = [file.input, [0, 1, 0], [0, 3, 0], [1, 1, 1]]
    result = file.add_layer("STRIDED_SLICE", operands, (1, 4, 6, 2, 1), ellipsisMask=1, newAxisMask=4)
    graph = parse_tflite(file.finish(file.input, [result]))
    batch = generate_input(graph)
    np.testing.assert_array_equal(reference.run(graph, batch)[result.name], batch[..., 1:3, None])


def test_shape_computation_is_dropped():
    file = ModelFile()
    shape = file.add_layer("SHAPE", [file.input], (4,), None, outType=2)
    batch = file.add_layer("STRIDED_SLICE", [shape, [0], [1], [1]], (), None, shrinkAxisMask=1)
    flat = file.add_layer(
        "PACK", [batch, file.add_constant("size", np.array(72, np.int32))], (2,), None, valuesCount=2
    )
    file.assert_import_matches(file.add_layer("RESHAPE", [file.input, flat], (1, 72)))


def test_split_and_concatenation_match_tflite_micro():
    file = ModelFile()
    halves = [file.add_tensor("half", (1, 4, 3, 3), QPARAMS) for _ in range(2)]
    file.add_operator("SPLIT", [file.add_integers("axis", [-2]), file.input], *halves, numSplits=2)
    planes = [file.add_tensor("plane", (1, 4, 3), QPARAMS) for _ in range(3)]
    file.add_operator("UNPACK", [halves[1]], *planes, num=3, axis=3)
    parts = [file.add_tensor("part", (1, rows, 3, 3), QPARAMS) for rows in (1, 3)]
    file.add_operator(
        "SPLIT_V",
        [halves[0], file.add_integers("sizes", [1, -1]), file.add_integers("axis", [1])],
        *parts,
        numSplits=2,
    )
    file.assert_import_matches(
        file.add_layer("PACK", planes[::-1], (1, 3, 4, 3), valuesCount=3, axis=1),
        file.add_layer("CONCATENATION", halves, (2, 4, 3, 3), axis=0),
        file.add_layer("SQUEEZE", parts[:1], (1, 3, 3), squeezeDims=[1]),
        parts[1],
    )


@pytest.mark.parametrize("kind", ["ADD", "SUB", "MUL"])
@pytest.mark.parametrize("shape", [(), (3,), (6, 1), (1, 4, 1, 1)])
def test_constant_operand_broadcasts(kind, shape):
    file = ModelFile()
    constant = file.add_constant("constant", file.generate_int8(*shape), Quantization(0.01, 5))
    file.assert_import_matches(
        file.add_layer(kind, [constant, file.input], SHAPE, OTHER_QPARAMS, fusedActivationFunction=1)
    )


def build_subtraction(left_scale, right_scale, output_scale, activation=0):
    """Return a file whose SUB sees all 65,536 pairs of inputs, and its output tensor."""
    file = ModelFile((1, 1, 256), Quantization(left_scale, 30))
    column = file.add_constant("column", ALL_INT8[:, None], Quantization(right_scale, -128))
    operands, qparams = [file.input, column], Quantization(output_scale, 9)
    return file, file.add_layer("SUB", operands, (1, 256, 256), qparams, fusedActivationFunction=activation)


@pytest.mark.parametrize("activation", range(4))
@pytest.mark.parametrize(
    ("scales", "needs_negated_output"),
    [
        ((0.031, 0.077, 0.052), False),
        ((0.077, 0.031, 0.052), False),
        ((0.299, 0.245, 0.362), True),
        ((0.175, 0.13, 0.122), True),
        ((0.282, 0.096, 0.02), True),
    ],
)
def test_subtraction_matches_tflite_micro_on_all_pairs(scales, needs_negated_output, activation):
    file, output = build_subtraction(*scales, activation)
    content = file.finish(file.input, [output])
    graph = parse_tflite(content)
    assert ("sub/negated" in graph) == needs_negated_output
    for model in (content, export_tflite(graph)):
        assert_equals_tflite_micro(graph, model, ALL_INT8.reshape(1, 1, 256))


@pytest.mark.parametrize("kind", ["RELU", "RELU6"])
def test_relu_supports_different_output_qparams(kind):
    file = ModelFile()
    file.assert_import_matches(file.add_layer(kind, [file.input], SHAPE, OTHER_QPARAMS))


def test_reduce_max_imports_as_max_pool():
    file = ModelFile()
    result = file.add_layer("REDUCE_MAX", [file.input, [1, 2]], (1, 1, 1, 3))
    file.assert_import_matches(result)


def test_float_input_and_output_are_stripped():
    file = ModelFile(qparams=None)
    inner = file.add_layer("RELU", [file.add_layer("QUANTIZE", [file.input], SHAPE)], SHAPE, OTHER_QPARAMS)
    content = file.finish(file.input, [file.add_layer("DEQUANTIZE", [inner], SHAPE, None, "float32")])
    graph = parse_tflite(content)
    assert [node.qparams for node in graph.nodes] == [QPARAMS, OTHER_QPARAMS]
    batch = generate_input(graph)
    (expected,) = run_tflite_micro(content, dequantize_array(batch, QPARAMS))
    np.testing.assert_array_equal(
        dequantize_array(reference.run(graph, batch)["relu"], OTHER_QPARAMS), expected
    )


def test_uint8_input_and_output_are_kept():
    file = ModelFile(qparams=Quantization(0.05, 100, "uint8"))
    inner = file.add_layer("RELU", [file.add_layer("QUANTIZE", [file.input], SHAPE)], SHAPE)
    file.assert_import_matches(file.add_layer("QUANTIZE", [inner], SHAPE, Quantization(0.04, 3, "uint8")))


def test_unsupported_operators_are_all_named():
    file = ModelFile()
    result = file.add_layer(
        "ARG_MAX", [file.add_layer("L2_NORMALIZATION", [file.input], SHAPE), [3]], SHAPE[:3], None
    )
    assert "L2_NORMALIZATION (layer 'l2_normalization'), ARG_MAX (layer 'arg_max')" in file.get_import_error(
        result
    )


@pytest.mark.parametrize("dtype", ["float32", "int16", "uint8"])
def test_non_int8_model_is_told_to_convert(dtype):
    file = ModelFile(qparams=None, dtype=dtype)
    message = file.get_import_error(file.add_layer("RELU", [file.input], SHAPE, None, dtype))
    assert f"'relu' (RELU) computes in {dtype}" in message and "full-integer" in message


@pytest.mark.parametrize("is_first", [False, True])
def test_int8_model_with_state_is_not_told_to_convert(is_first):
    file = ModelFile()
    source = file.input if is_first else file.add_layer("RELU", [file.input], SHAPE)
    handle = file.add_layer("VAR_HANDLE", [], (), None, "resource")
    state = file.add_layer("READ_VARIABLE", [handle], SHAPE)
    message = file.get_import_error(file.add_layer("ADD", [source, state], SHAPE))
    assert "VAR_HANDLE" in message and "keeps state" in message and "full-integer" not in message


@pytest.mark.parametrize(
    ("kind", "expected"),
    [("CUSTOM", "not support the custom operator"), ("TANH", "only partly int8: layer 'tanh'")],
)
def test_int8_model_with_float_postprocessing_error_names_operator(kind, expected):
    file = ModelFile()
    scores = file.add_layer(
        "DEQUANTIZE", [file.add_layer("RELU", [file.input], SHAPE)], SHAPE, None, "float32"
    )
    message = file.get_import_error(file.add_layer(kind, [scores], SHAPE, None, "float32"))
    assert expected in message and ("full-integer" in message) == (kind == "TANH")


def test_batch_size_two_is_rejected():
    file = ModelFile((2, 4, 4, 1))
    window = {"filterHeight": 2, "filterWidth": 2, "strideH": 2, "strideW": 2}
    assert "batch size of 1" in file.get_import_error(
        file.add_layer("MAX_POOL_2D", [file.input], (2, 2, 2, 1), **window)
    )


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"<html>Not found</html>", "not a TensorFlow Lite model"),
        (export_tflite(build_layer_graph("linear"))[:700], "corrupt or truncated"),
    ],
    ids=["empty", "pointer", "foreign", "truncated"],
)
def test_invalid_file_error_names_cause(tmp_path, content, cause):
    path = tmp_path / "broken.tflite"
    path.write_bytes(content)
    with pytest.raises(InputError, match=f"broken.tflite.*{cause}"):
        read_tflite(path)


def corrupt_bytes(content, rng):
    if rng.random() < 0.1:
        return content[: rng.integers(len(content))]
    corrupted = np.frombuffer(content, np.uint8).copy()
    words = corrupted[: len(corrupted) // 4 * 4].view(np.int32)
    for _ in range(rng.integers(1, 4)):
        if rng.random() < 0.5:
            corrupted[rng.integers(len(corrupted))] = rng.integers(256)
        else:
            words[rng.integers(len(words))] = rng.choice([0, 1, 2, 3, -1, 127, 30_000, 2**31 - 1, -(2**31)])
    return corrupted.tobytes()


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("name", LAYERS)
def test_corrupt_file_is_rejected_or_runs(name):
    content, rng = export_tflite(build_layer_graph(name)), np.random.default_rng(LAYERS.index(name))
    rejected_count = 0
    for _ in range(60):
        try:
            graph = parse_tflite(corrupt_bytes(content, rng))
        except InputError:
            rejected_count += 1
        else:
            tensors = reference.run(graph, generate_input(graph))
            assert all(tensors[node.name].shape[1:] == node.shape for node in graph.nodes)
    assert 0 < rejected_count < 60


def test_stored_models_load_without_float_libraries(tmp_path):
    graph = build_random_network(0)
    (tmp_path / "model.tflite").write_bytes(export_tflite(graph))
    save_model(Model(int8_graph=graph), tmp_path / "model.simmer")
    script = f"""
import sys
sys.modules.update(dict.fromkeys(["torch", "torchvision", "timm", "onnx", "onnxscript", "onnxruntime"]))
import simmer.quantize.reference, simmer.tflite.writer
from {load_source.__module__} import load_source
from simmer.options import Options
assert "ai_edge_litert" not in sys.modules
for name in ("model.simmer", "model.tflite"):
    assert load_source(name, Options()).graph.is_quantized
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def test_invalid_bias_quantization_axis_is_ignored():
    file = ModelFile()
    scales = np.float32([1e-3, 2e-3, 3e-3])
    weight = file.add_weights("weight", file.generate_int8(1, 3, 3, 3), scales, axis=3)
    bias = file.add_weights("bias", np.int32([500, -900, 0]), scales * QPARAMS.scale, axis=3)
    options = {"strideH": 1, "strideW": 1, "depthMultiplier": 1}
    file.assert_import_matches(
        file.add_layer("DEPTHWISE_CONV_2D", [file.input, weight, bias], SHAPE, **options)
    )


def test_third_party_models_match_tflite_micro(shared):
    paths = sorted((shared / "models").glob("*.tflite"))
    assert paths
    for path in paths:
        graph = read_tflite(path).graph
        batch, (output,) = generate_input(graph), graph.outputs
        if path.stem == "mcunet_vww":
            (real,) = run_tflite_micro(path.read_bytes(), dequantize_array(batch, graph.input.qparams))
            np.testing.assert_array_equal(
                reference.run(graph, batch)[output], quantize_array(real, graph[output].qparams)
            )
        else:
            assert_equals_tflite_micro(graph, path.read_bytes(), batch)


def test_subtraction_without_exact_form_is_rejected():
    file, output = build_subtraction(0.25, 0.19, 0.5)
    assert "'sub' (SUB): no addition gives the same bytes" in file.get_import_error(output)
