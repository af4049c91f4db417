from itertools import combinations_with_replacement

import numpy as np
import pytest
import torch

from simmer.graph import GraphBuilder
from simmer.graph import operators as ops
from simmer.nn.graph_module import GraphModule
from simmer.reduction.fnn import FNN
from simmer.reduction.layers import Hosvd, Projection
from simmer.reduction.pce import PCE


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    "make, shape",
    [
        (lambda: Projection(torch.randn(30, 4)), (3, 2, 5)),
        (lambda: Hosvd([torch.randn(5, 2), torch.randn(6, 3), torch.randn(7, 4)]), (5, 6, 7)),
        (lambda: FNN(6, 3, width=5, depth=3), (6,)),
        (lambda: FNN(6, 3, depth=0), (6,)),
        (lambda: PCE(6, 3), (6,)),
    ],
)
def test_module_matches_its_graph_nodes(make, shape):
    module, builder, batch = make(), GraphBuilder(), torch.randn(4, *shape)
    graph = builder.finish(module.append_to(builder, builder.add("x", ops.Input(shape))))
    assert torch.allclose(GraphModule(graph)(batch), module(batch), atol=1e-4)


def test_projection_folds_standardization():
    features = 5 + torch.randn(300, 8) * torch.logspace(0, 2, 8)
    layer = Projection(torch.eye(8)[:, ::2])
    z = layer.standardize(layer(features))
    assert torch.allclose(layer(features), z, atol=1e-4)
    assert z.mean(dim=0).abs().max() < 1e-4 and (z.std(dim=0) - 1).abs().max() < 0.01


def test_hosvd_folds_scales_into_each_axis():
    scales = torch.einsum("h,w,c->hwc", *(torch.logspace(0, 1.5, size) for size in (2, 3, 4)))
    maps, layer = torch.randn(500, 2, 3, 4) * scales, Hosvd([torch.eye(size) for size in (2, 3, 4)])
    z = layer.standardize(layer(maps))
    assert torch.allclose(layer(maps), z, atol=1e-4)
    assert (z.std(dim=0) - 1).abs().max() < 0.2


def test_pce_recovers_polynomial_of_correlated_inputs():
    z = torch.randn(400, 3) @ torch.tensor([[2.0, 1, 0], [0, 0.5, 0], [0, 0.2, 1]]) + torch.tensor(
        [1.0, -2, 0]
    )
    x, y, w = z.T
    head = PCE(3, 2)
    head.fit(z, torch.stack([3 + 2 * x - y * w + 0.5 * x * x, w * w - 1 + 4 * x * y], dim=1))
    # x, y, w, xx, xy, xw, yy, yw, ww
    expected = [[2, 0, 0, 0.5, 0, 0, 0, -1, 0], [0, 0, 0, 0, 4, 0, 0, 0, 1]]
    assert np.allclose(head.linear.weight.detach(), expected, atol=2e-3)
    assert np.allclose(head.linear.bias.detach(), [3, -1], atol=5e-3)


def test_pce_error_matches_dense_least_squares():
    z = torch.randn(2000, 5)
    targets = (z @ torch.randn(5, 2)).relu()
    pairs = combinations_with_replacement([np.ones(2000), *z.T.numpy()], 2)
    errors = np.linalg.lstsq(np.stack([a * b for a, b in pairs], axis=1), targets.numpy())[1]
    head = PCE(5, 2)
    head.fit(z, targets)
    assert (head(z) - targets).square().sum().item() == pytest.approx(errors.sum(), rel=0.02)


def test_pce_generalizes_with_fewer_samples_than_terms():
    z, direction = torch.randn(600, 30), torch.randn(30, 1)
    head = PCE(30, 1)
    head.fit(z[:200], z[:200] @ direction + torch.randn(200, 1))
    assert (head(z[200:]) - z[200:] @ direction).std() < 0.3 * direction.norm()


def test_fnn_fits_inputs_of_any_scale():
    points = torch.randn(600, 2)
    labels, z = (points.prod(dim=1) > 0).long(), points * torch.tensor([1.0, 300]) + 50
    head = FNN(2, 2, width=10)
    head.fit(z[:400], labels[:400])
    assert (head(z[400:]).argmax(dim=1) == labels[400:]).float().mean() > 0.93
