from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn import functional

from simmer.codegen.planner import plan
from simmer.cores import CORES
from simmer.errors import InputError
from simmer.graph import operators as ops
from simmer.graph.cuts import find_legal_cuts
from simmer.int8.placeholder import build_placeholder_int8_graph
from simmer.int8.qparams import dequantize_array
from simmer.quantize import reference
from simmer.quantize.convert import quantize
from simmer.quantize.observers import BIN_COUNT
from simmer.quantize.ranges import find_min_error_range
from simmer.tflite.writer import can_export, export_tflite
from support.float_graphs import (
    NETWORKS,
    RELU,
    FloatNetwork,
    build_float_network,
    compute_relative_error,
    generate_images,
    run_float_graph,
    run_int8_graph,
)
from support.oracles import assert_equals_tflite_micro, run_litert, run_tflite_micro

EXPORTED = [name for name in NETWORKS if name != "quadratic"]


def quantize_on_random_images(graph, **options):
    return quantize(graph, np.split(generate_images(graph, 128, seed=1), 2), **options)


@pytest.mark.parametrize("name", NETWORKS)
def test_quantize_approximates_the_float_graph(name):
    graph = build_float_network(name)
    batch, result = generate_images(graph), quantize_on_random_images(graph)
    assert compute_relative_error(run_int8_graph(result, batch), run_float_graph(graph, batch)) < 0.04
    for node_name in (node.name for node in result.nodes if node.name in graph):
        assert (
            compute_relative_error(
                run_int8_graph(result, batch, node_name), run_float_graph(graph, batch, node_name)
            )
            < 0.05
        )


@pytest.mark.parametrize("blank", [False, True])
@pytest.mark.parametrize("name", EXPORTED)
def test_exported_file_matches_the_reference(name, blank):
    graph = build_float_network(name)
    batch = generate_images(graph, 4)
    result = quantize(graph, [np.zeros_like(batch)]) if blank else quantize_on_random_images(graph)
    assert can_export(result)
    assert_equals_tflite_micro(result, export_tflite(result), batch)
    expected = reference.run(result, batch)[result.outputs[0]]
    assert np.abs(run_litert(export_tflite(result), batch)[0].astype(int) - expected).mean() < 4


@pytest.mark.parametrize("name", NETWORKS)
def test_placeholder_graph_has_the_quantized_layers(name):
    graph = build_float_network(name)
    actual, expected = (
        [(n.operator.kind, n.shape) for n in g.nodes]
        for g in (build_placeholder_int8_graph(graph), quantize_on_random_images(graph))
    )
    assert actual == expected


@pytest.mark.parametrize("name", ["plain", "preactivated", "mobile"])
def test_kept_cut_splits_the_int8_graph(name):
    graph = build_float_network(name)
    batch = generate_images(graph, 8)
    for cut in find_legal_cuts(graph).values():
        result = quantize_on_random_images(graph, keep=[cut])
        features = reference.run(result.extract_prefix(cut), batch)[cut]
        assert (
            compute_relative_error(
                dequantize_array(features, result[cut].qparams), run_float_graph(graph, batch, cut)
            )
            < 0.05
        )
        (output,) = result.outputs
        np.testing.assert_array_equal(
            reference.run(result.extract_suffix(cut), features)[output], reference.run(result, batch)[output]
        )


def run_torch_convolution(conv, batch, mean=(0, 0, 0), std=1.0, **options):
    source = (torch.tensor(batch) / 255 - torch.tensor(mean)) / std
    weight = torch.tensor(conv.weight).permute(0, 3, 1, 2)
    result = functional.conv2d(source.permute(0, 3, 1, 2).float(), weight, torch.tensor(conv.bias), **options)
    return result.permute(0, 2, 3, 1).numpy()


def compute_error_in_steps(graph, batch, expected):
    """Return TensorFlow Lite Micro's absolute error against `expected`, in quantization steps."""
    qparams = graph[graph.outputs[0]].qparams
    return (
        np.abs(dequantize_array(run_tflite_micro(export_tflite(graph), batch)[0], qparams) - expected)
        / qparams.scale
    )


def test_strided_convolution_pads_like_pytorch():
    net = FloatNetwork(mean=(0, 0, 0), std=1.0)
    graph = net.finish(net.add_conv(4, stride=(2, 2)))
    batch = generate_images(graph)
    expected = run_torch_convolution(graph["conv"].operator, batch, stride=2, padding=1)
    assert compute_error_in_steps(quantize(graph, [batch]), batch, expected).max() < 1.5


def test_folded_normalization_is_accurate_at_the_border():
    mean = (0.9, 0.1, 0.5)
    net = FloatNetwork(mean=mean)
    graph = net.finish(net.add_conv(4))
    batch = generate_images(graph)
    expected = run_torch_convolution(graph["conv"].operator, batch, mean, 0.25, padding=1)
    errors = compute_error_in_steps(quantize(graph, [batch]), batch, expected)
    border = np.pad(np.zeros((6, 6), bool), 1, constant_values=True)
    assert errors.max() < 1.5
    assert errors[:, border].mean() < 1.25 * errors[:, ~border].mean()


def test_input_pixels_are_unsigned():
    net = FloatNetwork((1, 4, 3), mean=(0, 0, 0), std=1.0)
    graph = net.finish(net.add_conv(4, 1))
    batch = np.repeat(np.uint8([0, 127, 128, 255]), 3).reshape(1, 1, 4, 3)
    assert (
        compute_error_in_steps(
            quantize(graph, [batch]), batch, run_torch_convolution(graph["conv"].operator, batch)
        ).max()
        < 1.5
    )


@pytest.mark.parametrize("padding", [((0, 1), (0, 1)), ((1, 1), (1, 1))])
def test_average_pool_excludes_padding_from_its_divisor(padding):
    net = FloatNetwork((3, 3, 2), mean=None)
    graph = net.finish(net.add_layer(ops.AveragePool((2, 2), (2, 2), padding)))
    batch = generate_images(graph)
    source = torch.tensor(batch).permute(0, 3, 1, 2).float()
    expected = functional.avg_pool2d(source, 2, 2, padding[0][0], ceil_mode=True, count_include_pad=False)
    assert (
        compute_error_in_steps(quantize(graph, [batch]), batch, expected.permute(0, 2, 3, 1).numpy()).max()
        <= 0.5
    )


def test_large_bias_with_tiny_weights_does_not_overflow():
    net = FloatNetwork()
    net.add_layer(ops.Conv(np.full((2, 3, 3, 3), 1e-7, np.float32), np.float32([5, -5])))
    net.add_layer(ops.Conv(np.full((2, 1, 1, 2), 1e-7, np.float32), np.float32([5, 0])))
    graph = net.finish()
    np.testing.assert_allclose(
        run_int8_graph(quantize_on_random_images(graph), generate_images(graph)),
        np.tile([5, 0], (64, 6, 6, 1)),
        atol=0.03,
    )


@pytest.mark.parametrize("mean", [None, (0.5, 0.5, 0.5)])
def test_zero_ranges_give_finite_scales_and_correct_outputs(mean):
    net = FloatNetwork(mean=mean)
    weight, _ = net.sample_filters(4, 3, 3, 3)
    weight[1] = 0
    net.add_layer(ops.Conv(weight, np.zeros(4, np.float32)))
    net.add_layer(RELU)
    net.flatten()
    net.add_linear(3)
    graph = net.finish()
    blank = np.zeros_like(generate_images(graph, 2))
    result = quantize(graph, [blank])
    assert all(0 < node.qparams.scale < np.inf for node in result.nodes)
    assert all(
        np.isfinite(array).all() for node in result.nodes for array in node.operator.get_arrays().values()
    )
    assert compute_relative_error(run_int8_graph(result, blank), run_float_graph(graph, blank)) < 0.02


def test_equalization_reduces_the_error_of_narrow_channels():
    net = FloatNetwork()
    scales = np.geomspace(1, 0.02, 8, dtype=np.float32)
    net.add_conv(8)
    net.add_layer(ops.Affine(scales, 0 * scales))
    narrow = net.add_layer(RELU)
    net.add_layer(ops.Affine(1 / scales, 0 * scales))
    weight, bias = net.sample_filters(8, 3, 3, 1)
    graph = net.finish(net.add_layer(ops.Conv(weight, bias, groups=8)))
    batch = generate_images(graph)
    equalized, kept = (
        compute_relative_error(
            run_int8_graph(quantize_on_random_images(graph, keep=keep), batch), run_float_graph(graph, batch)
        )
        for keep in ([], [narrow])
    )
    assert equalized < kept / 2


def test_range_search_clips_an_outlier_but_not_a_uniform_distribution():
    uniform = np.full(BIN_COUNT, 1000.0)
    assert find_min_error_range(uniform, -1, 1) == (-1, 1)
    with_outlier = np.where(np.arange(BIN_COUNT) < BIN_COUNT // 4, 1e6, 0.0)
    with_outlier[-1] = 1
    assert find_min_error_range(with_outlier, 0, 4)[1] == pytest.approx(1, abs=0.1)


def test_polynomial_does_not_overflow():
    net = FloatNetwork((1, 1, 120), mean=None)
    net.flatten()
    graph = net.finish(
        net.add_layer(ops.Polynomial(np.ones((1, 120 * 123 // 2), np.float32), np.float32([0])))
    )
    white = np.full((1, 1, 1, 120), 255, np.uint8)
    assert (
        compute_relative_error(run_int8_graph(quantize(graph, [white]), white), run_float_graph(graph, white))
        < 0.3
    )


def test_quantize_names_the_cause_of_invalid_input():
    graph = build_float_network("plain")
    with pytest.raises(InputError, match="sample images"):
        quantize(graph, [])
    with pytest.raises(InputError, match=r"\(8, 8, 3\), not \(4, 8, 3\)"):
        quantize(graph, [generate_images(graph)[:, :4]])
    last = graph.nodes[-1]
    invalid = replace(last, operator=replace(last.operator, bias=last.operator.bias * np.nan))
    with pytest.raises(InputError, match=f"{last.name}.*not finite"):
        quantize_on_random_images(replace(graph, nodes=(*graph.nodes[:-1], invalid)))


@pytest.mark.parametrize("function", ["hard_swish", "silu"])
def test_equalization_splits_a_swish_only_with_add_layers(function):
    net = FloatNetwork()
    scales = np.geomspace(20, 0.1, 8, dtype=np.float32)
    net.add_conv(8)
    net.add_layer(ops.Affine(scales, 0 * scales))
    features = net.add_layer(ops.Activation(function))
    net.add_layer(ops.Mean((0, 1), keep_dims=True))
    net.add_layer(ops.Affine(1 / scales, 0 * scales))
    net.add_conv(8, 1)
    net.add_layer(ops.Mul(), features, net.add_layer(ops.Activation("sigmoid")))
    net.add_layer(ops.Affine(1 / scales, 0 * scales))
    graph = net.finish(net.add_layer(ops.Conv(*net.sample_filters(8, 3, 3, 1), groups=8)))
    batch, plain, split = (
        generate_images(graph),
        quantize_on_random_images(graph),
        quantize_on_random_images(graph, add_layers=True),
    )
    assert len(build_placeholder_int8_graph(graph).nodes) == len(plain.nodes) < len(split.nodes)
    errors = [
        compute_relative_error(run_int8_graph(result, batch), run_float_graph(graph, batch))
        for result in (split, plain)
    ]
    assert errors[0] < min(0.05, errors[1] / 4)
    assert_equals_tflite_micro(split, export_tflite(split), batch[:4])


def test_bias_correction_removes_the_mean_weight_error():
    net = FloatNetwork((1, 1, 200), mean=None)
    weight = np.float32([1, *[0.4 / 127] * 199]).reshape(1, 1, 1, 200)  # all but the first round to zero
    graph = net.finish(net.add_layer(ops.Conv(weight, np.float32([0]))))
    batch = generate_images(graph)
    expected = run_float_graph(graph, batch)
    assert (
        abs(np.mean(run_int8_graph(quantize_on_random_images(graph), batch) - expected))
        < 0.01 * expected.mean()
    )


def test_hard_sigmoid_folds_into_the_preceding_layer():
    net = FloatNetwork()
    net.add_conv(4)
    graph = net.finish(net.add_layer(ops.Activation("hard_sigmoid", 0.4)))
    batch, result = generate_images(graph), quantize_on_random_images(graph)
    assert result.nodes[-1].operator.kind == "Conv"
    assert np.abs(run_int8_graph(result, batch) - run_float_graph(graph, batch)).max() < 0.02


def test_one_large_multiplier_does_not_change_the_layers_cycles():
    def build_network(center_weight):
        net, relu6 = FloatNetwork((12, 12, 3)), ops.Activation("clamp", clamp=ops.RELU6)
        first = net.builder[net.add_conv(16)].operator
        first.weight[:] *= 4
        first.weight[0], first.bias[0] = first.weight[0] / 400, 0
        net.add_layer(relu6)
        second = net.builder[net.add_conv(16, groups=16)].operator
        second.weight[:] *= 2
        second.weight[0, 1, 1] = center_weight
        net.add_layer(relu6)
        net.builder[net.add_conv(8, 1)].operator.weight[..., 0] /= 200  # so that equalization skips it
        return net.finish()

    plain, outlier = build_network(1), build_network(90)
    cycles = [
        plan(quantize_on_random_images(graph), CORES["cortex-m4"]).cost.cycles for graph in (plain, outlier)
    ]
    assert cycles[0] == cycles[1]
    batch = generate_images(outlier)
    assert (
        compute_relative_error(
            run_int8_graph(quantize_on_random_images(outlier), batch), run_float_graph(outlier, batch)
        )
        < 0.1
    )
