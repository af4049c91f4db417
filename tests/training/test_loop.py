import itertools
import math

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from simmer.errors import InputError, SimmerError
from simmer.training import loop
from simmer.training.batches import Batches, iterate_batches
from simmer.training.devices import choose_device
from simmer.training.loop import run_training
from simmer.training.optimizer import orthogonalize
from simmer.training.schedule import SCRATCH_LR, Deadline, Schedule

CPU = torch.device("cpu")


def build_network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Linear(16, 2))


def make_quadrant_batches(row_count=200):
    points = torch.randn(row_count, 4, generator=torch.Generator().manual_seed(1))
    return Batches([points, (points[:, 0] * points[:, 1] > 0).long()], 32, CPU)


def compute_noisy_loss(module, points, labels):
    return functional.cross_entropy(module(points + 0.05 * torch.randn_like(points)), labels)


def has_equal_weights(one, other):
    return all(
        torch.equal(a, b) for a, b in zip(one.state_dict().values(), other.state_dict().values(), strict=True)
    )


def test_training_learns_nonlinear_function():
    module, batches = build_network(), make_quadrant_batches()
    state = run_training(module, compute_noisy_loss, batches, Schedule(105, SCRATCH_LR))
    points, labels = batches.columns
    assert (module(points).argmax(dim=1) == labels).float().mean() > 0.9
    assert (state.step_count, state.epochs, module.training) == (105, 15, False)


def test_seed_determines_result_and_preserves_global_generator():
    modules = [build_network() for _ in range(3)]
    before = torch.get_rng_state()
    for module, seed in zip(modules, (1, 1, 2), strict=True):
        run_training(module, compute_noisy_loss, make_quadrant_batches(), Schedule(7, seed=seed))
    assert torch.equal(before, torch.get_rng_state())
    assert has_equal_weights(modules[0], modules[1]) and not has_equal_weights(modules[0], modules[2])


def test_training_resumes_mid_epoch_bit_identically(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    schedule = Schedule(21, SCRATCH_LR, checkpoint_path=tmp_path / "run.pt")
    expected, resumed, reloaded, calls = build_network(), build_network(), build_network(), itertools.count(1)
    run_training(expected, compute_noisy_loss, make_quadrant_batches(), Schedule(21, SCRATCH_LR))

    def interrupt_once(*arguments):
        if next(calls) == 12:
            raise KeyboardInterrupt
        return compute_noisy_loss(*arguments)

    with pytest.raises(KeyboardInterrupt):
        run_training(build_network(), interrupt_once, make_quadrant_batches(), schedule)
    run_training(resumed, interrupt_once, make_quadrant_batches(), schedule)
    run_training(reloaded, interrupt_once, make_quadrant_batches(), schedule)
    assert next(calls) == 12 + 11 + 1  # steps 11 to 21 ran after the interruption, and none after the end
    assert has_equal_weights(expected, resumed) and has_equal_weights(expected, reloaded)


def test_training_ignores_checkpoint_with_other_key(tmp_path):
    run_training(
        nn.Linear(4, 2),
        compute_noisy_loss,
        make_quadrant_batches(),
        Schedule(7, checkpoint_path=tmp_path / "run.pt"),
    )
    schedule = Schedule(14, checkpoint_path=tmp_path / "run.pt")
    assert run_training(build_network(), compute_noisy_loss, make_quadrant_batches(), schedule).epochs == 2


def test_learning_rate_warms_up_and_decays_to_zero(monkeypatch):
    learning_rates = []
    monkeypatch.setattr(loop.Optimizer, "set_learning_rate", lambda _, value: learning_rates.append(value))
    run_training(build_network(), compute_noisy_loss, make_quadrant_batches(), Schedule(60))
    assert (
        len(learning_rates) == 60
        and learning_rates[0] < 0.2 * max(learning_rates)
        and 0 < learning_rates[-1] < 0.03 * max(learning_rates)
    )


def test_expired_deadline_stops_the_run_without_a_checkpoint(tmp_path):
    module, schedule = (
        build_network(),
        Schedule(10, checkpoint_path=tmp_path / "run.pt", deadline=Deadline(0)),
    )
    assert run_training(module, compute_noisy_loss, make_quadrant_batches(), schedule).step_count == 0
    assert (
        schedule.deadline.was_reached
        and has_equal_weights(module, build_network())
        and not any(tmp_path.iterdir())
    )


def test_frozen_layers_stay_unchanged_and_lr_multipliers_scale_steps():
    plain, scaled = build_network(), build_network()
    for module, lr_multipliers in ((plain, {}), (scaled, {"3.": 4.0})):
        module[:2].requires_grad_(False)
        run_training(
            module, compute_noisy_loss, make_quadrant_batches(32), Schedule(1, lr_multipliers=lr_multipliers)
        )
    assert has_equal_weights(plain[:2], build_network()[:2])
    step_norms = [(module[3].weight - build_network()[3].weight).norm().item() for module in (plain, scaled)]
    assert step_norms[1] / step_norms[0] == pytest.approx(4, rel=0.1)


def test_non_finite_loss_stops_training():
    with pytest.raises(SimmerError, match="the loss is nan"):
        run_training(
            build_network(),
            lambda *batch: compute_noisy_loss(*batch) * math.nan,
            make_quadrant_batches(),
            Schedule(1),
        )


def test_batches_keep_columns_paired_and_shape_constant():
    numbers = np.arange(103)
    batches = list(Batches([numbers, torch.arange(103) * 2], 10, CPU).iterate_epoch(seed=5))
    first, second = (torch.stack(column) for column in zip(*batches, strict=True))
    assert first.shape == (11, 10) and torch.equal(2 * first, second)
    assert set(first.flatten().tolist()) == set(numbers) and first[0].tolist() != list(range(10))
    assert torch.cat(list(iterate_batches(numbers, CPU, 10))).tolist() == numbers.tolist()


@pytest.mark.parametrize("shape", [(2, 8, 30), (2, 30, 8)])
def test_orthogonalize_is_near_the_polar_factor(shape):
    matrices = 1e-6 * torch.randn(shape, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    assert torch.linalg.matrix_norm(orthogonalize(matrices) - left @ right, 2).max() < 0.35


@pytest.mark.parametrize("name", ["gpu", "cuda:99", "cuda:x", "", "cpu:0"])
def test_choose_device_rejects_bad_name(name):
    with pytest.raises(InputError, match="--device"):
        choose_device(name)
