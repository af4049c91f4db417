"""The paper's method for a classifier: one cut, a reduction layer and a head, then distillation."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from simmer.budget import Budget
from simmer.graph.cuts import get_cut_node_name
from simmer.graph.model import Model
from simmer.pipeline.method import Architecture, Candidate, Metrics, ReductionMethod, StageFractions
from simmer.pipeline.training_plan import TrainingPlan, Workload, Workloads
from simmer.reduction.attach import attach_placeholder_head
from simmer.tasks.classification.training.head_space import read_head_options
from simmer.training.frozen_stem import FrozenStemModule
from simmer.training.loop import TrainingState
from simmer.training.schedule import Schedule

if TYPE_CHECKING:
    from simmer.tasks.classification.training.trainer import ClassifierTrainer

MIN_EPOCHS, MAX_EPOCHS, TARGET_IMAGE_COUNT = 10, 60, 150_000
"""Without --epochs, distillation takes the paper's ten epochs, or more to reach the target image count."""
MIN_HEAD_IMAGE_COUNT = 2000
SVD_PROJECTION_COUNT = 20
"""The streamed SVD costs about as much as this many projections of each snapshot."""
HEAD_LR_MULTIPLIER = 2.0
ROLLBACK_TOLERANCE = 0.02
"""The teacher may have been trained on the validation split, so distillation may lose this much there."""


class PaperMethod(ReductionMethod):
    stage_fractions = StageFractions(teacher=0.2, search=0, final=0.85, qat=0.7)

    def __init__(self, trainer: ClassifierTrainer) -> None:
        options, teacher, image_count = trainer.options, trainer.teacher.graph, len(trainer.data.train)
        assert options.cut is not None
        self._trainer, self.budget, self._head = trainer, Budget(), read_head_options(options)
        self._cut = get_cut_node_name(teacher, options.cut)
        self._head.resolve_ranks(teacher[self._cut].shape, image_count)
        graph = attach_placeholder_head(
            teacher.extract_prefix(self._cut), self._head, len(trainer.data.classes)
        )
        self._architecture = Architecture(graph, options.cut)
        default_epochs = min(max(MIN_EPOCHS, TARGET_IMAGE_COUNT // image_count), MAX_EPOCHS)
        self._epochs = default_epochs if options.epochs is None else options.epochs

    def iterate_architectures(self) -> Iterator[Architecture]:
        yield self._architecture

    def plan_initialization(self, architecture: Architecture) -> Workloads:
        trainer, head, time_model = self._trainer, self._head, self._trainer.time_model
        postmodel_seconds = time_model.estimate_inference(trainer.teacher.graph.extract_suffix(self._cut))
        svd_macs = SVD_PROJECTION_COUNT * architecture.graph.extract_suffix(self._cut).macs
        image_seconds = time_model.estimate_inference(architecture.graph)
        image_seconds += (2 * (head.reduction == "as") + (head.head == "pce")) * postmodel_seconds
        image_seconds += svd_macs * time_model.seconds_per_mac
        count, min_count = len(trainer.data.train), max((MIN_HEAD_IMAGE_COUNT, *(head.rank or ())))
        return {
            "head_image_count": Workload(count, image_seconds, 0.5, min_count),
            "head_step_count": trainer.plan_head(architecture.graph, self._cut, count, 0.4),
        }

    def plan_distillation(self, architecture: Architecture) -> Workloads:
        """Cache the teacher's logits if its forward pass costs more than a step, about three passes."""
        is_cached = self._trainer.teacher.graph.macs > 3 * architecture.graph.macs
        return self._trainer.plan_logit_cache(self._epochs // 2 if is_cached else 0, 0.25)

    def plan_steps(self, architecture: Architecture, plan: TrainingPlan) -> tuple[int, float]:
        return self._trainer.plan_epochs(architecture.graph, self._epochs, None, not plan.cached_view_count)

    def initialize(self, architecture: Architecture, schedule: Schedule) -> tuple[Model, dict[str, Any]]:
        teacher = self._trainer.teacher.graph
        premodel, postmodel = teacher.extract_prefix(self._cut), teacher.extract_suffix(self._cut)
        return self._trainer.fit_head(premodel, self._head, schedule.step_count, postmodel)

    def prepare_distillation(self, metrics: Metrics) -> None:
        self._trainer.supervision.cache_teacher_logits(self._trainer.plan.cached_view_count)

    def train(self, candidate: Candidate, schedule: Schedule, is_final: bool) -> tuple[Model, TrainingState]:
        module = FrozenStemModule(candidate.model.graph)
        premodel = module.graph.extract_prefix(self._cut)
        multipliers = module.get_lr_multipliers(lambda name: name not in premodel, HEAD_LR_MULTIPLIER)
        state = self._trainer.supervision.train(
            module, replace(schedule, lr_multipliers=multipliers), self._epochs
        )
        return replace(candidate.model, float_graph=module.to_graph()), state

    def get_min_retained_score(self, score: float, step_count: int) -> float:
        return score - ROLLBACK_TOLERANCE
