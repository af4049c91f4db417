"""Import of ONNX files from different exporters, compared with ONNX Runtime."""

import numpy as np
import onnx
import pytest
import torch
from onnx import numpy_helper, parser
from onnxruntime import quantization

from simmer.errors import InputError
from simmer.graph.passes.fold_normalization import fold_normalization
from simmer.model_loader import load_source
from simmer.nn.graph_module import GraphModule
from simmer.nn.onnx_utils import open_session
from simmer.options import Options
from support.torch_networks import generate_random_images, list_operator_kinds


def make_model(text, opset=13, **shapes):
    """Parse `text`, and add a random initializer for each name in `shapes`."""
    model = parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}]> net {text}')
    rng = np.random.default_rng(0)
    for name, shape in shapes.items():
        weight = rng.normal(size=shape) / np.sqrt(np.prod(shape[1:]))
        model.graph.initializer.append(numpy_helper.from_array(weight.astype(np.float32), name))
    return model


def save_onnx(model, directory):
    onnx.save(model, directory / "model.onnx")
    return directory / "model.onnx"


def run_graph_and_onnx_runtime(path, images, channels_last=False, batch=1, scale=1.0, **options):
    graph = load_source(path, Options(std=(scale / 255,), **options), keep_softmax=True).graph
    session = open_session(onnx.load(path).SerializeToString())
    inputs = (images if channels_last else images.permute(0, 3, 1, 2)).numpy().astype(np.float32) / scale
    expected = [
        session.run(None, {session.get_inputs()[0].name: part})[0]
        for part in np.split(inputs, len(inputs) // batch)
    ]
    with torch.no_grad():
        return (
            graph,
            GraphModule(graph).eval()(images).numpy(),
            np.concatenate(expected).reshape(len(inputs), -1),
        )


def make_keras_model():
    text = """(float[N, 7, 8, 3] x) => (float[N, 4] y) <int64[2] flat = {-1, 80}> {
        first = Transpose<perm = [0, 3, 1, 2]>(x)
        map = Conv<auto_pad = "SAME_UPPER", strides = [2, 2]>(first, w)
        last = Transpose<perm = [0, 2, 3, 1]>(map)
        biased = Add(last, b)
        active = Relu(biased)
        row = Reshape(active, flat)
        product = MatMul(row, dense)
        logits = Add(product, dense_bias)
        y = Softmax(logits)
    }"""
    return make_model(text, w=(5, 3, 3, 3), b=(5,), dense=(80, 4), dense_bias=(4,))


def make_torch_model(batch="N", size="6, 6"):
    text = f"""(float[{batch}, 3, {size}] x) => (float[{batch}, 4] y) {{
        map = Conv<pads = [1, 1, 1, 1]>(x, w, b)
        active = Relu(map)
        second = Conv(active, w2)
        sum = Add(second, active)
        pooled = GlobalAveragePool(sum)
        row = Flatten(pooled)
        y = Gemm<transB = 1>(row, dense, dense_bias)
    }}"""
    return make_model(text, w=(5, 3, 3, 3), b=(5,), w2=(5, 5, 1, 1), dense=(4, 5), dense_bias=(4,))


def test_nhwc_needs_no_transposes_and_a_teacher_ends_in_logits(tmp_path):
    path = save_onnx(make_keras_model(), tmp_path)
    graph, actual, expected = run_graph_and_onnx_runtime(
        path, generate_random_images((7, 8, 3)), channels_last=True, scale=255
    )
    np.testing.assert_allclose(actual, expected, atol=1e-5)
    assert list_operator_kinds(graph) == ["Conv", "clamp", "Reshape", "Linear", "Softmax"]
    assert list_operator_kinds(load_source(path, Options()).graph)[-1] == "Linear"


def test_opset_7_with_fixed_batch_matches_onnx_runtime(tmp_path):
    text = """(float[2, 1, 7, 8] x) => (float[2, 4] y) <int64[2] flat = {2, 18}> {
        padded = Pad<pads = [0, 0, 1, 0, 0, 0, 0, 2]>(x)
        map = Conv<auto_pad = "SAME_LOWER", strides = [2, 2]>(padded, w)
        clipped = Clip<min = 0.0>(map)
        part = Slice<starts = [1, -4], ends = [1000, -1], axes = [2, 3]>(clipped)
        probabilities = Softmax(part)
        row = Reshape(probabilities, flat)
        y = Gemm<alpha = 2.0, beta = 0.5>(row, dense, bias)
    }"""
    path = save_onnx(make_model(text, opset=7, w=(2, 1, 3, 3), dense=(18, 4), bias=(4,)), tmp_path)
    _, actual, expected = run_graph_and_onnx_runtime(
        path, generate_random_images((7, 8, 1), 4), batch=2, scale=255
    )
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_opset_6_is_upgraded(tmp_path):
    text = "(float[1, 1, 2, 2] x) => (float[1, 1, 2, 2] y) { y = Clip<min = 0.25, max = 0.5>(x) }"
    graph = load_source(save_onnx(make_model(text, opset=6), tmp_path), Options()).graph
    images = generate_random_images((2, 2, 1))
    torch.testing.assert_close(GraphModule(graph)(images), (images / 255).clamp(0.25, 0.5))


def test_dynamic_size_comes_from_dataset_and_static_size_from_file(tmp_path):
    path = save_onnx(make_torch_model(size="H, W"), tmp_path)
    assert load_source(path, Options(), (9, 5), 1).graph.input.shape == (9, 5, 3)
    with pytest.raises(InputError, match="pass --size"):
        load_source(path, Options())
    path = save_onnx(make_keras_model(), tmp_path)
    assert load_source(path, Options(), (9, 5), 1).graph.input.shape == (7, 8, 3)
    with pytest.raises(InputError, match="made for 7x8"):
        load_source(path, Options(size=(16, 16)))


def test_external_data_is_loaded_and_required(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(make_torch_model(), path, save_as_external_data=True, location="weights.data", size_threshold=0)
    _, actual, expected = run_graph_and_onnx_runtime(path, generate_random_images((6, 6, 3)), scale=255)
    np.testing.assert_allclose(actual, expected, atol=1e-5)
    (tmp_path / "weights.data").unlink()
    with pytest.raises(InputError, match=r"another file.*weights\.data"):
        load_source(path, Options())


FORMATS = [quantization.QuantFormat.QDQ, quantization.QuantFormat.QOperator]
INT8, UINT8 = quantization.QuantType.QInt8, quantization.QuantType.QUInt8


def write_quantized(model, directory, images, quant_format, activation_type=INT8, **options):
    class Calibration(quantization.CalibrationDataReader):
        batches = iter([{"x": (images / 255).permute(0, 3, 1, 2).numpy()}])

        def get_next(self):
            return next(self.batches, None)

    path = directory / "quantized.onnx"
    options |= {"activation_type": activation_type, "weight_type": INT8, "per_channel": True}
    quantization.quantize_static(save_onnx(model, directory), path, Calibration(), quant_format, **options)
    return path


def make_clipped_model(activation):
    text = f"""(float[N, 3, 6, 6] x) => (float[N, 1, 4, 4] y)
        <float zero = {{0}}, float one = {{1}}, float minus_one = {{-1}}, float six = {{6}}> {{
        features = Conv(x, w)
        active = {activation}
        y = Conv(active, w2)
    }}"""
    model = make_model(text, w2=(1, 8, 1, 1))
    weight = np.random.default_rng(1).normal(size=(8, 3, 3, 3)).astype(np.float32)
    model.graph.initializer.append(numpy_helper.from_array(weight, "w"))
    return model


@pytest.mark.parametrize("quant_format", FORMATS)
@pytest.mark.parametrize("dtype", [INT8, UINT8])
@pytest.mark.parametrize(
    "activation",
    [
        "Relu(features)",
        *(f"Clip(features, {bounds})" for bounds in ("minus_one, one", "zero, six", "zero, one")),
    ],
)
def test_quantized_range_acts_as_the_deleted_clip(tmp_path, quant_format, dtype, activation):
    images = generate_random_images((6, 6, 3), 16)
    # With 7-bit weights, ONNX Runtime's sums do not saturate on any processor.
    path = write_quantized(
        make_clipped_model(activation), tmp_path, images, quant_format, dtype, reduce_range=True
    )
    assert not {"Relu", "Clip"} & {node.op_type for node in onnx.load(path).graph.node}
    graph, actual, expected = run_graph_and_onnx_runtime(path, images, scale=255)
    np.testing.assert_allclose(actual.reshape(16, -1), expected, atol=0.03 * np.ptp(expected))
    assert [node.operator.kind for node in fold_normalization(graph, ()).nodes] == ["Input", "Conv", "Conv"]


@pytest.mark.parametrize("quant_format", FORMATS)
def test_quantized_residual_network_with_mixed_signedness_matches_float(tmp_path, quant_format):
    images = generate_random_images((6, 6, 3), 16)
    _, _, expected = run_graph_and_onnx_runtime(save_onnx(make_torch_model(), tmp_path), images, scale=255)
    graph = load_source(
        write_quantized(make_torch_model(), tmp_path, images, quant_format, UINT8), Options()
    ).graph
    actual = GraphModule(graph)(images).detach().numpy()
    np.testing.assert_allclose(actual, expected, atol=0.02 * np.abs(expected).max())


def test_import_check_accepts_weights_that_saturate_onnx_runtime_without_vnni(tmp_path):
    images, model = (
        generate_random_images((6, 6, 3), 16),
        make_clipped_model("Clip(features, minus_one, one)"),
    )
    _, _, expected = run_graph_and_onnx_runtime(save_onnx(model, tmp_path), images, scale=255)
    graph = load_source(write_quantized(model, tmp_path, images, FORMATS[1], UINT8), Options()).graph
    actual = GraphModule(graph)(images).detach().numpy().reshape(16, -1)
    np.testing.assert_allclose(actual, expected, atol=0.03 * np.ptp(expected))


def make_quantize_model(quantize, scale="float scale = {0.02}", output="y = DequantizeLinear(q, scale)"):
    output_type = "float" if "Dequantize" in output else "int8"
    text = f"""(float[N, 3, 6, 6] x) => ({output_type}[N, 2, 4, 4] y) <{scale}, float gain = {{8}}> {{
        features = Conv(x, w)
        scaled = Mul(features, gain)
        q = {quantize}(scaled, scale)
        {output}
    }}"""
    model = make_model(text, opset=21, w=(2, 3, 3, 3))
    model.ir_version = 10
    return model


@pytest.mark.parametrize("scale", ["float scale = {0.02}", "float[2] scale = {0.02, 0.005}"])
@pytest.mark.parametrize("attributes", ["", "<output_dtype = 2>", "<output_dtype = 3>", "<output_dtype = 5>"])
def test_output_dtype_sets_the_range_without_a_zero_point(tmp_path, attributes, scale):
    path = save_onnx(make_quantize_model(f"QuantizeLinear{attributes}", scale), tmp_path)
    _, actual, expected = run_graph_and_onnx_runtime(path, generate_random_images((6, 6, 3)), scale=255)
    np.testing.assert_allclose(actual.transpose(0, 3, 1, 2).reshape(3, -1), expected, atol=0.0101)


def test_integer_output_is_imported_as_real_values(tmp_path):
    model = make_quantize_model("QuantizeLinear<output_dtype = 3>", output="y = Identity(q)")
    _, actual, expected = run_graph_and_onnx_runtime(
        save_onnx(model, tmp_path), generate_random_images((6, 6, 3)), scale=255
    )
    np.testing.assert_allclose(actual.transpose(0, 3, 1, 2).reshape(3, -1), 0.02 * expected, atol=0.0101)


@pytest.mark.parametrize("quant_format", FORMATS)
def test_import_check_detects_a_lost_clip(tmp_path, monkeypatch, quant_format):
    model = make_clipped_model("Clip(features, minus_one, one)")
    path = write_quantized(model, tmp_path, generate_random_images((6, 6, 3), 16), quant_format)
    monkeypatch.setattr("simmer.importers.lowering.quantized.add_clamp", lambda context, view, *bounds: view)
    with pytest.raises(InputError, match="not what ONNX Runtime computes"):
        load_source(path, Options())


def test_unknown_operator_error_names_layer(tmp_path):
    model = make_torch_model()
    model.graph.node[1].name, model.graph.node[1].op_type = "special", "Sparkle"
    with pytest.raises(InputError, match=r"layer 'special' \(Sparkle\)"):
        load_source(save_onnx(model, tmp_path), Options())


def test_corrupt_file_imports_or_raises_input_error(tmp_path):
    content, rng, rejected_count = make_keras_model().SerializeToString(), np.random.default_rng(0), 0
    structure_offsets = [
        offset for offset in range(len(content)) if offset < 450 or offset > len(content) - 150
    ]
    for _ in range(200):
        corrupted = bytearray(content)
        corrupted[rng.choice(structure_offsets)] = rng.integers(256)
        (tmp_path / "model.onnx").write_bytes(corrupted)
        try:
            load_source(tmp_path / "model.onnx", Options())
        except InputError:
            rejected_count += 1
    assert rejected_count > 100


@pytest.mark.parametrize(
    ("name", "shape", "tolerance"),
    [
        ("resnet8_nhwc", (32, 32, 3), 1e-4),
        ("resnet8_qdq", (32, 32, 3), 0.1),
        ("mnist_opset8", (28, 28, 1), 1e-4),
    ],
)
def test_third_party_files_match_onnx_runtime(shared, name, shape, tolerance):
    coarse = generate_random_images((shape[2], 4, 4)).float()
    images = torch.nn.functional.interpolate(coarse, shape[:2], mode="bilinear").permute(0, 2, 3, 1).byte()
    graph, actual, expected = run_graph_and_onnx_runtime(
        shared / "models" / f"{name}.onnx", images, channels_last=shape[2] == 3
    )
    assert "Transpose" not in list_operator_kinds(graph)
    np.testing.assert_allclose(actual, expected, atol=tolerance * np.abs(expected).max())
