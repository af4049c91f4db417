"""The feed-forward head."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from simmer.graph import GraphBuilder
from simmer.graph import operators as ops
from simmer.reduction.layers import compute_column_stds, to_linear_operator
from simmer.training.batches import Batches
from simmer.training.loop import run_training
from simmer.training.schedule import SCRATCH_LR, Schedule

DEFAULT_EPOCH_COUNT = 30
MIN_STEP_COUNT, MAX_STEP_COUNT = 300, 3000
MAX_BATCH_SIZE = 512


def get_head_batch_size(image_count: int) -> int:
    return min(MAX_BATCH_SIZE, math.ceil(image_count / 8))


def get_default_step_count(image_count: int) -> int:
    step_count = DEFAULT_EPOCH_COUNT * math.ceil(image_count / get_head_batch_size(image_count))
    return min(max(step_count, MIN_STEP_COUNT), MAX_STEP_COUNT)


class FNN(nn.Module):
    """A classifier with `depth` hidden layers of `width` Softplus units. With `depth` 0 it is linear."""

    def __init__(self, inputs: int, classes: int, width: int = 20, depth: int = 1) -> None:
        super().__init__()
        self._layers = [nn.Linear(*sizes) for sizes in pairwise([inputs, *[width] * depth, classes])]
        self.layers = nn.ModuleList(self._layers)

    def forward(self, z: Tensor) -> Tensor:
        for layer in self._layers[:-1]:
            z = functional.softplus(layer(z))
        return self._layers[-1](z)

    def fit(self, z: Tensor, labels: Tensor, seed: int = 0, step_count: int | None = None) -> None:
        """Train on class-balanced batches for `step_count` steps. `z` may have any mean and scale."""
        z = z.detach()
        mean, std = z.mean(dim=0), compute_column_stds(z)
        columns = [(z - mean) / std, labels]
        batches = Batches(columns, get_head_batch_size(len(z)), z.device, labels.cpu().numpy())
        step_count = get_default_step_count(len(z)) if step_count is None else step_count
        schedule = Schedule(step_count, SCRATCH_LR, seed=seed, bfloat16=False, description="Fitting the head")
        run_training(self, _compute_loss, batches, schedule)
        with torch.no_grad():
            first = self._layers[0]
            first.weight.div_(std)
            first.bias.sub_(first.weight @ mean)

    def append_to(self, builder: GraphBuilder, source: str) -> str:
        for number, layer in enumerate(self._layers[:-1], start=1):
            source = builder.add(f"head_hidden{number}", to_linear_operator(layer), source)
            source = builder.add(f"head_softplus{number}", ops.Activation("softplus"), source)
        return builder.add("head", to_linear_operator(self._layers[-1]), source)


def _compute_loss(head: nn.Module, z: Tensor, labels: Tensor) -> Tensor:
    return functional.cross_entropy(head(z), labels, label_smoothing=0.02)
