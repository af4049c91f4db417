from dataclasses import replace

import numpy as np
import pytest

from simmer.codegen.passes.dead_channels import eliminate_dead_channels
from simmer.graph import Graph
from simmer.graph.operators import RELU
from simmer.quantize import reference
from support.graphs import RandomNetwork, build_random_network, generate_input

MIN_BIAS, MAX_BIAS = -(1 << 24), 1 << 24


def replace_operator(graph, name, edit):
    nodes = (
        replace(node, operator=edit(node.operator)) if node.name == name else node for node in graph.nodes
    )
    return Graph(tuple(nodes), graph.outputs)


def set_biases(graph, name, channels, value):
    def edit(operator):
        bias = operator.bias.copy()
        bias[channels] = value
        return replace(operator, bias=bias)

    return replace_operator(graph, name, edit)


def eliminate_and_verify(graph, preserved_names=()):
    """Run the pass, and assert that every tensor whose shape is unchanged has the same values."""
    result, batch = eliminate_dead_channels(graph, preserved_names), generate_input(graph, 8)
    expected, actual = reference.run(graph, batch), reference.run(result, batch)
    for node in result.nodes:
        assert node.shape == actual[node.name].shape[1:]
        if node.name in graph.outputs or node.shape == graph[node.name].shape:
            np.testing.assert_array_equal(actual[node.name], expected[node.name], err_msg=node.name)
    return result


def build_sequential_graph(*middle, window=1):
    net = RandomNetwork((6, 6, 3), seed=1)
    first = net.conv(16, clamp=RELU)
    for add in middle:
        add(net)
    last = net.conv(5, window) if len(net[net.last].shape) == 3 else net.linear(5)
    return net.finish(), first, last


INTERMEDIATE_LAYERS = {
    "nothing": (),
    "depthwise": (lambda net: net.depthwise(clamp=RELU),),
    "pools": (RandomNetwork.max_pool, lambda net: net.average_pool(3, 1, "same")),
    "mean": (RandomNetwork.mean,),
    "flatten": (lambda net: net.average_pool(6), RandomNetwork.flatten),
    "table": (lambda net: net.activation("sigmoid"),),
    "pad": (lambda net: net.pad([(1, 1), (0, 1), (0, 0)]),),
}


@pytest.mark.parametrize("intermediate", INTERMEDIATE_LAYERS)
def test_dead_channels_removes_inactive_filters(intermediate):
    graph, first, _ = build_sequential_graph(*INTERMEDIATE_LAYERS[intermediate])
    assert eliminate_and_verify(set_biases(graph, first, slice(1, None, 2), MIN_BIAS))[first].shape[-1] == 8


@pytest.mark.parametrize(
    ("intermediate", "window", "channels"),
    [("nothing", 1, 8), ("nothing", 3, 16), ("depthwise", 1, 16), ("pad", 1, 16)],
)
def test_dead_channels_preserves_saturated_filters_before_padding(intermediate, window, channels):
    graph, first, _ = build_sequential_graph(*INTERMEDIATE_LAYERS[intermediate], window=window)
    assert eliminate_and_verify(set_biases(graph, first, slice(8), MAX_BIAS))[first].shape[-1] == channels


def test_dead_channels_removes_channels_with_zero_weights():
    graph, first, last = build_sequential_graph(*INTERMEDIATE_LAYERS["depthwise"])
    mask = (np.arange(16) % 5 == 0).astype(np.int8)
    assert (
        eliminate_and_verify(
            replace_operator(graph, last, lambda conv: replace(conv, weight=conv.weight * mask))
        )[first].shape[-1]
        == 4
    )


def test_dead_channels_skips_preserved_and_shared_tensors():
    graph, first, last = build_sequential_graph()
    graph = set_biases(graph, first, slice(8), MIN_BIAS)
    assert eliminate_and_verify(graph, preserved_names=[first])[first].shape[-1] == 16
    assert eliminate_and_verify(Graph(graph.nodes, (first, last)))[first].shape[-1] == 16


def test_dead_channels_preserves_outputs_of_random_networks():
    reduced_count = 0
    for seed in range(12):
        graph, rng = build_random_network(seed), np.random.default_rng(seed)
        for node in graph.nodes:
            if node.macs:
                dead = rng.random(node.shape[-1]) < 0.6
                graph = set_biases(
                    graph, node.name, dead, rng.choice([MIN_BIAS, MIN_BIAS, MIN_BIAS, MAX_BIAS], dead.sum())
                )
        reduced_count += eliminate_and_verify(graph).macs < graph.macs
    assert reduced_count >= 6
