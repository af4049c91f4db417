"""The paper's reduced detector: a pre-model, POD, and one predictor each for the cut map and for `z`."""

import math
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import count, islice
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from simmer.codegen.pipeline import plan_model
from simmer.errors import InputError
from simmer.graph import Graph
from simmer.graph import operators as ops
from simmer.graph.cuts import get_cut_node_name
from simmer.graph.model import Model
from simmer.int8.placeholder import build_placeholder_int8_graph
from simmer.log import track_progress
from simmer.models.ssd import FULL_ASPECT_RATIOS, SHORT_ASPECT_RATIOS, build_multibox_decoding
from simmer.pipeline.method import Architecture, Candidate, ReductionMethod, StageFractions
from simmer.pipeline.trainer import get_input_size
from simmer.pipeline.training_plan import TrainingPlan, Workload, Workloads
from simmer.reduction.layers import REDUCTION, Projection
from simmer.reduction.pod import pod
from simmer.reduction.summary import summarize_spectrum
from simmer.tasks.detection.training import heads
from simmer.tasks.detection.training.losses import compute_detection_loss
from simmer.tasks.detection.training.network import DetectorModule
from simmer.tasks.detection.training.supervision import BATCH_SIZE, make_batches
from simmer.training import distributed
from simmer.training.batches import Batches, iterate_batches
from simmer.training.devices import autocast
from simmer.training.inference import build_inference_module
from simmer.training.loop import TrainingState, run_training
from simmer.training.schedule import Schedule

if TYPE_CHECKING:
    from simmer.tasks.detection.training.trainer import DetectorTrainer

DEFAULT_CUT, DEFAULT_RANK = 7, 50
DECODING = build_multibox_decoding((0.1, 0.9), (SHORT_ASPECT_RATIOS, FULL_ASPECT_RATIOS))
CACHE_BYTES, MAX_VIEWS_PER_IMAGE, POD_VIEW_COUNT = 2 << 30, 12, 512
PREDICTOR_STEP_FRACTION = 0.4
BACKBONE_LR, PREDICTOR_LR = 0.0012, 0.01


class PaperMethod(ReductionMethod):
    stage_fractions = StageFractions(teacher=0.5, search=0, final=0.85, qat=0.7)

    def __init__(self, trainer: DetectorTrainer) -> None:
        options, backbone = trainer.options, heads.extract_backbone(trainer.teacher.graph)
        index = DEFAULT_CUT if options.cut is None else options.cut
        self._trainer, self.budget, self._rank = trainer, options.budget, (options.rank or (DEFAULT_RANK,))[0]
        self._cut = cut = backbone[get_cut_node_name(backbone, index)]
        if self._rank > min(len(trainer.data.train), cut.size):
            raise InputError(
                f"--rank {self._rank} is above the {len(trainer.data.train)} training images or the "
                f"{cut.size} values at cut {index}; choose a lower rank"
            )
        placeholder = Projection(torch.ones(cut.size, self._rank))
        model = build_reduced_detector(backbone.extract_prefix(cut.name), placeholder, trainer.data.classes)
        if self.budget:
            int8_model = replace(model, int8_graph=build_placeholder_int8_graph(model.graph))
            plan_model(int8_model, options.core, self.budget)
        self._architecture = Architecture(model.graph, index)

    def iterate_architectures(self) -> Iterator[Architecture]:
        yield self._architecture

    def plan_initialization(self, architecture: Architecture) -> Workloads:
        trainer, graph = self._trainer, architecture.graph
        view_count = min(MAX_VIEWS_PER_IMAGE * len(trainer.data.train), CACHE_BYTES // (2 * self._cut.size))
        view_seconds = trainer.time_model.estimate_inference(graph)
        step_count = PREDICTOR_STEP_FRACTION * (trainer.step_count or trainer.default_step_count)
        step_seconds = trainer.estimate_step(graph.extract_suffix(self._cut.name))
        return {
            "head_image_count": Workload(max(view_count, self._rank), view_seconds, 0.2, self._rank),
            "head_step_count": Workload(step_count, step_seconds, 0.2),
        }

    def plan_steps(self, architecture: Architecture, plan: TrainingPlan) -> tuple[int, float]:
        trainer, graph = self._trainer, architecture.graph
        stem_end = heads.find_frozen_stem(graph, trainer.teacher.graph)
        return trainer.step_count, trainer.estimate_step(graph, stem_end)

    def initialize(self, architecture: Architecture, schedule: Schedule) -> tuple[Model, dict[str, Any]]:
        """Fit POD and then the predictors to cached feature maps. The projection is not trained."""
        trainer, device, rank = self._trainer, self._trainer.device, self._rank
        premodel = trainer.teacher.graph.extract_prefix(self._cut.name)
        maps, boxes = self._cache_feature_maps(premodel, schedule.seed)
        iterate_snapshots = partial(iterate_batches, maps[: max(rank, POD_VIEW_COUNT)], device, BATCH_SIZE)
        subspace = pod((batch.float() for batch in iterate_snapshots()), rank)
        projection = Projection(subspace.basis)
        with torch.no_grad():
            z = torch.cat([projection(batch.float()) for batch in iterate_snapshots()])
        projection.standardize(distributed.all_gather(z))

        def compute_loss(module: DetectorModule, maps: Tensor, ground_truth: Tensor) -> Tensor:
            return compute_detection_loss(module.predict(maps.float())[0], ground_truth)

        model = build_reduced_detector(premodel, projection, trainer.data.classes, schedule.seed)
        module = DetectorModule(model, model.cut)
        module.body[REDUCTION].requires_grad_(False)
        batches = Batches([maps, boxes], BATCH_SIZE, device)
        run_training(module, compute_loss, batches, replace(schedule, learning_rate=PREDICTOR_LR))
        spectrum = summarize_spectrum("pod", rank, subspace.singular_values, subspace.energy)
        return module.to_model(), {"reduction": "pod", "spectrum": spectrum}

    def train(self, candidate: Candidate, schedule: Schedule, is_final: bool) -> tuple[Model, TrainingState]:
        model = candidate.model
        module = DetectorModule(model, heads.find_frozen_stem(model.graph, self._trainer.teacher.graph))
        multipliers = module.get_lr_multipliers(heads.is_head_node, PREDICTOR_LR / BACKBONE_LR)
        schedule = replace(schedule, learning_rate=BACKBONE_LR, lr_multipliers=multipliers)
        state = self._trainer.train(module, schedule)
        return module.to_model(), state

    @torch.no_grad()
    def _cache_feature_maps(self, premodel: Graph, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the pre-model's outputs for the planned number of views, on disk, and the views' boxes."""
        trainer, size = self._trainer, get_input_size(premodel)
        module, augment = build_inference_module(premodel, trainer.device), trainer.make_augmentation(size)
        batches = make_batches(trainer.data.train, size, trainer.device)
        stream = (batch for epoch in count(seed) for batch in batches.iterate_epoch(epoch))
        batch_count = math.ceil(trainer.plan.head_image_count / min(BATCH_SIZE, len(trainer.data.train)))
        boxes: list[np.ndarray] = []
        with tempfile.TemporaryFile() as file, torch.random.fork_rng():
            torch.manual_seed(seed + distributed.get_rank())
            for batch in track_progress(islice(stream, batch_count), "Running the pre-model", batch_count):
                views, ground_truth = augment(*batch)
                with autocast(trainer.device):
                    file.write(module(views).clamp(-6e4, 6e4).half().contiguous().cpu().numpy())
                boxes += list(ground_truth.cpu().numpy())
            file.flush()
            return np.memmap(file, np.float16, "r", shape=(len(boxes), *self._cut.shape)), np.stack(boxes)


def build_reduced_detector(
    premodel: Graph, projection: Projection, labels: tuple[str, ...], seed: int = 0
) -> Model:
    cut, layers = premodel.outputs[0], heads.HeadBuilder(premodel, seed)
    fine = layers.add_batch_norm("fine.norm", cut)
    z = projection.append_to(layers.graph, cut)
    coarse = layers.add("z", ops.Reshape((1, 1, layers.graph[z].size)), z)
    outputs: list[str] = []
    for name, source, priors in zip(("fine.", "coarse."), (fine, coarse), DECODING.priors, strict=True):
        outputs += layers.add_predictor(name, source, len(priors), len(labels), background=True, window=3)
    return Model(layers.graph.finish(*outputs), None, labels, cut, DECODING)
