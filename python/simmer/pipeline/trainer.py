"""The interface between the pipeline and a task."""

from abc import ABC, abstractmethod
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch

from simmer.data.dataset import Dataset, Split
from simmer.errors import InputError
from simmer.graph import Graph
from simmer.graph.model import Model
from simmer.log import logger
from simmer.nn.graph_module import GraphModule
from simmer.options import Options
from simmer.pipeline.method import Metrics, ReductionMethod
from simmer.pipeline.time_model import TIME_MODELS, TimeModel
from simmer.pipeline.training_plan import TrainingPlan, Workload, Workloads
from simmer.reduction.channels_snapshots import Snapshots
from simmer.training import distributed
from simmer.training.devices import choose_device
from simmer.training.flips import is_flip_invariant
from simmer.training.loop import TrainingState
from simmer.training.schedule import Schedule

MIN_FLIP_IMAGE_COUNT, MAX_FLIP_IMAGE_COUNT, FLIP_TEST_MACS = 1000, 4000, 1e11
FLIP_VALIDATION_IMAGE_COUNT = 1000


class TaskTrainer(ABC):
    """Loads, trains and scores the networks of one task."""

    metric_name: str
    score_format: str
    """The template that formats a score in percent for the log."""
    default_seconds: float
    """The time limit without `--time` or `--epochs`."""
    max_quantization_drop: float
    """QAT runs if PTQ lowers the balanced score by more than this."""
    data: Dataset
    teacher: Model
    flip_backbone: Graph
    """The feature extractor for the images of `sample_for_flip_test`."""
    options: Options
    device: torch.device
    time_model: TimeModel
    plan: TrainingPlan
    """The pipeline sets the plan before any training."""

    def __init__(self, source: Any, data: Dataset, options: Options) -> None:
        """Store `data` and `options`. A subclass loads `source`, and sets `teacher` and `flip_backbone`."""
        self.data, self.options, self.device = data, options, choose_device(options.device)
        self.time_model = TIME_MODELS[self.device.type]

    @abstractmethod
    def choose_method(self) -> ReductionMethod: ...

    @abstractmethod
    def plan_teacher(self, is_final: bool, time_fraction: float) -> Workloads:
        """Return the work of `train_teacher`. `is_final` is true if the teacher is the command's result."""

    @abstractmethod
    def train_teacher(self, schedule: Schedule) -> TrainingState:
        """Replace `teacher` by one that fits the data, unless it needs no training."""

    @abstractmethod
    def evaluate(self, model: Model, split: Split, module: GraphModule | None = None) -> Metrics:
        """Score `module` if there is one, and otherwise the float graph of `model`."""

    def sample_validation(self, count: int) -> Split:
        return self.data.validation.sample(count, self.options.seed)

    @abstractmethod
    def plan_qat(self, graph: Graph, final_step_count: int) -> tuple[float, float]:
        """Return the steps of QAT with no time limit, and the modeled seconds of one in float."""

    @abstractmethod
    def train_quantized(self, model: Model, module: GraphModule, schedule: Schedule, drop: float) -> None:
        """Train the fake-quantized `module` of `model` in place, to recover a score `drop`."""

    def plan_summary(self) -> Workloads:
        """Return the work of `summarize`."""
        return {}

    @abstractmethod
    def summarize(self, is_reduced: bool) -> dict[str, Any]:
        """Return the report fields that only this task has."""

    @abstractmethod
    def sample_for_flip_test(self, train_count: int, validation_count: int) -> tuple[Split, Split]:
        """Return samples of the training and validation splits, with one class label for each image."""

    def plan_flip_test(self) -> Workloads:
        """Return the work of `should_flip`, which runs `flip_backbone` on both orientations of two splits."""
        affordable_count = FLIP_TEST_MACS / max(self.flip_backbone.macs, 1)
        count = max(MIN_FLIP_IMAGE_COUNT, 20 * len(self.data.classes), affordable_count)
        count = min(count, MAX_FLIP_IMAGE_COUNT) if self.options.flip == "auto" else 0
        image_seconds = 3 * self.time_model.estimate_inference(self.flip_backbone)
        return {"flip_image_count": Workload(count, image_seconds, 0.03, 200)}

    @cached_property
    def should_flip(self) -> bool:
        """Whether augmentation includes horizontal flips."""
        if self.options.flip != "auto":
            return self.options.flip == "on"
        count = self.plan.flip_image_count
        splits = self.sample_for_flip_test(count, min(count, FLIP_VALIDATION_IMAGE_COUNT))
        if not (flip := distributed.broadcast(is_flip_invariant(*splits, self.flip_backbone, self.device))):
            logger.info("Horizontal flips are off, since they may change the class; --flip on overrides this")
        return flip

    def take_snapshots(self, graph: Graph) -> Snapshots:
        """Record the activations of `graph` on the planned number of images, for channel pruning."""
        split = self.data.train.resized(get_input_size(graph))
        sample = split.sample(self.plan.snapshot_image_count, self.options.seed)
        return Snapshots(graph, sample.pictures(slice(None)), self.device)


def get_input_size(graph: Graph) -> tuple[int, int]:
    return graph.input.shape[0], graph.input.shape[1]


def require_trainable(model: Model) -> Model:
    """Return `model` without its int8 graph. Raise InputError unless its float graph takes images."""
    if model.float_graph is None:
        raise InputError("this model has only int8 weights, which cannot be trained; use `simmer compile`")
    shape = model.float_graph.input.shape
    if len(shape) != 3 or shape[2] not in (1, 3):
        raise InputError(f"this network's input has shape {shape}, so it does not take images")
    return replace(model, int8_graph=None)
