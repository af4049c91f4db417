"""The length and learning rate of one training run, and the emergency stop."""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from simmer.log import logger
from simmer.training import distributed

SCRATCH_LR, FINE_TUNE_LR, QAT_LR = 0.05, 0.005, 0.0005
REFERENCE_STEP_COUNT = 1000
WARMUP_FRACTION = 0.05


class Deadline:
    """Stops training `seconds` from now. It is the only clock reading that can change a result."""

    def __init__(self, seconds: float = math.inf) -> None:
        self._end = time.monotonic() + seconds
        self.was_reached = False

    def check(self) -> bool:
        """Return whether the deadline has passed. All processes get the same answer."""
        if not self.was_reached and distributed.broadcast(time.monotonic() >= self._end):
            self.was_reached = True
            logger.info("Training is far behind its plan, so it stops here; omit --time or raise it")
        return self.was_reached


@dataclass(frozen=True)
class Schedule:
    """A run of `step_count` optimizer steps, with linear warmup and linear decay to zero."""

    step_count: int
    learning_rate: float = FINE_TUNE_LR
    """The peak step as a fraction of each filter's initial norm, at `REFERENCE_STEP_COUNT` steps."""
    lr_multipliers: Mapping[str, float] = field(default_factory=dict)
    """Each factor applies to the parameters whose names start with its key."""
    seed: int = 0
    bfloat16: bool = True
    capture: bool = True
    """If true, a GPU replays the step as a CUDA graph, so the objective must never synchronize."""
    description: str = "Training"
    checkpoint_path: Path | None = None
    deadline: Deadline = field(default_factory=Deadline)

    def get_learning_rate(self, step: int) -> float:
        """Return the learning rate at index `step`. Longer runs have a lower peak."""
        peak = self.learning_rate * min(1.5, (REFERENCE_STEP_COUNT / self.step_count) ** 0.4)
        warmup = (step + 1) / max(WARMUP_FRACTION * self.step_count, min(10, self.step_count / 3))
        return peak * min(warmup, 1 - step / self.step_count)
