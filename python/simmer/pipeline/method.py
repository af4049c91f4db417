"""The interface between the pipeline and a reduction method, which turns a teacher into candidates."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from simmer.budget import Budget
from simmer.graph import Graph
from simmer.graph.model import Model
from simmer.pipeline.training_plan import TrainingPlan, Workloads
from simmer.search.widths import Sizer, WidthAssignment
from simmer.training.loop import TrainingState
from simmer.training.schedule import Schedule


@dataclass(frozen=True)
class Metrics:
    """The scores of one model on one split. Higher is better.

    `balanced_score` weights the classes equally, and decides on rollbacks and QAT. `selection_score` ranks
    the candidates.
    """

    reported_score: float
    balanced_score: float
    selection_score: float


@dataclass(frozen=True, eq=False)
class Architecture:
    """A network that fits the budget. Only the shapes of `graph` are meaningful.

    `config` is private to the method. `sizer` and `fit` are None if the method prunes no channels.
    """

    graph: Graph
    cut: int
    config: Any = None
    sizer: Sizer | None = None
    fit: WidthAssignment | None = None


@dataclass(eq=False)
class Candidate:
    """An architecture with its weights at epoch 0 (`initial_model`) and after training so far (`model`)."""

    architecture: Architecture
    plan_index: int
    """The index into the plan's tuples of step counts."""
    initial_model: Model
    model: Model
    report_fields: dict[str, Any] = field(default_factory=dict)
    is_variant: bool = False
    metrics: Metrics | None = None
    """The cached validation metrics of `model`."""
    epochs: float = 0.0
    seconds: float = 0.0
    run_count: int = 0


@dataclass(frozen=True)
class StageFractions:
    """The fraction of the still unallocated modeled time that each stage may take."""

    teacher: float
    search: float
    final: float
    qat: float


class ReductionMethod(ABC):
    """A way to reduce the teacher. Its constructor rejects bad options before any training."""

    budget: Budget
    """The effective budget, including default limits."""
    stage_fractions: StageFractions
    max_candidate_count: int = 1
    max_variant_count: int = 0

    @abstractmethod
    def iterate_architectures(self) -> Iterator[Architecture]:
        """Yield at least one architecture, the most promising first. The teacher need not be trained."""

    def iterate_variants(self, architecture: Architecture) -> Iterable[Architecture]:
        """Yield architectures that differ from `architecture` only after the cut."""
        return ()

    def describe(self, architecture: Architecture) -> str:
        return f"cut {architecture.cut}"

    @abstractmethod
    def plan_initialization(self, architecture: Architecture) -> Workloads:
        """Return the work that `initialize` does for one candidate."""

    def plan_distillation(self, architecture: Architecture) -> Workloads:
        """Return the work of `prepare_distillation` for students of about the size of `architecture`."""
        return {}

    @abstractmethod
    def plan_steps(self, architecture: Architecture, plan: TrainingPlan) -> tuple[int, float]:
        """Return the steps of the final training with no time limit, and the modeled seconds of one."""

    @abstractmethod
    def initialize(self, architecture: Architecture, schedule: Schedule) -> tuple[Model, dict[str, Any]]:
        """Return the model at epoch 0 and its report fields. `schedule` is for fitting its head."""

    def prepare_distillation(self, metrics: Metrics) -> None:
        """Prepare the teacher for the search or the final training, given the best candidate's `metrics`."""
        return

    @abstractmethod
    def train(self, candidate: Candidate, schedule: Schedule, is_final: bool) -> tuple[Model, TrainingState]:
        """Return a further trained copy of `candidate.model`. The method sets the learning rate."""

    def get_min_retained_score(self, score: float, step_count: int) -> float:
        """Return the balanced score below which a run that started at `score` is rolled back."""
        return score
