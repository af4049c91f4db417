import numpy as np
import pytest

from simmer.errors import InputError
from simmer.graph import GraphBuilder
from simmer.graph import operators as ops
from simmer.graph.cuts import find_legal_cuts, get_cut_node_name, require_device_operators
from simmer.graph.passes.resize_input import resize_input

CONV = ops.Conv(np.ones((2, 1, 1, 2), np.float32), np.zeros(2, np.float32))
RELU = ops.Activation("clamp", clamp=ops.RELU)


def build_network(middle=RELU):
    builder = GraphBuilder()
    last = builder.add("input", ops.Input((4, 4, 2)))
    for name, operator, *other_inputs in [
        ("conv1", CONV),
        ("norm1", ops.BatchNorm(*np.ones((4, 2), np.float32))),
        ("relu1", RELU),
        ("pool1", ops.MaxPool((2, 2), (2, 2))),
        ("conv2", CONV),
        ("middle", middle),
        ("conv3", CONV),
        ("add", ops.Add(), "pool1"),
        ("relu3", RELU),
        ("flatten", ops.Reshape((8,))),
        ("linear4", ops.Linear(np.ones((3, 8), np.float32), np.zeros(3, np.float32))),
        ("relu4", RELU),
        ("linear5", ops.Linear(np.ones((3, 3), np.float32), np.zeros(3, np.float32))),
    ]:
        last = builder.add(name, operator, last, *other_inputs)
    return builder.finish(last)


def test_find_legal_cuts_keeps_norm_activation_pool_and_add_with_their_layer():
    assert find_legal_cuts(build_network()) == {1: "pool1", 3: "relu3", 4: "relu4"}
    assert get_cut_node_name(build_network(), 3) == "relu3"


def test_find_legal_cuts_excludes_cuts_after_an_earlier_output():
    assert find_legal_cuts(build_network().extract_prefix("relu3", "relu4")) == {1: "pool1", 3: "relu3"}


@pytest.mark.parametrize(
    ("index", "reason"),
    [(0, "counted from 1"), (2, "residual"), (5, "network's output"), (6, "has 5 convolution")],
)
def test_illegal_cut_error_gives_the_reason_and_the_legal_cuts(index, reason):
    with pytest.raises(InputError, match=f"cut {index} .*{reason}.*Legal cuts: 1, 3, 4"):
        get_cut_node_name(build_network(), index)


def test_foreign_operator_is_rejected_only_before_the_cut():
    graph = build_network(ops.Foreign("LSTM", np.zeros(0, np.uint8), (2, 2, 2)))
    assert find_legal_cuts(graph) == {1: "pool1"}
    require_device_operators(graph.extract_prefix(get_cut_node_name(graph, 1)))
    with pytest.raises(InputError, match=r"layer 'middle' uses the operator LSTM.*Legal cuts: 1"):
        get_cut_node_name(graph, 3)


def test_resize_input_rejects_a_linear_layer_on_a_flattened_feature_map():
    assert resize_input(build_network().extract_prefix("flatten"), (6, 10))["flatten"].shape == (30,)
    with pytest.raises(InputError, match="linear4"):
        resize_input(build_network(), (6, 10))
