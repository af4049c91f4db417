"""Every operator class has an entry in every registry that needs one, and its traits are true."""

import numpy as np
import onnx.parser
import pytest

from simmer.codegen.planner import plan
from simmer.cores import CORES
from simmer.export.onnx import export_onnx
from simmer.graph import GraphBuilder
from simmer.graph import operators as ops
from simmer.graph.model import Model
from simmer.graph.storage import load_model, save_model
from simmer.int8.placeholder import build_placeholder_int8_graph
from simmer.quantize import reference
from simmer.tflite.reader import parse_tflite
from simmer.tflite.writer import export_tflite
from support.float_graphs import RELU, generate_images, run_float_graph

SHAPE = (4, 4, 2)
ONES = np.ones(2, np.float32)
NEGATION = onnx.parser.parse_model(
    '<ir_version: 8, opset_import: ["": 14]> g (float[32] in0) => (float[32] out) { out = Neg(in0) }'
).SerializeToString()

EXAMPLES = [
    ops.Constant(np.ones(SHAPE, np.float32)),
    ops.Conv(np.ones((2, 1, 1, 2), np.float32), ONES),
    ops.Conv(np.ones((2, 3, 3, 1), np.float32), ONES, groups=2),
    ops.Linear(np.ones((2, 2), np.float32), ONES),
    ops.Polynomial(np.ones((2, 5), np.float32), ONES),
    ops.BatchNorm(ONES, ONES, ONES, ONES),
    ops.Affine(ONES, ONES),
    ops.MaxPool((2, 2), (2, 2)),
    ops.AveragePool((2, 2), (2, 2)),
    ops.AveragePool((2, 2), (2, 2), clamp=ops.RELU6),
    ops.Mean((0, 1)),
    ops.Mean((2,), keep_dims=True),
    ops.Add(),
    ops.Mul(),
    RELU,
    ops.Activation("clamp", clamp=ops.RELU6),
    ops.Activation("tanh"),
    ops.Softmax(0.01),
    ops.Concat(2),
    ops.Pad(((1, 0), (0, 1), (0, 0))),
    ops.Pad(((0, 0), (0, 0), (1, 0))),
    ops.Reshape((16, 2)),
    ops.Reshape((32,)),
    ops.Transpose((1, 0, 2)),
    ops.Transpose((2, 0, 1)),
    ops.Slice((1, 0, 0), (2, 4, 2), (1, 1, 1)),
    ops.Slice((0, 0, 1), (4, 4, 2), (1, 1, -1)),
    ops.Foreign("Neg", np.frombuffer(NEGATION, np.uint8), SHAPE),
]
IN_EVERY_INT8_GRAPH = {ops.Input, ops.Requantize}
FLOAT_ONLY = {ops.BatchNorm, ops.Affine, ops.Foreign}


def build_graph(operator):
    builder = GraphBuilder()
    builder.add("input", ops.Input((2,) if isinstance(operator, ops.Polynomial) else SHAPE))
    input_count = {ops.Concat: 2, ops.Foreign: 1}.get(type(operator), operator.arity)
    name = builder.add("layer", operator, *["input"] * input_count)
    return builder.finish(name if input_count else builder.add("sum", ops.Add(), "input", name))


def run_graph(graph):
    return (reference.run if graph.is_quantized else run_float_graph)(graph, generate_images(graph, 2))


def save_and_load(graph, directory):
    save_model(Model(float_graph=graph), directory / "model.simmer")
    assert type(load_model(directory / "model.simmer").graph["layer"].operator) is type(
        graph["layer"].operator
    )


REGISTRIES = {
    # Module: (whether it takes int8 graphs, the exempt classes, a call that uses it)
    "simmer.nn.layers": (False, set(), lambda graph, _: run_graph(graph)),
    "simmer.graph.storage": (False, set(), save_and_load),
    "simmer.export.onnx": (False, set(), lambda graph, _: export_onnx(graph)),
    "simmer.quantize.reference": (True, FLOAT_ONLY, lambda graph, _: run_graph(graph)),
    "simmer.codegen.kernels.registry": (True, FLOAT_ONLY, lambda graph, _: plan(graph, CORES["cortex-m4"])),
    "simmer.tflite.writer": (True, {*FLOAT_ONLY, ops.Polynomial}, lambda graph, _: export_tflite(graph)),
    "simmer.tflite.import_rules": (
        True,
        {*FLOAT_ONLY, ops.Polynomial},
        lambda graph, _: parse_tflite(export_tflite(graph)),
    ),
}


def test_every_operator_class_has_an_example():
    missing = set(ops.OPERATOR_CLASSES.values()) - IN_EVERY_INT8_GRAPH - set(map(type, EXAMPLES))
    assert not missing, f"add {missing} to EXAMPLES, so that its registries and traits are tested"


@pytest.mark.parametrize("registry", REGISTRIES)
def test_registry_supports_every_operator(registry, tmp_path):
    is_int8, exempt_classes, use_registry = REGISTRIES[registry]
    for operator in EXAMPLES:
        if type(operator) in exempt_classes:
            continue
        graph = build_placeholder_int8_graph(build_graph(operator)) if is_int8 else build_graph(operator)
        assert type(graph["layer"].operator) is type(operator)
        try:
            use_registry(graph, tmp_path)
        except Exception as error:
            pytest.fail(f"{registry} has no working entry for {type(operator).__name__}: {error!r}")


@pytest.mark.parametrize("operator", EXAMPLES, ids=lambda operator: operator.kind)
def test_traits_hold_on_random_inputs(operator):
    graph = build_graph(operator)
    inputs = np.random.default_rng(0).normal(0, 3, (4, *graph.input.shape)).astype(np.float32)
    outputs = run_float_graph(graph, inputs, "layer").copy()
    if operator.commutes_with_scaling:
        np.testing.assert_allclose(run_float_graph(graph, 8 * inputs), 8 * outputs, rtol=1e-5)
    if operator.copies_values:
        assert np.isin(outputs, [0, *inputs.flat]).all()
    if operator.shares_qparams or operator.is_pooling:
        assert inputs.min() <= outputs.min() and outputs.max() <= inputs.max()
    if bounds := operator.fixed_output_range:
        assert bounds[0] <= outputs.min() and outputs.max() <= bounds[1]
    if operator.arity == 1:
        inputs[..., 0] += 1
        changes = np.abs(run_float_graph(graph, inputs) - outputs).reshape(-1, outputs.shape[-1])
        assert operator.is_channelwise(graph.input.shape) == (
            (changes.max(axis=0) > 0).tolist() == [True, False]
        )
