"""The polynomial chaos head: Hermite polynomials up to total degree two, fitted by least squares."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
import torch
from torch import Tensor, nn

from simmer.graph import GraphBuilder
from simmer.graph import operators as ops
from simmer.reduction.layers import compute_column_stds, to_array
from simmer.training.balance import draw_balanced_indices

MAX_ITERATION_COUNT = 150
MAX_STALLED_ITERATIONS = 8
VALIDATION_DIVISOR = 8
"""One row in this many is held out to choose the iteration count."""
CHUNK_VALUE_COUNT = 1 << 20


class PCE(nn.Module):
    """The expansion in the monomial basis, as the graph stores it: z[i], then z[i] z[j] for i <= j."""

    def __init__(self, inputs: int, classes: int) -> None:
        super().__init__()
        self.linear = nn.Linear(inputs * (inputs + 3) // 2, classes)

    def forward(self, z: Tensor) -> Tensor:
        rows, columns = torch.triu_indices(z.shape[1], z.shape[1], device=z.device)
        return self.linear(torch.cat([z, z[:, rows] * z[:, columns]], dim=1))

    @torch.no_grad()
    def fit(
        self,
        z: Tensor,
        targets: Tensor,
        labels: Tensor | None = None,
        step_count: int | None = None,
    ) -> None:
        """Fit `targets`, such as a teacher's logits, by least squares. `z` may have any mean and scale.

        With `labels`, the classes have equal weight. `step_count` limits the conjugate gradient iterations,
        which never form the design matrix. Early stopping on held-out rows regularizes the fit when there are
        fewer samples than terms.
        """
        classes = np.zeros(len(z), int) if labels is None else labels.cpu().numpy()
        rows = torch.from_numpy(draw_balanced_indices(classes))
        mean, whitening = z[rows].mean(dim=0), _compute_whitening_matrix(z[rows])
        whitened, target_mean = (z - mean) @ whitening, targets[rows].mean(dim=0)
        basis = _HermiteBasis(whitened[rows])
        solutions = _iterate_conjugate_gradients(basis, targets[rows] - target_mean)
        max_count = step_count or MAX_ITERATION_COUNT
        iteration_count = _choose_iteration_count(whitened, targets - target_mean, classes, max_count)
        form = next(islice(solutions, iteration_count, None)) * basis.weights
        constant = target_mean - form[:, 1:, 1:].diagonal(dim1=1, dim2=2).sum(dim=1)

        # (1, whitened) = (1, z) @ change, so this is the same quadratic form in (1, z).
        change = torch.block_diag(z.new_ones(1, 1), whitening)
        change[0, 1:] = -mean @ whitening
        form = change @ form @ change.T
        rows, columns = torch.triu_indices(*change.shape, device=z.device)
        coefficients = form[:, rows, columns] * (2 - (rows == columns).float())
        self.to(z.device)
        self.linear.weight.copy_(coefficients[:, 1:])
        self.linear.bias.copy_(coefficients[:, 0] + constant)

    def append_to(self, builder: GraphBuilder, source: str) -> str:
        operator = ops.Polynomial(to_array(self.linear.weight), to_array(self.linear.bias))
        return builder.add("head", operator, source)


def _compute_whitening_matrix(z: Tensor) -> Tensor:
    """Return the matrix that decorrelates and standardizes `z`, so that its Hermite terms are orthogonal."""
    std = compute_column_stds(z)
    standardized = ((z - z.mean(dim=0)) / std).double()
    variances, directions = torch.linalg.eigh(standardized.T @ standardized / len(z))
    return (directions / (variances + 1e-2).sqrt()).float() / std[:, None]


class _HermiteBasis:
    """The terms 1, u[i], u[i] u[j] and u[i]^2 - 1 at each row u, as a linear operator on their coefficients.

    The coefficients of one output are a symmetric matrix over (1, u). The quadratic terms are scaled to the
    same total weight as the linear terms, so early stopping favors the linear terms.
    """

    def __init__(self, whitened: Tensor) -> None:
        self.rows = nn.functional.pad(whitened, (1, 0), value=1.0)
        size = self.rows.shape[1]
        self.weights = whitened.new_ones(size, size)
        self.weights[1:, 1:] = size**-0.5
        self._squares = nn.functional.pad(torch.eye(size - 1, device=whitened.device), (1, 0, 1, 0))

    def evaluate(self, coefficients: Tensor) -> Tensor:
        forms = coefficients * self.weights
        outputs, size, _ = forms.shape
        values = [
            ((rows @ forms.flatten(0, 1).T).view(-1, outputs, size) * rows[:, None]).sum(dim=2)
            for rows in self.rows.split(self._get_chunk_row_count(outputs, size))
        ]
        return torch.cat(values) - (forms * self._squares).sum(dim=(1, 2))

    def apply_adjoint(self, residuals: Tensor) -> Tensor:
        outputs, size = residuals.shape[1], self.rows.shape[1]
        sums = -residuals.sum(dim=0)[:, None, None] * self._squares
        chunk = self._get_chunk_row_count(outputs, size)
        for rows, part in zip(self.rows.split(chunk), residuals.split(chunk), strict=True):
            sums += ((part[:, :, None] * rows[:, None]).flatten(1).T @ rows).view_as(sums)
        return sums * self.weights

    def _get_chunk_row_count(self, outputs: int, size: int) -> int:
        return max(1, CHUNK_VALUE_COUNT * (64 if self.rows.is_cuda else 1) // (outputs * size))


def _iterate_conjugate_gradients(basis: _HermiteBasis, targets: Tensor) -> Iterator[Tensor]:
    """Yield the iterates of CGLS, starting from zero. Each column of `targets` is an independent problem."""
    residuals = targets.clone()
    direction = basis.apply_adjoint(residuals)
    solution, squared_norm = torch.zeros_like(direction), direction.square().sum(dim=(1, 2))
    while True:
        yield solution
        change = basis.evaluate(direction)
        step_size = squared_norm / change.square().sum(dim=0).clamp(min=1e-30)
        solution = solution + step_size[:, None, None] * direction
        residuals -= step_size * change
        gradient = basis.apply_adjoint(residuals)
        previous, squared_norm = squared_norm, gradient.square().sum(dim=(1, 2))
        direction = gradient + (squared_norm / previous.clamp(min=1e-30))[:, None, None] * direction


def _choose_iteration_count(whitened: Tensor, targets: Tensor, classes: np.ndarray, max_count: int) -> int:
    order = torch.randperm(len(whitened), generator=torch.Generator().manual_seed(0))
    parts = order.tensor_split([max(1, len(whitened) // VALIDATION_DIVISOR)])
    validation_rows, training_rows = (
        part[draw_balanced_indices(classes[part.numpy()])] if len(part) else part for part in parts
    )
    validation_basis, best_iteration, min_error = _HermiteBasis(whitened[validation_rows]), 0, torch.inf
    solutions = _iterate_conjugate_gradients(_HermiteBasis(whitened[training_rows]), targets[training_rows])
    for iteration, solution in enumerate(islice(solutions, max_count)):
        error = float((validation_basis.evaluate(solution) - targets[validation_rows]).square().mean())
        if error < 0.999 * min_error:
            best_iteration, min_error = iteration, error
        elif iteration - best_iteration >= MAX_STALLED_ITERATIONS:
            break
    return max(best_iteration, 1)
