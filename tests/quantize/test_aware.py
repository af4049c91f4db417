import numpy as np
import pytest
import torch

from simmer.quantize.aware import FakeQuantized
from simmer.quantize.convert import quantize
from support.float_graphs import (
    NETWORKS,
    build_float_network,
    compute_relative_error,
    generate_images,
    run_float_graph,
    run_int8_graph,
)


def train_module(module, batch, targets, step_count):
    optimizer = torch.optim.Adam([p for p in module.parameters() if p.requires_grad], 2e-4)
    for _ in range(step_count):
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16):
            torch.nn.functional.mse_loss(module(torch.tensor(batch)), torch.tensor(targets)).backward()
        optimizer.step()


@pytest.mark.parametrize("name", NETWORKS)
def test_fake_quantized_starts_from_the_ptq_result(name):
    graph = build_float_network(name)
    batch = generate_images(graph)
    qat_graph, ptq_graph = FakeQuantized(graph, [batch]).to_int8_graph(), quantize(graph, [batch])
    assert (
        np.abs(run_int8_graph(qat_graph, batch) - run_int8_graph(ptq_graph, batch)).mean()
        < 0.5 * ptq_graph.nodes[-1].qparams.scale
    )


@pytest.mark.parametrize("name", NETWORKS)
def test_to_int8_graph_matches_the_trained_module(name):
    graph = build_float_network(name)
    batch = generate_images(graph)
    module = FakeQuantized(graph, [batch])
    outputs = run_float_graph(graph, batch)
    targets = 0.7 * outputs + 0.3 * np.roll(outputs, 1, axis=1)  # keeps the row sums, which a softmax fixes
    before = module.to_int8_graph()
    train_module(module, batch, targets, 20)
    after = module.to_int8_graph()
    error_before, error_after = (
        compute_relative_error(run_int8_graph(int8_graph, batch), targets) for int8_graph in (before, after)
    )
    assert error_after < 0.95 * error_before
    assert any(
        old.qparams.scale != new.qparams.scale for old, new in zip(before.nodes, after.nodes, strict=True)
    )
    simulated = module.eval()(torch.tensor(batch)).detach().numpy()
    assert np.abs(simulated - run_int8_graph(after, batch)).mean() < after.nodes[-1].qparams.scale


def test_lsq_increases_the_scale_of_a_clipped_tensor():
    graph = build_float_network("dense")
    batch = generate_images(graph)
    module = FakeQuantized(graph, [batch])
    before = module.to_int8_graph().nodes[-1].qparams.scale
    train_module(module, batch, 3 * run_float_graph(graph, batch), 20)
    assert module.to_int8_graph().nodes[-1].qparams.scale > 1.002 * before
