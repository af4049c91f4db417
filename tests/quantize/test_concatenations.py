"""Concatenations of tensors whose ranges differ, against the float graph."""

import numpy as np
import pytest
import torch

from simmer.errors import SimmerError
from simmer.graph import operators as ops
from simmer.int8.placeholder import build_placeholder_int8_graph
from simmer.quantize.concatenations import separate_concatenations
from simmer.quantize.convert import quantize
from simmer.tflite.writer import export_tflite
from support.float_graphs import (
    RELU,
    FloatNetwork,
    compute_relative_error,
    generate_images,
    run_float_graph,
    run_int8_graph,
)
from support.oracles import assert_equals_tflite_micro

CPU = torch.device("cpu")
GAIN = 320


def add_scaled(net, gains):
    gains = np.float32(np.broadcast_to(gains, net.builder[net.last].shape[-1:]))
    return net.add_layer(ops.Affine(gains, 0 * gains))


def add_boxes_and_scores(net, source):
    """Add four channels in 0 to GAIN and two in 0 to 1, and return the names of both parts."""
    net.add_conv(4, 3, source)
    net.add_layer(ops.Activation("sigmoid"))
    boxes = add_scaled(net, GAIN)
    net.add_conv(2, 3, source)
    return boxes, net.add_layer(ops.Activation("sigmoid"))


def make_joined_network():
    net = FloatNetwork()
    source = net.last
    net.add_layer(ops.Concat(2), *add_boxes_and_scores(net, source), name="joined")
    return net, source


def add_transposed(net, source):
    net.add_layer(ops.Reshape((64, 6)))
    net.add_layer(ops.Transpose((1, 0)))


def add_second_level(net, source):
    first = net.add_layer(ops.Reshape((64, 6)))
    net.add_layer(ops.Concat(2), *add_boxes_and_scores(net, source))
    net.add_layer(ops.Concat(0), first, net.add_layer(ops.Reshape((64, 6))))


def add_more_scores(net, source):
    net.add_conv(3, 3, source)
    net.add_layer(ops.Concat(2), "joined", net.add_layer(ops.Activation("sigmoid")))


def add_offsets(net, source):
    net.add_layer(ops.Add(), "joined", net.add_layer(ops.Constant(net.sample_normal(8, 8, 6, scale=0.01))))


OUTPUT_CASES = {
    "direct": (lambda net, source: None, [(8, 8, 4), (8, 8, 2)]),
    "transposed": (add_transposed, [(4, 64), (2, 64)]),
    "flattened": (lambda net, source: net.flatten(), [(8, 8, 4), (8, 8, 2)]),
    "activated": (lambda net, source: net.add_layer(RELU), [(8, 8, 4), (8, 8, 2)]),
    "offset": (add_offsets, [(8, 8, 4), (8, 8, 2)]),
    "averaged": (lambda net, source: net.add_layer(ops.Mean((0,))), [(8, 4), (8, 2)]),
    "nested on another axis": (add_second_level, [(128, 4), (128, 2)]),
    "nested on the same axis": (add_more_scores, [(8, 8, 4), (8, 8, 5)]),
}


@pytest.mark.parametrize("name", OUTPUT_CASES)
def test_parts_of_an_output_become_separate_outputs(name):
    add_layers, expected_shapes = OUTPUT_CASES[name]
    net, source = make_joined_network()
    add_layers(net, source)
    graph = net.finish()
    batch = generate_images(graph)
    separated = separate_concatenations(graph, [batch], CPU, split_outputs=True)
    assert [separated[output].shape for output in separated.outputs] == expected_shapes
    parts = [run_float_graph(separated, batch, output) for output in separated.outputs]
    expected = run_float_graph(graph, batch)
    joined = np.concatenate(parts, axis=1 if name == "transposed" else -1)
    np.testing.assert_allclose(joined.reshape(expected.shape), expected, rtol=1e-5)
    int8_graph = quantize(separated, [batch])
    for output, part in zip(separated.outputs, parts, strict=True):
        assert compute_relative_error(run_int8_graph(int8_graph, batch, output), part) < 0.02
    with pytest.raises(SimmerError, match=r"concatenation '\w+' joins") as caught:
        quantize(graph, [batch])
    assert caught.value.exit_status == 1


def add_unscaled(net):
    """Add a layer that gives boxes and scores the same weight in what follows."""
    add_scaled(net, [1 / GAIN] * 4 + [1] * 2)


def add_weighted(net, add_layer):
    weight = net.builder[add_layer()].operator.weight
    weight.reshape(-1, 6)[:, :4] /= GAIN


def add_product(net):
    gains = np.float32([1 / GAIN] * 4 + [1] * 2) * net.rng.uniform(0.5, 1, (8, 8, 6)).astype(np.float32)
    net.add_layer(ops.Mul(), "joined", net.add_layer(ops.Constant(gains)))


INNER_CASES = {
    "convolution": lambda net: add_weighted(net, lambda: net.add_conv(5)),
    "flattened linear": lambda net: (net.flatten(), add_weighted(net, lambda: net.add_linear(5))),
    "normalized": lambda net: (add_unscaled(net), net.add_batch_norm(), net.add_layer(RELU), net.add_conv(5)),
    "pooled": lambda net: (net.add_layer(ops.MaxPool((2, 2), (2, 2))), add_unscaled(net), net.add_conv(5)),
    "depthwise": lambda net: (net.add_conv(6, groups=6), add_unscaled(net), net.add_conv(5)),
    "sliced": lambda net: (net.add_layer(ops.Slice((0, 0, 5), (8, 8, 2), (1, 1, -1))), net.add_conv(5)),
    "multiplied": lambda net: (add_product(net), net.add_conv(5)),
}


@pytest.mark.parametrize("add_layers", [False, True])
@pytest.mark.parametrize("name", INNER_CASES)
def test_inner_concatenation_keeps_its_narrow_part(name, add_layers):
    net, _ = make_joined_network()
    INNER_CASES[name](net)
    graph = net.finish()
    batch = generate_images(graph)
    expected = run_float_graph(graph, batch)
    separated = separate_concatenations(graph, [batch], CPU)
    np.testing.assert_allclose(run_float_graph(separated, batch), expected, atol=1e-5)
    int8_graph = quantize(graph, [batch], add_layers=add_layers)
    assert compute_relative_error(run_int8_graph(int8_graph, batch), expected) < 0.04
    assert_equals_tflite_micro(int8_graph, export_tflite(int8_graph), batch[:2])


@pytest.mark.parametrize("gains", [(1, 2, 0.5, 1), (1, 100, 0.01, 1), (0.001, 1, 1000, 0.1)])
def test_dense_block_is_accurate_for_any_layer_ranges(gains):
    net = FloatNetwork()
    features, channel_gains = net.add_conv(4), [1] * 4
    for gain in gains:
        net.add_conv(2)
        features = net.add_layer(ops.Concat(2), features, add_scaled(net, gain))
        channel_gains += [gain] * 2
        add_scaled(net, np.reciprocal(np.float32(channel_gains)))
        net.add_batch_norm()
        net.add_layer(RELU)
    net.add_layer(ops.Mean((0, 1)))
    net.add_linear(5)
    graph = net.finish()
    batch = generate_images(graph)
    int8_graph = quantize(graph, [batch], add_layers=True)
    assert compute_relative_error(run_int8_graph(int8_graph, batch), run_float_graph(graph, batch)) < 0.04


def test_lossy_concatenation_at_a_cut_is_rejected_by_name():
    net, _ = make_joined_network()
    INNER_CASES["convolution"](net)
    graph = net.finish()
    with pytest.raises(SimmerError, match="concatenation 'joined'"):
        quantize(graph, [generate_images(graph)], keep=["joined"])


def test_narrow_part_with_little_effect_changes_no_layer():
    net, _ = make_joined_network()
    net.add_conv(5)
    graph = net.finish()
    int8_graph = quantize(graph, [generate_images(graph)], keep=["joined"], add_layers=True)
    assert [node.shape for node in int8_graph.nodes] == [
        node.shape for node in build_placeholder_int8_graph(graph).nodes
    ]
