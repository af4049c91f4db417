"""The classification task's trainer: it loads, checks and fits the teacher, and scores any classifier."""

import math
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch.nn import functional

from simmer.data.dataset import Dataset, Split
from simmer.errors import InputError
from simmer.graph import Graph
from simmer.graph import operators as ops
from simmer.graph.model import Model
from simmer.log import logger
from simmer.model_loader import load_source
from simmer.nn.graph_module import GraphModule
from simmer.options import Options
from simmer.pipeline.method import Metrics, ReductionMethod
from simmer.pipeline.trainer import TaskTrainer, get_input_size, require_trainable
from simmer.pipeline.training_plan import Workload, Workloads
from simmer.reduction import fnn, pce
from simmer.reduction.active import count_active_neurons_per_cut
from simmer.reduction.attach import attach, attach_placeholder_head
from simmer.reduction.design import Design
from simmer.reduction.layers import REDUCTION
from simmer.tasks.classification.training.budget_method import BudgetMethod
from simmer.tasks.classification.training.diagnostics import TeacherDiagnostics
from simmer.tasks.classification.training.paper_method import PaperMethod
from simmer.tasks.classification.training.supervision import ClassifierSupervision, choose_batch_size
from simmer.training.balance import get_sample_weights, sample_by_class
from simmer.training.inference import compute_outputs
from simmer.training.loop import TrainingState
from simmer.training.pretraining import has_random_weights
from simmer.training.schedule import FINE_TUNE_LR, QAT_LR, SCRATCH_LR, Schedule

TEACHER_EPOCHS = 30
PROBE_IMAGE_COUNT, PROBE_MACS = 10_000, 2e12
SURVEY_IMAGE_COUNT, SURVEY_MACS = 512, 2e11
QAT_EPOCHS, QAT_IMAGE_COUNT = 8, 100_000
"""Each pair has two upper limits on one stage."""
MIN_HEAD_STEP_COUNT, MIN_HEAD_SECONDS = 10, 0.25
"""Under any time limit, fitting a head gets these steps or this modeled time, whichever is more."""
TEMPERATURES = torch.logspace(-1, 1, 41)


class ClassifierTrainer(TaskTrainer):
    metric_name, score_format = "accuracy", "{:.2f}%"
    default_seconds = 28.5 * 60
    max_quantization_drop = 0.003

    def __init__(self, source: Any, data: Dataset, options: Options) -> None:
        super().__init__(source, data, options)
        model = require_trainable(load_source(source, options, data.size, data.channels))
        graph, class_count = model.graph, len(data.classes)
        if len(graph.outputs) != 1 or model.decoding:
            raise InputError("this network is not a classifier with one output; a detector needs boxes")
        self.data = data.resized(get_input_size(graph), graph.input.shape[2])
        self._backbone = self.flip_backbone = _remove_last_layer(graph)
        is_feature_map = len(self._backbone[self._backbone.outputs[0]].shape) == 3
        self._last_layer = Design(reduction=None, head="linear", pool=(1, 1) if is_feature_map else None)
        self._has_new_classes = graph[graph.outputs[0]].shape != (class_count,)
        self._has_same_labels = False
        if self._has_new_classes:
            graph = attach_placeholder_head(self._backbone, self._last_layer, class_count)
        else:
            with suppress(InputError):
                self.data = self.data.with_classes(model.labels or data.classes)
                self._has_same_labels = True
        self.teacher = Model(graph, labels=self.data.classes)
        self._needs_training, self._teacher_epochs = True, TEACHER_EPOCHS

    def choose_method(self) -> ReductionMethod:
        """Return the paper's method for a cut without a budget, and otherwise the search."""
        options = self.options
        return BudgetMethod(self) if options.budget or options.cut is None else PaperMethod(self)

    def plan_teacher(self, is_final: bool, time_fraction: float) -> Workloads:
        """Raise InputError if a teacher to be reduced was made for the data's classes, yet fails on them."""
        graph, class_count, workloads = self.teacher.graph, len(self.data.classes), {}
        if not is_final and not self._has_new_classes:
            diagnosis = self._diagnostics.diagnose()
            if diagnosis and (diagnosis.is_explained or self._has_same_labels):
                raise InputError(diagnosis.message)
            if diagnosis is None:
                self._needs_training = False
                return {}
        if self._is_near_chance and not has_random_weights(self._backbone):
            count = min(PROBE_IMAGE_COUNT, max(20 * class_count, int(PROBE_MACS / graph.macs)))
            count, image_seconds = min(count, len(self.data.train)), self.time_model.estimate_inference(graph)
            probe, fraction = (
                attach_placeholder_head(self._backbone, self._last_layer, class_count),
                time_fraction / 4,
            )
            workloads = {
                "teacher_head_image_count": Workload(count, image_seconds, fraction, 4 * class_count),
                "teacher_head_step_count": self.plan_head(probe, self._backbone.outputs[0], count, fraction),
            }
            time_fraction *= 0.8
        if is_final and self.options.epochs is not None:
            self._teacher_epochs = self.options.epochs
        steps = Workload(*self.plan_epochs(graph, self._teacher_epochs), time_fraction)
        return workloads | {"teacher_step_count": steps}

    def plan_epochs(
        self, graph: Graph, epochs: float, frozen_end: str | None = None, runs_teacher: bool = False
    ) -> tuple[int, float]:
        """Return the steps that train `graph` for `epochs`, and the modeled seconds of one step."""
        batch_size = choose_batch_size(len(self.data.train), get_input_size(graph), self.device, epochs)
        step_seconds = self.time_model.estimate_step(graph, batch_size, frozen_end)
        if runs_teacher:
            step_seconds += batch_size * self.time_model.estimate_inference(self.teacher.graph)
        return math.ceil(epochs * math.ceil(len(self.data.train) / batch_size)), step_seconds

    def plan_logit_cache(self, view_count: float, time_fraction: float, min_count: int = 0) -> Workloads:
        """Return the work of caching the teacher's logits. A GPU runs the teacher in every step instead."""
        view_seconds = len(self.data.train) * self.time_model.estimate_inference(self.teacher.graph)
        view_count = view_count if self.device.type == "cpu" else 0
        return {"cached_view_count": Workload(view_count, view_seconds, time_fraction, min_count)}

    def plan_head(self, graph: Graph, cut: str, image_count: int, time_fraction: float) -> Workload:
        """Return the workload of fitting the head of `graph`, which follows the node `cut`."""
        layers = [node for node in graph.extract_suffix(cut).nodes if isinstance(node.operator, ops.Weighted)]
        first = next(node for node in layers if not node.name.startswith(REDUCTION))
        head = graph.extract_suffix(first.inputs[0])
        if isinstance(first.operator, ops.Polynomial):
            count = pce.MAX_ITERATION_COUNT
            seconds = 8 * image_count * self.time_model.estimate_inference(head)
        else:
            count = fnn.get_default_step_count(image_count)
            seconds = self.time_model.estimate_step(head, fnn.get_head_batch_size(image_count))
        min_count = max(MIN_HEAD_STEP_COUNT, int(MIN_HEAD_SECONDS / seconds))
        return Workload(count, seconds, time_fraction, min_count)

    def fit_head(
        self, premodel: Graph, head: Design, step_count: int, postmodel: Graph | None = None, count: int = 0
    ) -> tuple[Model, dict[str, Any]]:
        """Return `premodel` with `head` fitted to `count` images (default: as planned), and report fields."""
        labels, seed = self.data.classes, self.options.seed
        split = self.data.train.resized(get_input_size(premodel))
        sample = sample_by_class(split, count or self.plan.head_image_count, seed)
        attached = attach(premodel, head, sample, len(labels), self.device, postmodel, seed, step_count)
        fields = {"spectrum": attached.spectrum, "reduction": head.reduction, "head": head.head}
        return Model(attached.graph, labels=labels, cut=premodel.outputs[0]), fields

    def train_teacher(self, schedule: Schedule) -> TrainingState:
        """Train a random network from scratch. Fine-tune any other, with a new last layer if needed."""
        if not self._needs_training:
            return TrainingState()
        is_from_scratch = self._is_near_chance and has_random_weights(self._backbone)
        if is_from_scratch:
            logger.info("Training the network from scratch")
        elif self._is_near_chance:
            logger.info(f"Fitting the network to the data's {len(self.data.classes)} classes")
            step_count, count = self.plan.teacher_head_step_count, self.plan.teacher_head_image_count
            probe, _ = self.fit_head(self._backbone, self._last_layer, step_count, count=count)
            self.teacher = replace(probe, cut=None)
        if not schedule.step_count:
            return TrainingState()
        module = GraphModule(self.teacher.graph)
        schedule = replace(schedule, learning_rate=SCRATCH_LR if is_from_scratch else FINE_TUNE_LR)
        supervision = ClassifierSupervision(self.data, self.device, flip=self.should_flip)
        state = supervision.train(module, schedule, self._teacher_epochs)
        trained = replace(self.teacher, float_graph=module.to_graph())
        if is_from_scratch or self._score_validation(trained) >= self._score_validation(self.teacher):
            self.teacher = trained
        else:
            logger.info("Fine-tuning lowered the validation score, so it is rolled back")
        return state

    def sample_for_flip_test(self, train_count: int, validation_count: int) -> tuple[Split, Split]:
        return sample_by_class(self.data.train, train_count, 0), self.sample_validation(validation_count)

    @cached_property
    def supervision(self) -> ClassifierSupervision:
        """The supervision by the fitted teacher. The search replaces it if a student surpasses it."""
        return ClassifierSupervision(self.data, self.device, self.teacher.graph, self.should_flip)

    def sample_validation(self, count: int) -> Split:
        return sample_by_class(self.data.validation, count, self.options.seed)

    def evaluate(self, model: Model, split: Split, module: GraphModule | None = None) -> Metrics:
        """Return accuracy, mean recall, and the class-balanced log-likelihood at the best temperature."""
        images = split.resized(get_input_size(model.graph))
        logits = compute_outputs(module or model.graph, images, self.device, description="Scoring")
        labels, weights = torch.from_numpy(split.labels), torch.from_numpy(get_sample_weights(split.labels))
        is_correct = (logits.argmax(dim=1) == labels).double()
        losses = (
            functional.cross_entropy(logits / temperature, labels, reduction="none")
            for temperature in TEMPERATURES
        )
        likelihood = -min(float(loss.double() @ weights) for loss in losses)
        return Metrics(float(is_correct.mean()), round(float(is_correct @ weights), 9), likelihood)

    def plan_qat(self, graph: Graph, final_step_count: int) -> tuple[float, float]:
        return self.plan_epochs(graph, min(QAT_EPOCHS, QAT_IMAGE_COUNT / len(self.data.train)))

    def train_quantized(self, model: Model, module: GraphModule, schedule: Schedule, drop: float) -> None:
        learning_rate = min(FINE_TUNE_LR, QAT_LR * max(1, drop / self.max_quantization_drop))
        self.supervision.train(module, replace(schedule, learning_rate=learning_rate))

    def plan_summary(self) -> Workloads:
        graph = self.teacher.graph
        count = min(SURVEY_IMAGE_COUNT, max(32, int(SURVEY_MACS / graph.macs)))
        image_seconds = 3 * self.time_model.estimate_inference(graph)
        return {"survey_image_count": Workload(count, image_seconds, 0.02, 32)}

    def summarize(self, is_reduced: bool) -> dict[str, Any]:
        with suppress(InputError):  # The teacher may have a layer that gives no gradients.
            if is_reduced:
                graph, sample = self.teacher.graph, self.data.train.sample(self.plan.survey_image_count, 0)
                return {"active_neurons": count_active_neurons_per_cut(graph, sample, self.device)}
        return {}

    @cached_property
    def _diagnostics(self) -> TeacherDiagnostics:
        return TeacherDiagnostics(self.teacher.graph, self.data, self.device)

    @property
    def _is_near_chance(self) -> bool:
        return self._has_new_classes or not self._diagnostics.is_passed

    def _score_validation(self, model: Model) -> float:
        return self.evaluate(model, self.data.validation).balanced_score


def _remove_last_layer(graph: Graph) -> Graph:
    """Return `graph` without the layer that scores the classes, or unchanged if it ends in features."""
    layers = [node for node in graph.nodes if isinstance(node.operator, ops.Weighted)]
    if not layers:
        raise InputError("this network has no convolution or linear layer to train or reduce")
    last, output = layers[-1], graph[graph.outputs[0]]
    is_normalized = any(isinstance(node.operator, ops.BatchNorm) for node in graph.consumers[last.name])
    scores_classes = output.shape == last.shape[-1:] and not is_normalized
    return graph.extract_prefix(last.inputs[0]) if scores_classes else graph
