from dataclasses import replace

import numpy as np
import pytest
import torch

from simmer.graph import Graph
from simmer.graph import operators as ops
from simmer.nn.graph_module import GraphModule
from simmer.reduction.channels import select_pod_channels, slim
from simmer.reduction.channels_snapshots import Snapshots
from simmer.reduction.pruning.batch_norm import insert_batch_norms
from simmer.reduction.pruning.groups import ChannelGroups
from support.architectures import (
    CPU,
    FAMILIES,
    BlockNetwork,
    build_mobilenet,
    build_resnet,
    build_squeezenet,
    build_vgg,
    generate_smooth_images,
    run,
)

IMAGES, HELD_OUT_IMAGES = generate_smooth_images(192), generate_smooth_images(64, seed=1)


def get_half_widths(graph: Graph) -> dict[str, int]:
    groups = ChannelGroups(graph)
    return {name: width // 2 for name, width in groups.widths.items() if name not in groups.output_groups}


def compute_unexplained_variance(student: Graph, teacher: Graph) -> float:
    expected = run(teacher, HELD_OUT_IMAGES)
    return float(np.square(run(student, HELD_OUT_IMAGES) - expected).mean() / expected.var(axis=0).mean())


def test_groups_merge_across_residual_sums_and_gates():
    groups = ChannelGroups(build_mobilenet())
    assert groups.tensor_groups["b_project"] == groups.tensor_groups["b_sum"] == ("a_project",)
    assert (
        groups.tensor_groups["a_depthwise"]
        == groups.tensor_groups["a_excite"]
        == groups.tensor_groups["a_gated"]
        == ("a_expand",)
    )
    assert groups.widths["a_squeeze"] == 8
    assert groups.output_groups == {"logits"}


def test_groups_are_concatenated_and_grouped_convolution_is_unprunable():
    groups = ChannelGroups(build_squeezenet())
    assert groups.tensor_groups["a_joined"] == ("a_left", "a_right")
    assert groups.get_channel_indices(
        "a_joined", {"a_left": np.array([1, 5]), "a_right": np.array([0])}
    ).tolist() == [
        1,
        5,
        12,
    ]
    assert {"stem", "grouped"}.isdisjoint(groups.widths)


def test_zero_padded_channels_are_unprunable():
    assert set(ChannelGroups(build_resnet()).widths) == {"a1", "b1", "c1", "logits"}


@pytest.mark.parametrize("family", FAMILIES)
def test_permuting_every_group_preserves_outputs(family):
    graph, rng = FAMILIES[family](), np.random.default_rng(0)
    groups = ChannelGroups(graph)
    shuffled = groups.select_channels(
        {name: rng.permutation(groups.widths[name]) for name in get_half_widths(graph)}
    )
    np.testing.assert_allclose(run(shuffled, HELD_OUT_IMAGES), run(graph, HELD_OUT_IMAGES), atol=1e-4)


def test_select_pod_channels_takes_one_of_each_duplicate():
    rng = np.random.default_rng(0)
    sources = rng.normal(size=(500, 3)) * (9, 3, 1)
    copied = np.array([0, 0, 0, 1, 1, 2, 0])
    channels = sources[:, copied] * rng.uniform(0.5, 2, len(copied))
    assert sorted(copied[select_pod_channels(np.cov(channels.T), 3)]) == [0, 1, 2]


def test_pruning_duplicate_channels_is_lossless():
    net = BlockNetwork()
    graph = net.classify(net.block("second", net.block("first", net.input, 16), 8, stride=2))
    first = graph["first"].operator
    gains = np.linspace(0.5, 2, 16, dtype=np.float32)
    copies = np.arange(16) % 4
    repeating = replace(
        first, weight=first.weight[copies] * gains[:, None, None, None], bias=first.bias[copies] * gains
    )
    graph = Graph(
        tuple(replace(n, operator=repeating) if n.name == "first" else n for n in graph.nodes), graph.outputs
    )
    snapshots = Snapshots(graph, IMAGES, CPU)
    assert compute_unexplained_variance(slim(graph, {"first": 4}, snapshots), graph) < 0.01
    assert compute_unexplained_variance(slim(graph, {"first": 4}, snapshots, "magnitude"), graph) > 0.3


def test_pruning_removes_large_channel_without_consumers():
    net = BlockNetwork()
    graph = net.classify(net.block("second", net.block("first", net.input, 8), 8))
    graph["first"].operator.weight[:4] *= 20
    graph["second"].operator.weight[..., :4] = 0
    student = slim(graph, {"first": 4}, Snapshots(graph, IMAGES, CPU))
    assert compute_unexplained_variance(student, graph) < 0.01


@pytest.mark.parametrize("family", FAMILIES)
def test_pod_pruning_has_less_error_than_magnitude_pruning(family):
    graph = FAMILIES[family]()
    expected = run(graph, HELD_OUT_IMAGES)
    snapshots = Snapshots(graph, IMAGES, CPU)
    students = {
        selection: slim(graph, get_half_widths(graph), snapshots, selection)
        for selection in ("pod", "magnitude", "scratch")
    }
    assert compute_unexplained_variance(students["pod"], graph) < min(
        0.7, compute_unexplained_variance(students["magnitude"], graph) / 2
    )
    for student in students.values():
        assert all(student[name].shape[-1] == width for name, width in get_half_widths(graph).items())
    np.testing.assert_array_equal(run(graph, HELD_OUT_IMAGES), expected)


def test_pruning_leaves_earlier_layers_unchanged():
    graph = build_vgg()
    student = slim(graph, {"b2": 8}, Snapshots(graph, IMAGES, CPU))
    np.testing.assert_array_equal(student["b1"].operator.weight, graph["b1"].operator.weight)


def test_pruning_supports_several_outputs_and_new_layers():
    teacher = build_mobilenet()
    net = BlockNetwork()
    net.builder = type(net.builder)(teacher.extract_prefix("b_sum").nodes)
    boxes = net.block("boxes", net.block("neck", "b_sum", 16), 5, 1, relu=False)
    graph = net.builder.finish(boxes, net.block("scores", "a_project_norm", 2, 1, relu=False))
    student = slim(graph, get_half_widths(graph), Snapshots(teacher, IMAGES, CPU))
    results = GraphModule(student).eval()(torch.from_numpy(HELD_OUT_IMAGES))
    assert [tuple(result.shape[1:]) for result in results] == [(4, 4, 5), (4, 4, 2)]
    assert student["neck"].shape[-1] == student["b_sum"].shape[-1] == 8


def test_pruning_on_blank_images_gives_finite_weights():
    graph = build_mobilenet()
    student = slim(graph, get_half_widths(graph), Snapshots(graph, np.zeros_like(IMAGES[:4]), CPU))
    assert np.isfinite(run(student, HELD_OUT_IMAGES)).all()


@pytest.mark.parametrize("family", ["plain", "branching"])
def test_inserted_batch_norm_preserves_outputs_in_both_modes(family):
    graph = FAMILIES[family]()
    normalized = insert_batch_norms(graph, IMAGES, CPU)
    convolutions = sum(isinstance(node.operator, ops.Conv) for node in graph.nodes)
    assert sum(isinstance(node.operator, ops.BatchNorm) for node in normalized.nodes) == convolutions
    np.testing.assert_allclose(run(normalized, HELD_OUT_IMAGES), run(graph, HELD_OUT_IMAGES), atol=1e-3)
    training = GraphModule(normalized).train()(torch.from_numpy(IMAGES)).detach().numpy()
    np.testing.assert_allclose(training, run(graph, IMAGES), atol=0.02)
