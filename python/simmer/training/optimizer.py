"""Muon for filters, Adam for the rest.

Muon replaces the averaged gradient of a weight matrix by the nearest orthogonal matrix, so weak directions
learn as fast as strong ones. Here each filter's step is also scaled by that filter's initial norm, so that
one learning rate suits any network, whether or not its normalization is folded into its weights.
"""

from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from torch import nn

from simmer.training.devices import has_bfloat16

MOMENTUM = 0.9
WEIGHT_DECAY = 4.0
"""The decay is this times the squared learning rate, which offsets the growth that noisy steps cause."""
VECTOR_LR_FRACTION = 0.3
"""Adam trains biases and normalization gains at this fraction of the filters' learning rate."""
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)


def orthogonalize(matrices: torch.Tensor) -> torch.Tensor:
    """Move the singular values of each matrix in a stack to about one, and keep its singular vectors."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize(matrices.mT).mT
    a, b, c = NEWTON_SCHULZ_COEFFICIENTS
    x = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)
    x = x.bfloat16() if has_bfloat16(x.device) else x
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x.float()


class _MuonGroup:
    """The Muon state of all weights of one shape, which are updated as one stack."""

    def __init__(self, weights: list[nn.Parameter], multiplier: float) -> None:
        self.weights, self.multiplier = weights, multiplier
        stack = torch.stack([weight.detach() for weight in weights]).flatten(2)
        norms = stack.norm(dim=2, keepdim=True)
        mean_norms = norms.mean(dim=1, keepdim=True)
        # Filters that start at or near zero must still be able to move.
        self.step_scales = torch.where(mean_norms > 0, norms.maximum(0.1 * mean_norms), 0.5)
        self.momentum = torch.zeros_like(stack)

    def step(self, learning_rate: torch.Tensor) -> None:
        gradients = torch.stack([torch.zeros_like(w) if w.grad is None else w.grad for w in self.weights])
        gradients = gradients.flatten(2) * self.step_scales
        self.momentum.lerp_(gradients, 1 - MOMENTUM)
        directions = orthogonalize(gradients.lerp_(self.momentum, MOMENTUM))
        learning_rate = (learning_rate * self.multiplier).clamp(max=0.25)
        steps = nn.functional.normalize(directions, dim=2, eps=1e-4).mul_(self.step_scales * learning_rate)
        shrink = 1 - WEIGHT_DECAY * learning_rate * learning_rate
        for weight, step in zip(self.weights, steps, strict=True):
            if weight.grad is not None:
                weight.mul_(shrink).sub_(step.view_as(weight))


class Optimizer:
    """Updates a module's trainable parameters. The learning rate is a tensor, so a CUDA graph sees it."""

    def __init__(self, module: nn.Module, lr_multipliers: Mapping[str, float], device: torch.device) -> None:
        matrices, vectors = defaultdict(list), defaultdict(list)
        for name, parameter in module.named_parameters():
            if parameter.requires_grad:
                matches = (factor for prefix, factor in lr_multipliers.items() if name.startswith(prefix))
                multiplier = next(matches, 1.0)
                if parameter.ndim > 1:
                    matrices[parameter.shape, multiplier].append(parameter)
                else:
                    vectors[multiplier].append(parameter)
        self._learning_rate = torch.zeros((), device=device)
        self._muon_groups = [_MuonGroup(weights, factor) for (_, factor), weights in matrices.items()]
        adam = partial(torch.optim.Adam, betas=(0.9, 0.99), fused=True, capturable=device.type == "cuda")
        self._adams = {key: adam(group, self._learning_rate.clone()) for key, group in vectors.items()}

    def set_learning_rate(self, learning_rate: float) -> None:
        self._learning_rate.fill_(learning_rate)
        for multiplier, adam in self._adams.items():
            adam.param_groups[0]["lr"].fill_(learning_rate * multiplier * VECTOR_LR_FRACTION)

    @torch.no_grad()
    def step(self) -> None:
        for group in self._muon_groups:
            group.step(self._learning_rate)
        for adam in self._adams.values():
            adam.step()

    def state_dict(self) -> dict[str, Any]:
        return {
            "filters": [(group.step_scales, group.momentum) for group in self._muon_groups],
            "vectors": [adam.state_dict()["state"] for adam in self._adams.values()],
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for group, (step_scales, momentum) in zip(self._muon_groups, state["filters"], strict=True):
            group.step_scales.copy_(step_scales)
            group.momentum.copy_(momentum)
        for adam, saved in zip(self._adams.values(), state["vectors"], strict=True):
            adam.load_state_dict(adam.state_dict() | {"state": saved})
