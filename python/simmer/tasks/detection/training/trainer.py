"""The detection task's trainer. Its teacher is SSD300, or any backbone with the small detector's head."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from simmer.budget import Budget
from simmer.data.dataset import Dataset, Split
from simmer.data.detection_sources import DetectionDataset
from simmer.errors import InputError
from simmer.graph import Graph
from simmer.graph.model import Model
from simmer.graph.passes.resize_input import resize_input
from simmer.log import logger
from simmer.model_loader import load_source
from simmer.nn.graph_module import GraphModule
from simmer.options import Options
from simmer.pipeline.method import Metrics, ReductionMethod
from simmer.pipeline.trainer import TaskTrainer, get_input_size, require_trainable
from simmer.pipeline.training_plan import Workload, Workloads
from simmer.reduction.pruning.batch_norm import insert_batch_norms
from simmer.tasks.detection.metrics import MAP50_METHOD, evaluate_detector, require_boxes
from simmer.tasks.detection.training import heads, supervision
from simmer.tasks.detection.training.augmentation import DetectionAugmentation
from simmer.tasks.detection.training.budget_method import BudgetMethod
from simmer.tasks.detection.training.network import DetectorModule
from simmer.tasks.detection.training.paper_method import BACKBONE_LR, PaperMethod
from simmer.tasks.detection.training.priors import has_large_objects
from simmer.tasks.detection.training.search_space import SearchSpace
from simmer.tasks.detection.training.ssd_loader import is_ssd_source, load_ssd
from simmer.training.batches import get_inference_batch_size
from simmer.training.inference import build_inference_module
from simmer.training.loop import TrainingState, run_training
from simmer.training.pretraining import has_random_weights
from simmer.training.schedule import FINE_TUNE_LR, QAT_LR, Schedule
from simmer.training.step import Objective

DEFAULT_BACKBONE_SIZE = (224, 224)
BATCH_NORM_IMAGE_COUNT = 16
MIN_STEP_COUNT, MIN_EPOCHS = 3000, 60
"""Without --epochs, the student gets whichever of these is more."""
TEACHER_STEP_FRACTION, QAT_STEP_FRACTION = 0.4, 0.1
"""The steps of the teacher and of QAT, as fractions of the student's."""
MIN_NEW_HEAD_STEP_COUNT = 300
NEW_HEAD_LR, SSD_NEW_LAYER_LR = 0.04, 0.01
"""SSD300's new layers have no batch norm, so they need the lower learning rate."""
LARGE_MAP_DROP = 0.08
"""If PTQ loses more than this, QAT uses `FINE_TUNE_LR`."""


class DetectorTrainer(TaskTrainer):
    metric_name, score_format = "map50", "{:.1f} mAP"
    default_seconds = 56.5 * 60
    max_quantization_drop = 0.005
    data: DetectionDataset

    def __init__(self, source: Any, data: Dataset, options: Options) -> None:
        super().__init__(source, data, options)
        for name in ("head", "head_depth", "head_width"):
            if getattr(options, name):
                raise InputError(f"--{name.replace('_', '-')} shapes a classifier's head; omit it")
        if options.reduction not in (None, "pod") or len(options.rank or ()) > 1:
            raise InputError("a detector is reduced by POD with one --rank")
        for name in ("train", "validation", "test"):
            require_boxes(getattr(data, name).labels, f"the {name} split")
        self._is_fitted = False
        if is_ssd_source(source):
            model = load_ssd(source, data.classes, options)
        else:
            model = load_source(source, replace(options, size=None), DEFAULT_BACKBONE_SIZE, data.channels)
            model = require_trainable(model)
            if model.decoding:
                with suppress(InputError):
                    self.data, self._is_fitted = self.data.with_classes(model.labels), True
            model = model if self._is_fitted else replace(model, decoding=None)
        self.teacher, self.data = model, self.data.resized(data.size, model.graph.input.shape[2])
        self.flip_backbone = _resize_backbone(heads.extract_backbone(model.graph), supervision.CROP_SIZE)
        epoch_steps = supervision.count_epoch_steps(data.train)
        self.default_step_count = max(MIN_STEP_COUNT, MIN_EPOCHS * epoch_steps)
        self.step_count = self.default_step_count if options.epochs is None else options.epochs * epoch_steps

    @property
    def is_ssd(self) -> bool:
        return bool(self.teacher.decoding and len(self.teacher.decoding.priors) > 1)

    def choose_method(self) -> ReductionMethod:
        """Return the paper's method if POD is requested, or for SSD300 without a budget."""
        options = self.options
        if options.reduction or options.rank or (self.is_ssd and not options.budget):
            self._complete_teacher()
            return PaperMethod(self)
        return BudgetMethod(self)

    def adopt_search_space(self, options: Options) -> SearchSpace:
        """Return the search space for `options`, and give the teacher that space's head and input size."""
        graph, size = self.teacher.graph, get_input_size(self.teacher.graph)
        images = self.data.train.resized(size).sample(BATCH_NORM_IMAGE_COUNT, seed=0).pictures(slice(None))
        backbone = insert_batch_norms(heads.extract_backbone(graph), images, self.device)
        max_size = size if self._is_fitted and not self.is_ssd else None
        space = SearchSpace(backbone, self.data, options, max_size)
        backbone = resize_input(backbone, space.size)
        model = heads.attach_head(backbone, space.make_head(space.size), options.seed, graph)
        old, new = ([(node.name, node.shape) for node in network.nodes] for network in (graph, model.graph))
        if not self._is_fitted or old != new:
            self.teacher, self._is_fitted = model, False
        return space

    def plan_teacher(self, is_final: bool, time_fraction: float) -> Workloads:
        if is_final:
            self._complete_teacher()
        elif self._is_fitted:
            return {}
        count = TEACHER_STEP_FRACTION * (self.step_count or self.default_step_count)
        if is_final and self.options.epochs is not None:
            count = self.step_count
        step_seconds = self.estimate_step(self.teacher.graph, self._find_teacher_stem())
        return {"teacher_step_count": Workload(count, step_seconds, time_fraction)}

    def estimate_step(self, graph: Graph, stem_end: str | None = None) -> float:
        """Return the modeled seconds of one training step of `graph`, frozen up to `stem_end`."""
        return self.time_model.estimate_step(graph, supervision.BATCH_SIZE, stem_end)

    def train_teacher(self, schedule: Schedule) -> TrainingState:
        if not self._is_fitted and schedule.step_count < MIN_NEW_HEAD_STEP_COUNT:
            logger.warning(
                f"The teacher gets only {schedule.step_count} steps, and a new head needs "
                f"{MIN_NEW_HEAD_STEP_COUNT} or more; for a better detector, raise --time or --epochs"
            )
        if not schedule.step_count:
            return TrainingState()
        new_lr = BACKBONE_LR if self._is_fitted else SSD_NEW_LAYER_LR if self.is_ssd else NEW_HEAD_LR
        learning_rate = BACKBONE_LR
        if has_random_weights(heads.extract_backbone(self.teacher.graph)):
            logger.info("The backbone is not pretrained; expect a weak detector from little data")
            learning_rate = new_lr
        module = DetectorModule(self.teacher, self._find_teacher_stem())
        is_new = (lambda name: not name.startswith("features.")) if self.is_ssd else heads.is_head_node
        multipliers = module.get_lr_multipliers(is_new, new_lr / learning_rate)
        state = self.train(module, replace(schedule, learning_rate=learning_rate, lr_multipliers=multipliers))
        self.teacher = module.to_model()
        return state

    def make_augmentation(self, size: tuple[int, int]) -> DetectionAugmentation:
        if has_large_objects(self.data.train):  # A mosaic must shrink or crop them, so it is used less.
            return DetectionAugmentation(size, self.should_flip, mosaic=0.25, tile_zoom=0.7, zoom=1.35)
        return DetectionAugmentation(size, self.should_flip)

    def train(
        self, module: DetectorModule, schedule: Schedule, is_distilled: bool = False, is_final: bool = False
    ) -> TrainingState:
        """Train `module` in place. If `is_final`, it also learns from a validation split that Simmer drew."""
        size = get_input_size(module.graph)
        split = self.data.final_training_split if is_final else self.data.train
        loss: Objective = supervision.compute_label_loss
        if is_distilled:
            loss = supervision.DistillationLoss(self.teacher, module, self.device)
        batches = supervision.make_batches(split, size, self.device)
        return run_training(module, partial(loss, self.make_augmentation(size)), batches, schedule)

    def sample_for_flip_test(self, train_count: int, validation_count: int) -> tuple[Split, Split]:
        data = self.data.resized(get_input_size(self.teacher.graph))
        train = supervision.crop_objects(data.train, train_count)
        return train, supervision.crop_objects(data.validation, validation_count)

    @torch.no_grad()
    def evaluate(self, model: Model, split: Split, module: GraphModule | None = None) -> Metrics:
        body = module or build_inference_module(model.graph, self.device)
        detector = DetectorModule(model, body=body).to(self.device).eval()
        split = split.resized(get_input_size(model.graph))

        def detect(images: np.ndarray) -> list[np.ndarray]:
            return detector(torch.from_numpy(images).to(self.device)).decode_detections()

        result = evaluate_detector(detect, split, model.labels, get_inference_batch_size(split, self.device))
        return Metrics(result.map50, result.selection_metric, result.selection_metric)

    def plan_qat(self, graph: Graph, final_step_count: int) -> tuple[float, float]:
        return QAT_STEP_FRACTION * final_step_count, self.estimate_step(graph)

    def train_quantized(self, model: Model, module: GraphModule, schedule: Schedule, drop: float) -> None:
        learning_rate = FINE_TUNE_LR if drop > LARGE_MAP_DROP else QAT_LR
        self.train(DetectorModule(model, body=module), replace(schedule, learning_rate=learning_rate))

    def summarize(self, is_reduced: bool) -> dict[str, Any]:
        return {"metric": MAP50_METHOD}

    def _complete_teacher(self) -> None:
        """Give any teacher but SSD300 the small detector's head, whatever the budget and the cut."""
        if not self.is_ssd:
            self.adopt_search_space(replace(self.options, budget=Budget(), cut=None))

    def _find_teacher_stem(self) -> str | None:
        graph = self.teacher.graph
        is_random = has_random_weights(heads.extract_backbone(graph))
        return None if is_random else heads.find_frozen_stem(graph, graph)


def _resize_backbone(backbone: Graph, size: tuple[int, int]) -> Graph:
    """Return the longest prefix of `backbone` that accepts `size`. Unpadded layers may need larger images."""
    for node in reversed(backbone.nodes):
        with suppress(InputError):
            return resize_input(backbone.extract_prefix(node.name), size)
    raise AssertionError("the input node accepts any size")
