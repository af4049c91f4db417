from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from simmer.graph import Graph, GraphBuilder
from simmer.graph import operators as ops
from simmer.pipeline.agreement import check_agreement, measure_agreement
from simmer.quantize import reference
from simmer.quantize.convert import quantize

RANDOM_IMAGES = np.random.default_rng(0).integers(0, 256, (200, 6, 6, 3), np.uint8)
OUTPUT_KINDS = ["logits", "probabilities", "scalar", "feature maps"]


def build_graph(output_kind, head_seed=1):
    """Return a float graph. `head_seed` changes only the weights of the last output's layer."""
    builder = GraphBuilder()

    def add_layer(name, operator_class, shape, source, seed=0):
        weight = np.random.default_rng(seed).normal(0, 0.3, shape).astype(np.float32)
        return builder.add(name, operator_class(weight, np.zeros(shape[0], np.float32)), source)

    source = builder.add("input", ops.Input((6, 6, 3)))
    source = builder.add("normalize", ops.Affine(*np.float32([[1 / 128] * 3, [-1] * 3])), source)
    source = add_layer("features", ops.Conv, (8, 3, 3, 3), source)
    if output_kind == "feature maps":
        offsets = add_layer("offsets", ops.Conv, (4, 1, 1, 8), source)
        return builder.finish(offsets, add_layer("head", ops.Conv, (2, 1, 1, 8), source, head_seed))
    source = builder.add("flatten", ops.Reshape((128,)), source)
    source = add_layer("head", ops.Linear, (1 if output_kind == "scalar" else 5, 128), source, head_seed)
    return builder.finish(
        builder.add("softmax", ops.Softmax(), source) if output_kind == "probabilities" else source
    )


def run_check(float_graph, int8_graph, inputs, is_generated, transform=lambda outputs: outputs):
    """Run the check with the integer reference as the firmware. `transform` edits each of its outputs."""

    def run(batch):
        tensors = reference.run(int8_graph, batch)
        return [transform(tensors[name].copy()) for name in int8_graph.outputs]

    firmware = SimpleNamespace(run=run, trace=lambda _: {})
    summary = measure_agreement(float_graph, int8_graph, firmware, inputs, is_generated)
    return summary.to_dict() | check_agreement(summary, is_generated).to_dict()


@pytest.mark.parametrize("is_generated", [False, True])
@pytest.mark.parametrize("output_kind", OUTPUT_KINDS)
def test_only_the_matching_float_graph_passes(output_kind, is_generated):
    graph = build_graph(output_kind)
    int8_graph = quantize(graph, [RANDOM_IMAGES])
    assert run_check(graph, int8_graph, RANDOM_IMAGES, is_generated)["status"] == "passed"
    other = build_graph(output_kind, head_seed=2)
    assert run_check(other, int8_graph, RANDOM_IMAGES, is_generated)["status"] == "failed"


def test_saturation_fails_on_images_but_not_on_generated_inputs():
    graph = build_graph("logits")
    int8_graph = quantize(graph, [RANDOM_IMAGES // 8 + 112])
    assert run_check(graph, int8_graph, RANDOM_IMAGES, is_generated=True)["status"] == "passed"
    assert run_check(graph, int8_graph, RANDOM_IMAGES, is_generated=False)["status"] == "failed"


def test_near_ties_do_not_count_as_disagreement():
    graph = build_graph("logits")
    head = graph["head"]
    weight = head.operator.weight[:1] + head.operator.weight / 1000
    graph = Graph(
        (*graph.nodes[:-1], replace(head, operator=replace(head.operator, weight=weight))), graph.outputs
    )
    result = run_check(graph, quantize(graph, [RANDOM_IMAGES]), RANDOM_IMAGES, is_generated=False)
    assert result["top1"] < 0.7
    assert (result["decisive_disagreements"], result["status"]) == (0, "passed")


def test_wrong_class_on_a_minority_of_images_fails():
    def rotate_some_rows(logits):
        logits[::3] = np.roll(logits[::3], 1, axis=1)
        return logits

    graph = build_graph("logits")
    result = run_check(graph, quantize(graph, [RANDOM_IMAGES]), RANDOM_IMAGES, False, rotate_some_rows)
    assert result["output_error"] < 0.1
    assert result["status"] == "failed"
