"""The training plan: every count that sizes the work, fixed before training starts."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import torch

from simmer.errors import InputError
from simmer.options import Options
from simmer.training.schedule import Deadline

RESERVED_SECONDS, RESERVED_FRACTION = 90, 0.5
"""The smaller of these parts of `--time` is kept for loading before training and exporting after it."""
DEADLINE_FACTOR, DEADLINE_MARGIN_SECONDS = 5, 300
"""Training stops at `DEADLINE_FACTOR` times the time limit plus the margin."""


@dataclass(frozen=True)
class TrainingPlan:
    """The size of each stage. A stage that the command does not have is 0."""

    thread_count: int = 1
    """The order of torch's floating-point sums depends on its thread count, so the plan fixes that too."""
    flip_image_count: int = 0
    teacher_head_image_count: int = 0
    teacher_head_step_count: int = 0
    teacher_step_count: int = 0
    test_image_count: int = 0
    """The number of test images that score the teacher and epoch 0. The result is scored on all."""
    survey_image_count: int = 0
    validation_image_count: int = 0
    snapshot_image_count: int = 0
    head_image_count: int = 0
    head_step_count: int = 0
    candidate_count: int = 0
    variant_count: int = 0
    """The number of other reductions and heads that the best candidate at epoch 0 is tried with."""
    calibration_image_count: int = 0
    qat_validation_image_count: int = 0
    cached_view_count: int = 0
    search_step_counts: tuple[int, ...] = ()
    """Each tuple has one count for each architecture, so that all take the same modeled time."""
    final_step_counts: tuple[int, ...] = ()
    qat_step_counts: tuple[int, ...] = ()


@dataclass(frozen=True)
class Workload:
    """A request for `count` units of `unit_seconds` each, within `time_fraction` of the unallocated time."""

    count: float
    unit_seconds: float
    time_fraction: float
    min_count: int = 0
    """A time limit never lowers the count below `min_count`, and a user's plan may not set it to 0."""


type Workloads = dict[str, Workload]
"""The keys are field names of `TrainingPlan`."""


class PlanBuilder:
    """Allocates modeled time to the stages in order. Counts in `options.training_plan` take precedence."""

    def __init__(self, options: Options, default_seconds: float) -> None:
        self._overrides: dict[str, Any] = dict(options.training_plan or {})
        self._has_length_option = options.time is not None or options.epochs is not None
        names = [field.name for field in fields(TrainingPlan)]
        for name, value in self._overrides.items():
            if name not in names:
                raise InputError(f"--training-plan has no count {name!r}; it takes {', '.join(names)}")
            if isinstance(value, tuple) and not name.endswith("counts"):
                raise InputError(f"{name} in --training-plan is one integer, not a list")
        # The default time limit does not apply to --epochs.
        limit = options.time or (math.inf if options.epochs else default_seconds)
        self.remaining_seconds = limit - min(RESERVED_SECONDS, RESERVED_FRACTION * limit)
        deadline_seconds = DEADLINE_FACTOR * limit + DEADLINE_MARGIN_SECONDS
        self.deadline = Deadline(deadline_seconds if options.time or not self._overrides else math.inf)
        self.spent_seconds, self.plan = 0.0, TrainingPlan()
        self.allocate({"thread_count": Workload(torch.get_num_threads(), 0, 0, min_count=1)})

    def spend(self, seconds: float) -> None:
        self.spent_seconds += seconds
        self.remaining_seconds -= seconds

    def allocate(self, workloads: Mapping[str, Workload | Sequence[Workload]], main_name: str = "") -> None:
        """Set the plan's field of each name. A sequence holds alternatives, of which the longest is charged.

        `main_name` is the field that `--epochs` and `--time` set, so an override must not contradict them.
        """
        for name, request in workloads.items():
            alternatives = [request] if isinstance(request, Workload) else request
            counts = planned = tuple(map(self._fit_count, alternatives))
            if name in self._overrides:
                value = self._overrides[name]
                counts = value if isinstance(value, tuple) else (value,) * len(planned)
                if len(counts) != len(planned):
                    raise InputError(
                        f"{name} in --training-plan needs {len(planned)} counts, got {len(counts)}"
                    )
                if min(counts) == 0 and min(planned) and alternatives[0].min_count:
                    raise InputError(f"{name} in --training-plan must be at least 1")
                if name == main_name and self._has_length_option and counts != planned:
                    raise InputError(f"{name} in --training-plan contradicts --epochs or --time; omit one")
            self.spend(
                max(n * workload.unit_seconds for n, workload in zip(counts, alternatives, strict=True))
            )
            change: dict[str, Any] = {name: counts[0] if isinstance(request, Workload) else counts}
            self.plan = replace(self.plan, **change)

    def _fit_count(self, workload: Workload) -> int:
        affordable = math.inf
        if workload.unit_seconds and self.remaining_seconds < math.inf:
            affordable = workload.time_fraction * self.remaining_seconds // workload.unit_seconds
        return math.ceil(min(workload.count, max(workload.min_count, affordable)))
