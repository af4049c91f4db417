"""The training loop for heads, teachers, distillation, QAT and detectors."""

import math
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from itertools import count

import numpy as np
import torch
from torch import nn

from simmer.errors import SimmerError
from simmer.log import logger, track_progress
from simmer.training import distributed
from simmer.training.batches import Batches
from simmer.training.checkpoints import load_checkpoint, save_checkpoint
from simmer.training.optimizer import Optimizer
from simmer.training.schedule import Schedule
from simmer.training.step import CapturedStep, Objective, Step

CHECKPOINT_SECONDS = 30.0
STEPS_PER_SYNC = {"cpu": 2, "cuda": 32}
"""The loop reads the loss once in this many steps, because doing so waits for a GPU."""


@dataclass(frozen=True)
class TrainingState:
    """The progress of a run. `seconds` is only reported, and never affects training."""

    step_count: int = 0
    epochs: float = 0.0
    seconds: float = 0.0


def run_training(
    module: nn.Module, objective: Objective, batches: Batches, schedule: Schedule
) -> TrainingState:
    """Train `module` in place on the device of `batches`, and leave it in evaluation mode.

    The run resumes from `schedule.checkpoint_path`. On a CPU, an interruption changes no bit of the result.
    """
    device, path = batches.device, schedule.checkpoint_path
    module.to(device)
    if distributed.get_world_size() > 1:
        module.load_state_dict(distributed.broadcast({k: v.cpu() for k, v in module.state_dict().items()}))
    optimizer, state = Optimizer(module, schedule.lr_multipliers, device), TrainingState()
    shapes = [(name, *tensor.shape) for name, tensor in module.state_dict().items()]
    key = repr((shapes, schedule.step_count, schedule.learning_rate, schedule.lr_multipliers, schedule.seed))
    if saved := load_checkpoint(path, key):
        module.load_state_dict(saved["module"])
        state = TrainingState(**saved["state"])
        if "optimizer" in saved:
            optimizer.load_state_dict(saved["optimizer"])
            logger.info(f"{schedule.description}: resuming after {state.epochs:.1f} epochs")

    def save(**extra: object) -> None:
        save_checkpoint(path, key, {"module": module.state_dict(), "state": asdict(state), **extra})

    step = Step(module, objective, optimizer, schedule.bfloat16)
    can_capture = schedule.capture and device.type == "cuda" and distributed.get_world_size() == 1
    run_step = CapturedStep(step) if can_capture else step
    stream = _stream_batches(batches, schedule.seed, state.step_count)
    sync_starts = range(state.step_count, schedule.step_count, STEPS_PER_SYNC[device.type])
    saved_at = time.monotonic()
    started_at = saved_at - state.seconds
    _set_training_mode(module)
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        for first in track_progress(sync_starts, schedule.description):
            if schedule.deadline.check():
                break
            # Seeding each sync interval makes a checkpoint complete without the generators' states.
            seed = _derive_seed(schedule.seed, first, distributed.get_rank() + 1)
            torch.default_generator.manual_seed(seed)
            if device.type == "cuda":
                torch.cuda.manual_seed(seed)
            end, loss = min(first + sync_starts.step, schedule.step_count), torch.zeros((), device=device)
            for index in range(first, end):
                optimizer.set_learning_rate(schedule.get_learning_rate(index))
                loss += run_step(next(stream))
            if not math.isfinite(total := distributed.all_reduce_sum(loss).item()):
                raise SimmerError(
                    f"{schedule.description}: the loss is {total} at step {end}; "
                    "check the model's weights, --mean and --std"
                )
            state = TrainingState(end, end / len(batches), time.monotonic() - started_at)
            if end == schedule.step_count:
                distributed.all_reduce_mean(
                    [buffer for buffer in module.buffers() if buffer.is_floating_point()]
                )
                save()
            elif time.monotonic() - saved_at >= CHECKPOINT_SECONDS:
                save(optimizer=optimizer.state_dict())
                saved_at = time.monotonic()
    module.eval()
    return state


def _stream_batches(batches: Batches, seed: int, first_step: int) -> Iterator[tuple[torch.Tensor, ...]]:
    first_epoch, first_batch = divmod(first_step, len(batches))
    for epoch in count(first_epoch):
        yield from batches.iterate_epoch(_derive_seed(seed, epoch), first_batch)
        first_batch = 0


def _set_training_mode(module: nn.Module) -> None:
    """Set training mode, except in frozen layers, so that a frozen batch norm keeps its statistics."""
    for layer in module.train().modules():
        parameters = list(layer.parameters(recurse=False))
        if parameters and not any(parameter.requires_grad for parameter in parameters):
            layer.training = False


def _derive_seed(seed: int, *indices: int) -> int:
    return int(np.random.SeedSequence(seed, spawn_key=indices).generate_state(1)[0])
