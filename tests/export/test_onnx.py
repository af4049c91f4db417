"""Exported models in ONNX Runtime, compared with `GraphModule`."""

import typing

import numpy as np
import onnx
import pytest
import torch

from simmer.export.onnx import export_onnx
from simmer.graph import GraphBuilder
from simmer.graph import operators as ops
from simmer.model_loader import load_source
from simmer.nn.graph_module import GraphModule
from simmer.nn.onnx_utils import open_session
from simmer.options import Options


def generate_values(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def make_batch_norm(channels):
    weight, bias, mean, deviation = generate_values(4, channels)
    return ops.BatchNorm(weight, bias, mean, 1 + deviation**2, 0.01)


ASYMMETRIC = ((0, 1), (2, 1))
CHAINS = {
    "conv": [
        ops.Conv(
            generate_values(6, 2, 3, 2),
            generate_values(6),
            stride=(2, 1),
            padding=ASYMMETRIC,
            dilation=(1, 2),
            groups=2,
        )
    ],
    "linear on a map": [
        ops.Linear(generate_values(3, 4), generate_values(3), clamp=ops.RELU6),
        make_batch_norm(3),
    ],
    "polynomial": [
        ops.Mean((0, 1)),
        ops.Polynomial(generate_values(3, 14), generate_values(3)),
        make_batch_norm(3),
        ops.Softmax(0.5),
    ],
    "rows": [ops.Mean((1,)), make_batch_norm(4), ops.Transpose((1, 0)), ops.Mean((0, 1))],
    "max pool": [ops.MaxPool((2, 3), (2, 2), ASYMMETRIC, clamp=(-0.5, np.inf))],
    "average pool": [
        ops.AveragePool((2, 3), (2, 1), ASYMMETRIC),
        ops.AveragePool((3, 3), (1, 1), ((1, 1), (1, 1))),
    ],
    "mean": [ops.Mean((0, 2), keep_dims=True)],
    "pad": [
        ops.Pad((*ASYMMETRIC, (1, 0))),
        ops.Pad((*ASYMMETRIC, (0, 0)), generate_values(5)),
        ops.Pad((*ASYMMETRIC, (0, 1)), generate_values(1)),
    ],
    "slice": [ops.Slice((4, 1, 3), (3, 2, 2), (-2, 3, -1))],
    "reshape": [ops.Reshape((5, 3, 2, 4)), ops.Transpose((3, 0, 2, 1)), ops.Reshape((120,))],
    **{
        function: [ops.Activation(function, 0.3, clamp=(-2, 5))] for function in typing.get_args(ops.Function)
    },
}


def start_graph():
    builder = GraphBuilder()
    builder.add("input", ops.Input((5, 6, 3)))
    builder.add("normalize", ops.Affine(generate_values(3) / 128, generate_values(3, seed=1)), "input")
    builder.add("stem", ops.Conv(generate_values(4, 1, 1, 3), generate_values(4)), "normalize")
    return builder


def assert_export_matches_module(graph):
    content = export_onnx(graph)
    onnx.checker.check_model(content, full_check=True)
    for count in (1, 3):
        images = np.random.default_rng(count).integers(0, 256, (count, 5, 6, 3)).astype(np.float32)
        with torch.no_grad():
            expected = GraphModule(graph).eval().compute_tensors(torch.from_numpy(images), graph.outputs)
        for name, actual in zip(
            graph.outputs, open_session(content).run(None, {"input": images}), strict=True
        ):
            assert actual.shape == (count, *graph[name].shape)
            np.testing.assert_allclose(actual, expected[name], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", CHAINS)
def test_exported_operator_matches_module(name):
    builder, last = start_graph(), "stem"
    for operator in CHAINS[name]:
        last = builder.add("layer", operator, last)
    assert_export_matches_module(builder.finish(last))


def test_export_supports_broadcasting_constants_and_multiple_outputs():
    builder = start_graph()
    gate = builder.add("gate", ops.Mean((0, 1)), "stem")
    gated = builder.add("gated", ops.Mul(clamp=ops.RELU), "stem", gate)
    shifted = builder.add(
        "shifted", ops.Add(), builder.add("row", ops.Constant(generate_values(6, 1))), gated
    )
    joined = builder.add(
        "joined", ops.Concat(2), "stem", shifted, builder.add("plane", ops.Constant(generate_values(5, 6, 1)))
    )
    assert_export_matches_module(builder.finish(joined, gate, "stem"))


def test_export_transposes_only_input_and_output_and_round_trips(tmp_path):
    builder, last = start_graph(), "stem"
    for operator in (
        make_batch_norm(4),
        ops.Activation("silu"),
        ops.Pad((*ASYMMETRIC, (1, 0))),
        ops.MaxPool((2, 2), (2, 2)),
    ):
        last = builder.add("layer", operator, last)
    graph, path = builder.finish(last), tmp_path / "model.onnx"
    path.write_bytes(export_onnx(graph))
    assert [node.op_type for node in onnx.load(path).graph.node].count("Transpose") == 2
    images = torch.arange(90).reshape(1, 5, 6, 3)
    reimported = load_source(path, Options()).graph
    torch.testing.assert_close(GraphModule(reimported).eval()(images), GraphModule(graph).eval()(images))
