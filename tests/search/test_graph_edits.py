import numpy as np

from simmer.graph import Graph
from simmer.graph import operators as ops
from simmer.reduction.channels import slim
from simmer.reduction.channels_snapshots import Snapshots
from simmer.reduction.pruning.groups import ChannelGroups
from simmer.search import graph_edits
from simmer.search.successive_halving import run_successive_halving
from support.architectures import CPU, build_mobilenet, build_resnet, build_vgg, generate_smooth_images, run


def get_convolution_sizes(graph: Graph) -> dict[str, int]:
    """Return the output height of each convolution."""
    return {node.name: node.shape[0] for node in graph.nodes if isinstance(node.operator, ops.Conv)}


def test_limit_depth_removes_only_shape_preserving_blocks():
    assert list(get_convolution_sizes(graph_edits.limit_depth(build_vgg(), 0))) == ["a1", "b1", "c1"]
    assert list(get_convolution_sizes(graph_edits.limit_depth(build_resnet(), 0))) == ["stem", "b1", "b2"]
    shallow = graph_edits.limit_depth(build_mobilenet(), 0)
    assert "a_excite" in shallow
    assert not any(name.startswith("b_") for name in get_convolution_sizes(shallow))


def test_limit_depth_retains_block_at_cut():
    assert list(get_convolution_sizes(graph_edits.limit_depth(build_vgg().extract_prefix("b2_relu"), 0))) == [
        "a1",
        "b1",
        "b2",
    ]


def test_drop_first_stage_retains_later_stages():
    assert list(get_convolution_sizes(graph_edits.drop_first_stage(build_vgg()))) == [
        "a1",
        "b1",
        "b2",
        "c1",
        "c2",
    ]


def test_pool_early_replaces_pool_but_not_stride():
    assert get_convolution_sizes(graph_edits.insert_early_pool(build_vgg())) == {
        "a1": 16,
        "a2": 8,
        "b1": 8,
        "b2": 8,
        "c1": 4,
        "c2": 4,
    }
    pooled = get_convolution_sizes(
        graph_edits.insert_early_pool(graph_edits.replace_padded_shortcuts(build_resnet()))
    )
    assert (pooled["stem"], pooled["a1"], pooled["c2"]) == (16, 8, 4)
    strided = build_mobilenet()
    assert graph_edits.insert_early_pool(strided) is strided


def test_end_pointwise_preserves_shape():
    graph = build_vgg().extract_prefix("c2_relu")
    pointwise = graph_edits.make_last_convolution_pointwise(graph)
    assert pointwise["c2"].operator.window == (1, 1)
    assert pointwise["c2"].shape == graph["c2"].shape


def test_untie_shortcuts_preserves_outputs_and_makes_trunks_prunable():
    graph, images = build_resnet(), generate_smooth_images(4)
    untied = graph_edits.replace_padded_shortcuts(graph)
    np.testing.assert_allclose(run(untied, images), run(graph, images), atol=1e-5)
    assert {"stem", "b2"} <= set(ChannelGroups(untied).widths)


def test_refit_reduces_error_after_depth_and_resolution_edits():
    teacher, images = build_vgg(), generate_smooth_images(192)
    snapshots, expected = Snapshots(teacher, images, CPU), run(teacher, images)
    for edited in (graph_edits.limit_depth(teacher, 0), graph_edits.insert_early_pool(teacher)):
        errors = [
            np.square(run(each, images) - expected).mean() for each in (edited, slim(edited, {}, snapshots))
        ]
        assert errors[1] < errors[0] / 4


def test_successive_halving_trains_best_candidate_longest():
    fractions = dict.fromkeys(range(9), 0.0)

    def train(candidate: int, fraction: float) -> float:
        fractions[candidate] += fraction
        # 4 starts second and overtakes 5, which starts first.
        return -abs(candidate - (4.6 if fractions[candidate] < 0.1 else 4))

    assert run_successive_halving(list(fractions), train)[:2] == [4, 5]
    assert np.isclose(sum(fractions.values()), 1)
    assert np.isclose(fractions[4], 4 * fractions[0])
