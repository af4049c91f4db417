import numpy as np
import pytest
import torch
from scipy.linalg import subspace_angles
from torch import nn
from torch.nn import functional

from simmer.reduction import sketch
from simmer.reduction.active import active_neurons, active_subspace, loss_gradients
from simmer.reduction.layers import hosvd
from simmer.reduction.pod import pod
from simmer.reduction.sketch import Sketch


def generate_decaying_matrix(rows, columns, power=1.0):
    """Return a matrix whose singular values decay as a power law, like those of a layer's outputs."""
    rng, size = np.random.default_rng(0), min(rows, columns)
    directions = np.linalg.qr(rng.normal(size=(columns, size)))[0]
    return torch.from_numpy(
        (rng.normal(size=(rows, size)) / np.arange(1, size + 1) ** power) @ directions.T
    ).float()


@pytest.mark.parametrize("refine", [False, True])
@pytest.mark.parametrize("shape", [(1500, 500), (1500, 20), (30, 5000), (10, 10)])
def test_pod_matches_dense_svd(shape, refine):
    snapshots = generate_decaying_matrix(*shape)
    _, values, vectors = np.linalg.svd(snapshots.double().numpy(), full_matrices=False)
    subspace = pod(snapshots.split(37), 10, refine)
    assert subspace_angles(subspace.basis, vectors[:10].T).max() < 2e-3
    assert np.allclose(subspace.singular_values[:10], values[:10], rtol=1e-3)
    assert np.allclose(subspace.basis.T @ subspace.basis, np.eye(10), atol=1e-5)
    assert subspace.energy == pytest.approx(np.square(values).sum(), rel=1e-5)


def test_pod_is_independent_of_snapshot_order():
    snapshots = generate_decaying_matrix(900, 300)
    forward, backward = (pod(rows.split(50), 5).basis for rows in (snapshots, snapshots.flip(0)))
    assert torch.allclose(forward, backward, atol=1e-3)


def test_sketch_limits_row_count_for_wide_rows(monkeypatch):
    monkeypatch.setattr(sketch, "BUFFER_VALUE_COUNT", 60 * 2000)
    snapshots = generate_decaying_matrix(200, 2000)
    assert len(Sketch.from_batches(snapshots.split(1), 10).rows) <= 60
    vectors = torch.linalg.svd(snapshots, full_matrices=False).Vh
    assert subspace_angles(pod(snapshots.split(1), 10, refine=True).basis, vectors[:10].T).max() < 0.05


@pytest.mark.parametrize("snapshots", [torch.zeros(500, 40), torch.ones(500, 400)])
def test_basis_is_orthonormal_for_rank_deficient_snapshots(snapshots):
    for basis in (pod([snapshots], 6, refine=True).basis, active_subspace([snapshots], 6).basis):
        assert torch.allclose(basis.T @ basis, torch.eye(6), atol=1e-4)


@pytest.mark.parametrize("columns", [20, 100])
@pytest.mark.parametrize("power", [0.0, 0.5, 1.5])
def test_frequent_directions_satisfies_error_bound(columns, power):
    rows, size = generate_decaying_matrix(600, columns, power), 12
    directions = Sketch(size, columns, rows.device, shrink=True)
    for batch in rows.split(7):
        directions.add(batch)
    errors = torch.linalg.eigvalsh(rows.T @ rows - directions.rows.T @ directions.rows)
    squares = torch.linalg.svdvals(rows).square()
    assert errors.min() > -1e-4 * squares[0]
    assert errors.max() <= min(squares[k:].sum() / (size - k) for k in range(size))


def test_frequent_directions_accumulates_weak_direction():
    """A truncated SVD discards this direction at every compression, which violates the bound."""
    rows = torch.cat([10 * torch.eye(40)[:4], torch.eye(40)[[39] * 3000]])
    directions = Sketch(4, 40, rows.device, shrink=True)
    directions.add(rows)
    assert directions.compute_subspace(1).basis[39, 0] > 0.999


def test_loss_gradients_are_scaled_cross_entropy_gradients():
    torch.manual_seed(0)
    post = nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 3))
    features, labels = torch.randn(5, 6), torch.tensor([0, 2, 1, 1, 0])
    for row, label, gradient in zip(features, labels, loss_gradients(post, features, labels), strict=True):
        entropy = functional.cross_entropy(post(row.requires_grad_()), label)
        expected = torch.autograd.grad(entropy, row)[0] / (1 - (-entropy).exp())
        assert torch.allclose(gradient, expected, atol=1e-5)


def test_active_subspace_spans_post_model_row_space():
    torch.manual_seed(0)
    post = nn.Sequential(nn.Linear(200, 3), nn.Tanh(), nn.Linear(3, 5))
    batches = (loss_gradients(post, torch.randn(100, 200), torch.randint(5, (100,))) for _ in range(9))
    subspace = active_subspace(batches, 3)
    assert subspace_angles(subspace.basis, post[0].weight.detach().T).max() < 1e-3
    assert active_neurons(subspace.singular_values.square(), epsilon=1e-3) == 3


def test_active_neurons_is_minimum_count_for_fraction():
    eigenvalues = torch.tensor([1.0, 50, 40, 6, 3])
    assert [active_neurons(eigenvalues, epsilon) for epsilon in (0.6, 0.2, 0.05, 0.001)] == [1, 2, 3, 5]


def test_hosvd_recovers_factors_of_tucker_tensor():
    torch.manual_seed(0)
    factors = [torch.randn(5, 2), torch.randn(6, 3), torch.randn(9, 4)]
    maps = torch.einsum("nabc,ha,wb,kc->nhwk", torch.randn(40, 2, 3, 4), *factors)
    layer, spectra = hosvd(maps.split(16), (2, 3, 4))
    for linear, factor in zip(layer.layers, reversed(factors), strict=True):
        assert subspace_angles(linear.weight.detach().T, factor).max() < 1e-3
    assert torch.allclose(layer(maps).norm(dim=1), maps.flatten(1).norm(dim=1), rtol=1e-4)
    assert torch.allclose(spectra[2][:4], torch.linalg.svdvals(maps.reshape(-1, 9))[:4], rtol=1e-3)
