"""Edge cases of the integer arithmetic. The TFLite writer's tests compare every operator with the oracle."""

import itertools

import numpy as np
import pytest

from simmer.errors import InputError
from simmer.graph import GraphBuilder, Quantization
from simmer.graph import operators as ops
from simmer.int8 import layer_parameters
from simmer.int8.qparams import PROBABILITY_QPARAMS, TANH_QPARAMS
from simmer.quantize import reference
from simmer.tflite.reader import parse_tflite
from simmer.tflite.writer import export_tflite
from support.graphs import RandomNetwork, build_conv_graph, generate_input
from support.oracles import assert_equals_tflite_micro

EVERY_VALUE = np.arange(-128, 128, dtype=np.int8)[None]


def build_single_layer_graph(operator, shape, source, output):
    builder = GraphBuilder()
    builder.add("input", ops.Input(shape), quantization=source)
    return builder.finish(builder.add("layer", operator, "input", quantization=output))


def assert_matches_tflite_micro(graph, batch):
    assert_equals_tflite_micro(graph, export_tflite(graph), batch)


def generate_qparams_pairs(count):
    """Yield `count` pairs of input and output qparams, over four orders of magnitude.

    Every other ratio is nearly a simple fraction. Many results are then nearly ties, and show whether a
    multiplier was computed in float32 or float64.
    """
    rng = np.random.default_rng(0)
    for index, scale in enumerate(10 ** rng.uniform(-3.5, 0.5, count)):
        first, second = rng.integers(-128, 128, 2).tolist()
        ratio = rng.choice([2 / 3, 2 / 5, 6 / 5, 6 / 7, 10 / 3]) if index % 2 else 10 ** rng.uniform(-1, 1)
        yield Quantization(scale, first), Quantization(scale * ratio, second)


@pytest.mark.parametrize(
    ("operator", "fixed_qparams"),
    [
        (ops.Activation("sigmoid"), PROBABILITY_QPARAMS),
        (ops.Activation("tanh"), TANH_QPARAMS),
        (ops.Activation("hard_swish"), None),
        (ops.Activation("leaky_relu", 0.2), None),
        (ops.Activation("clamp", clamp=ops.RELU), None),
        (ops.Requantize(), None),
    ],
)
def test_lookup_tables_match_tflite_micro_at_many_scales(operator, fixed_qparams):
    for source, output in generate_qparams_pairs(100):
        graph = build_single_layer_graph(operator, (256,), source, fixed_qparams or output)
        # The file has no lookup table, so the oracle computes the function itself.
        assert parse_tflite(export_tflite(graph))["layer"].operator.get_arrays() == {}
        assert_matches_tflite_micro(graph, EVERY_VALUE)


@pytest.mark.parametrize("class_count", [1, 2, 10, 300])
def test_softmax_matches_tflite_micro_at_many_scales(class_count):
    for source, _ in generate_qparams_pairs(30):
        graph = build_single_layer_graph(ops.Softmax(), (20, class_count), source, PROBABILITY_QPARAMS)
        assert_matches_tflite_micro(graph, generate_input(graph))


@pytest.mark.parametrize("count", [1, 3, 49, 64, 1000])
def test_mean_matches_tflite_micro_at_many_scales(count):
    for source, output in generate_qparams_pairs(20):
        graph = build_single_layer_graph(ops.Mean((0,)), (count, 30), source, output)
        assert_matches_tflite_micro(graph, generate_input(graph))


@pytest.mark.parametrize("operator_class", [ops.Add, ops.Mul])
def test_binary_operators_match_tflite_micro_on_every_operand_pair(operator_class):
    for (first, output), (second, _) in itertools.pairwise(generate_qparams_pairs(12)):
        builder = GraphBuilder()
        builder.add("row", ops.Input((1, 256)), quantization=first)
        builder.add("column", ops.Constant(EVERY_VALUE.T), quantization=second)
        assert_matches_tflite_micro(
            builder.finish(builder.add("both", operator_class(), "row", "column", quantization=output)),
            EVERY_VALUE[None],
        )


def test_requantization_rounds_ties_like_tflite_micro():
    """Rounding twice sends -0.5 to 0, but -1.5 and -2.5 away from zero once a shift is involved."""
    unit = Quantization(1.0, 0)
    layer = ops.Linear(np.ones((3, 1), np.int8), np.zeros(3, np.int32), np.float32([1 / 2, 1 / 4, 1 / 8]))
    graph = build_single_layer_graph(layer, (256, 1), unit, unit)
    assert_matches_tflite_micro(graph, EVERY_VALUE[..., None])
    results = reference.run(graph, EVERY_VALUE[..., None])["layer"][0]
    assert (results[128 - 1, 0], results[128 - 6, 1], results[128 - 20, 2]) == (0, -2, -3)


def test_linear_multiplier_matches_tflite_micro_in_its_low_bits():
    """Sums on both sides of each step of the output show the multiplier's last bits."""
    source, output, scale = Quantization(0.0123, 0), Quantization(3.21, 0), np.float32(1.7e-5)
    edges = (np.arange(1, 127) + 0.5) * output.scale / (source.scale * float(scale))
    layer = ops.Linear(np.ones((126, 1), np.int8), edges.astype(np.int32), np.full(126, scale))
    assert_matches_tflite_micro(
        build_single_layer_graph(layer, (256, 1), source, output), EVERY_VALUE[..., None]
    )


def test_accumulators_too_large_for_float32_are_exact():
    graph = build_conv_graph((3, 3, 257), 2, extreme=True)
    conv = graph["conv"].operator
    centered = np.where(conv.weight[:1] > 0, 255, -254).astype(np.int32)
    expected = (centered.astype(np.int64) * conv.weight).sum(axis=(1, 2, 3)) + conv.bias
    assert expected[0] > 1 << 24
    np.testing.assert_array_equal(reference.compute_accumulators(conv, centered)[0, 1, 1], expected)


def test_polynomial_matches_horners_rule():
    net = RandomNetwork((6,))
    graph = net.finish(net.polynomial(3))
    layer = graph["polynomial"].operator
    centered = generate_input(graph).astype(np.int32) - graph.input.qparams.zero_point
    d = centered[0].tolist()
    for row, bias, result in zip(
        layer.weight.tolist(), layer.bias, reference.compute_accumulators(layer, centered)[0], strict=True
    ):
        pairs = iter(row[6:])
        inner = [
            layer_parameters.POLYNOMIAL_LINEAR_FACTOR * row[i] + sum(next(pairs) * x for x in d[i:])
            for i in range(6)
        ]
        assert result == bias + np.dot(d, inner)


def test_run_rejects_a_batch_of_the_wrong_dtype():
    graph = build_conv_graph((4, 4, 3), 2, pixels=True)
    with pytest.raises(InputError, match=r"takes uint8.*not int8"):
        reference.run(graph, generate_input(graph).view(np.int8))
