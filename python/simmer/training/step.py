"""One training step, run eagerly or replayed as a CUDA graph."""

from collections.abc import Callable

import torch
from torch import nn

from simmer.training import distributed
from simmer.training.devices import autocast
from simmer.training.optimizer import Optimizer

type Objective = Callable[..., torch.Tensor]
"""An objective takes the module and one tensor for each column of a batch, and returns the loss."""

STEPS_BEFORE_CAPTURE = 3
"""In these warmup steps cuDNN selects algorithms and Adam allocates its state, which must not be captured."""


class Step:
    def __init__(self, module: nn.Module, objective: Objective, optimizer: Optimizer, bfloat16: bool) -> None:
        self.module, self.objective, self.optimizer, self.bfloat16 = module, objective, optimizer, bfloat16

    def __call__(self, batch: tuple[torch.Tensor, ...]) -> torch.Tensor:
        with autocast(batch[0].device, self.bfloat16):
            loss = self.objective(self.module, *batch)
        loss.backward()
        if distributed.get_world_size() > 1:
            distributed.all_reduce_mean([p.grad for p in self.module.parameters() if p.grad is not None])
        self.optimizer.step()
        self.module.zero_grad()
        return loss.detach()


class CapturedStep:
    """Launches all of a step's kernels in one call, since Python's overhead dominates for a small network."""

    def __init__(self, step: Step) -> None:
        self._step = step
        self._stream = torch.cuda.Stream()
        self._graph = torch.cuda.CUDAGraph()
        self._call_count = 0

    def __call__(self, batch: tuple[torch.Tensor, ...]) -> torch.Tensor:
        self._call_count += 1
        if self._call_count <= STEPS_BEFORE_CAPTURE:
            torch.cuda.synchronize()
            with torch.cuda.stream(self._stream):
                loss = self._step(batch)
            torch.cuda.synchronize()
            return loss
        if self._call_count == STEPS_BEFORE_CAPTURE + 1:
            self._batch = tuple(column.clone() for column in batch)
            with torch.cuda.graph(self._graph, stream=self._stream):
                self._loss = self._step(self._batch)
        for captured, column in zip(self._batch, batch, strict=True):
            captured.copy_(column)
        self._graph.replay()
        return self._loss
