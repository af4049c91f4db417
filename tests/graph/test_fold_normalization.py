import numpy as np
import pytest

from simmer.graph import operators as ops
from simmer.graph.cuts import find_legal_cuts
from simmer.graph.passes.fold_normalization import fold_normalization
from support.float_graphs import (
    NETWORKS,
    RELU,
    FloatNetwork,
    build_float_network,
    generate_images,
    run_float_graph,
)


def list_operator_kinds(graph):
    return [node.operator.kind for node in graph.nodes[1:]]


def assert_same_values(graph, folded):
    """Compare the outputs and every other node name that the two graphs share."""
    batch = generate_images(graph, 4)
    for name in {*graph.outputs, *(node.name for node in folded.nodes if node.name in graph)}:
        np.testing.assert_allclose(
            run_float_graph(folded, batch, name), run_float_graph(graph, batch, name), atol=1e-4
        )


@pytest.mark.parametrize("keep", [None, ()])
@pytest.mark.parametrize("name", NETWORKS)
def test_fold_normalization_preserves_every_named_value(name, keep):
    graph = build_float_network(name)
    folded = fold_normalization(graph, keep)
    assert not {"BatchNorm", "Affine"} & set(list_operator_kinds(folded))
    assert_same_values(graph, folded)


@pytest.mark.parametrize("name", NETWORKS)
def test_fold_normalization_preserves_legal_cuts(name):
    graph = build_float_network(name)
    folded = fold_normalization(graph)
    assert all(cut in folded for cut in find_legal_cuts(graph).values())


def test_fold_normalization_leaves_no_normalization_or_relu_node():
    folded = fold_normalization(build_float_network("plain"))
    assert list_operator_kinds(folded)[:6] == ["Pad", "Conv", "MaxPool", "Conv", "MaxPool", "Reshape"]
    assert [node.operator.clamp for node in folded.nodes[2:6]] == [ops.RELU, ops.NO_CLAMP] * 2


def test_fold_normalization_folds_through_an_explicit_pad():
    net = FloatNetwork()
    net.add_layer(ops.Pad(((0, 1), (2, 0), (0, 0))))
    net.add_conv(4)
    graph = net.finish()
    assert list_operator_kinds(fold_normalization(graph)) == ["Pad", "Conv"]
    assert_same_values(graph, fold_normalization(graph))


def test_fold_normalization_folds_into_every_consumer():
    net = FloatNetwork()
    start = net.last
    graph = net.finish(net.add_conv(6, 3, groups=3), net.add_conv(4, 1, start))
    assert list_operator_kinds(fold_normalization(graph)) == ["Pad", "Conv", "Conv"]
    assert_same_values(graph, fold_normalization(graph))


def test_fold_normalization_keeps_a_layer_if_the_pad_value_is_no_pixel():
    net = FloatNetwork(mean=(-0.5, 0.5, 2.0))
    graph = net.finish(net.add_conv(4))
    assert list_operator_kinds(fold_normalization(graph)) == ["Conv", "Conv"]
    assert_same_values(graph, fold_normalization(graph))


def test_fold_normalization_preserves_a_tensor_with_two_consumers():
    net = FloatNetwork()
    shared = net.add_conv(4)
    net.add_layer(ops.Add(), net.add_layer(RELU), shared)
    assert_same_values(net.finish(), fold_normalization(net.finish(), ()))
