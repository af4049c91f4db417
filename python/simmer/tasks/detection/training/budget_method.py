"""The search for a small detector within a budget: it cuts and prunes the teacher, and distills it."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from simmer.budget import Budget
from simmer.graph.model import Model
from simmer.pipeline.method import Architecture, Candidate, ReductionMethod, StageFractions
from simmer.pipeline.stage_allocation import plan_pruning
from simmer.pipeline.training_plan import TrainingPlan, Workloads
from simmer.reduction.channels import slim
from simmer.reduction.channels_snapshots import Snapshots
from simmer.tasks.detection.training.heads import extract_backbone, find_frozen_stem, is_head_node
from simmer.tasks.detection.training.network import DetectorModule
from simmer.tasks.detection.training.search_space import get_kept_fraction
from simmer.tasks.detection.training.supervision import BATCH_SIZE
from simmer.training.loop import TrainingState
from simmer.training.schedule import Schedule

if TYPE_CHECKING:
    from simmer.tasks.detection.training.trainer import DetectorTrainer

DEFAULT_BUDGET = Budget(flash_bytes=1 << 20, ram_bytes=320 << 10)
SNAPSHOT_IMAGE_COUNT = 128
UNPRUNED_LR, FULLY_PRUNED_LR, HEAD_LR = 0.002, 0.01, 0.02
"""The backbone's learning rate lies between the first two, by the fraction of its weights that was pruned."""


class BudgetMethod(ReductionMethod):
    stage_fractions = StageFractions(teacher=0.22, search=0.2, final=0.85, qat=0.7)
    max_candidate_count = 4

    def __init__(self, trainer: DetectorTrainer) -> None:
        options = trainer.options
        self.budget = options.budget if options.budget or options.cut is not None else DEFAULT_BUDGET
        self._trainer, self._space = trainer, trainer.adopt_search_space(replace(options, budget=self.budget))

    def iterate_architectures(self) -> Iterator[Architecture]:
        return iter(self._space.list_architectures())

    def describe(self, architecture: Architecture) -> str:
        return self._space.describe(architecture)

    def plan_initialization(self, architecture: Architecture) -> Workloads:
        return {"snapshot_image_count": plan_pruning(self._trainer, architecture.graph, SNAPSHOT_IMAGE_COUNT)}

    def plan_steps(self, architecture: Architecture, plan: TrainingPlan) -> tuple[int, float]:
        trainer, graph, teacher = self._trainer, architecture.graph, self._trainer.teacher.graph
        stem_end = find_frozen_stem(graph, teacher)
        teacher_seconds = BATCH_SIZE * trainer.time_model.estimate_inference(teacher, stem_end)
        return trainer.step_count, teacher_seconds + trainer.estimate_step(graph, stem_end)

    def initialize(self, architecture: Architecture, schedule: Schedule) -> tuple[Model, dict[str, Any]]:
        assert architecture.fit
        teacher, space = self._trainer.teacher.graph, self._space
        model = space.build_detector(extract_backbone(teacher), architecture.cut, space.size, teacher)
        return replace(model, float_graph=slim(model.graph, architecture.fit.widths, self._snapshots)), {}

    def train(self, candidate: Candidate, schedule: Schedule, is_final: bool) -> tuple[Model, TrainingState]:
        model, pruned_fraction = candidate.model, 1 - get_kept_fraction(candidate.architecture)
        learning_rate = UNPRUNED_LR * (FULLY_PRUNED_LR / UNPRUNED_LR) ** pruned_fraction
        module = DetectorModule(model, find_frozen_stem(model.graph, self._trainer.teacher.graph))
        multipliers = module.get_lr_multipliers(is_head_node, HEAD_LR / learning_rate)
        schedule = replace(schedule, learning_rate=learning_rate, lr_multipliers=multipliers)
        schedule = replace(schedule, seed=schedule.seed + 1)  # The teacher's run had the unchanged seed.
        state = self._trainer.train(module, schedule, is_distilled=True, is_final=is_final)
        return module.to_model(), state

    @cached_property
    def _snapshots(self) -> Snapshots:
        return self._trainer.take_snapshots(self._trainer.teacher.graph)
