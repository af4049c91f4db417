"""The search for a classifier within a budget: it prunes the teacher to each topology, and distills it."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from simmer.graph import Graph, Node
from simmer.graph import operators as ops
from simmer.graph.model import Model
from simmer.log import logger
from simmer.pipeline.method import Architecture, Candidate, Metrics, ReductionMethod, StageFractions
from simmer.pipeline.stage_allocation import plan_pruning
from simmer.pipeline.training_plan import TrainingPlan, Workload, Workloads
from simmer.reduction.channels import PruningCriterion, slim
from simmer.reduction.design import Design
from simmer.reduction.pruning.batch_norm import insert_batch_norms
from simmer.search import graph_edits
from simmer.tasks.classification.training.head_space import read_head_options
from simmer.tasks.classification.training.search_space import SearchSpace
from simmer.tasks.classification.training.supervision import ClassifierSupervision
from simmer.tasks.classification.training.topologies import TopologySpace
from simmer.training import distributed
from simmer.training.frozen_stem import FrozenStemModule
from simmer.training.loop import TrainingState
from simmer.training.schedule import FINE_TUNE_LR, SCRATCH_LR, Schedule

if TYPE_CHECKING:
    from simmer.tasks.classification.training.trainer import ClassifierTrainer

DEFAULT_EPOCHS = 150
MAX_CACHED_VIEW_COUNT = 32
BATCH_NORM_IMAGE_COUNT, SNAPSHOT_IMAGE_COUNT, HEAD_IMAGE_COUNT = 32, 512, 2048
SHORT_RUN_STEP_COUNT, MIN_RETAINED_ACCURACY_FRACTION = 200, 0.85
"""A short run must keep its accuracy and a long one this fraction, as the teacher may overfit."""
MAX_STEM_STRIDE = 4
SCRATCH_WEIGHT_FRACTION = 0.05
"""A network that keeps a smaller fraction of its teacher's weights gets `SCRATCH_LR`."""


class BudgetMethod(ReductionMethod):
    stage_fractions = StageFractions(teacher=0.2, search=0.18, final=0.89, qat=0.6)
    max_candidate_count, max_variant_count = 12, 5

    def __init__(self, trainer: ClassifierTrainer) -> None:
        """Raise BudgetError or InputError if nothing can fit."""
        options, data, teacher = trainer.options, trainer.data, trainer.teacher.graph
        read_head_options(options).check_sample_count(len(data.train))
        noise = np.random.default_rng(0).integers(0, 256, (2, *teacher.input.shape), np.uint8)
        self._trainer, self._epochs = trainer, DEFAULT_EPOCHS if options.epochs is None else options.epochs
        self.space = SearchSpace(insert_batch_norms(teacher, noise, trainer.device), data, options)
        self.space.require_feasible()
        self.budget = self.space.budget
        if data.train.store.has_large_originals():
            topologies = islice(self.space.iterate_topologies(), self.max_candidate_count)
            data.register_cache_sizes(sorted({topology.size for topology in topologies}))
        self._get_snapshots = lru_cache(3)(
            lambda size: trainer.take_snapshots(self._fitted.resize_teacher(size))
        )

    def iterate_architectures(self) -> Iterator[Architecture]:
        return self.space.iterate_architectures()

    def iterate_variants(self, architecture: Architecture) -> Iterator[Architecture]:
        return self.space.iterate_variants(architecture)

    def describe(self, architecture: Architecture) -> str:
        return self.space.describe(architecture)

    def plan_initialization(self, architecture: Architecture) -> Workloads:
        trainer, graph, (topology, _) = self._trainer, architecture.graph, architecture.config
        min_count = max((256, 4 * len(trainer.data.classes), *(trainer.options.rank or ())))
        count = min(len(trainer.data.train), max(HEAD_IMAGE_COUNT, 8 * len(trainer.data.classes), min_count))
        image_seconds = trainer.time_model.estimate_inference(graph)
        return {
            "snapshot_image_count": plan_pruning(trainer, graph, SNAPSHOT_IMAGE_COUNT),
            "head_image_count": Workload(count, image_seconds, 0.03, min_count),
            "head_step_count": trainer.plan_head(graph, topology.end, count, 0.03),
        }

    def plan_distillation(self, architecture: Architecture) -> Workloads:
        """Cache as many views as cost about one forward pass of the student in each epoch."""
        count = self._epochs * architecture.graph.macs / self._trainer.teacher.graph.macs
        return self._trainer.plan_logit_cache(min(count, MAX_CACHED_VIEW_COUNT), 0.06, min_count=1)

    def plan_steps(self, architecture: Architecture, plan: TrainingPlan) -> tuple[int, float]:
        graph = architecture.graph
        stem_end = self._find_unchanged_stem(graph, self.space.topologies.teacher)
        return self._trainer.plan_epochs(graph, self._epochs, stem_end, not plan.cached_view_count)

    def initialize(
        self, architecture: Architecture, schedule: Schedule, selection: PruningCriterion = "pod"
    ) -> tuple[Model, dict[str, Any]]:
        assert architecture.fit
        topology, head = architecture.config
        unpruned, snapshots = self._fitted.build_premodel(topology), self._get_snapshots(topology.size)
        premodel = slim(unpruned, architecture.fit.widths, snapshots, selection, schedule.seed)
        premodel, postmodel = distributed.broadcast(premodel), None
        head = self.space.heads.clamp_rank(head, premodel[topology.end].shape)
        if head.reduction == "as":
            # The teacher's own post-model reads pruned channels, so a probe on all features replaces it.
            probe_head = Design(None, head="linear", pool=head.pool)
            probe, _ = self._trainer.fit_head(premodel, probe_head, schedule.step_count)
            postmodel = probe.graph.extract_suffix(topology.end)
        return self._trainer.fit_head(premodel, head, schedule.step_count, postmodel)

    def prepare_distillation(self, metrics: Metrics) -> None:
        """Cache the teacher's logits, or drop a teacher that the candidate beats by two standard errors."""
        trainer = self._trainer
        if not trainer.supervision.teacher:
            return
        student, teacher = metrics.balanced_score, self._teacher_score
        mean = (student + teacher) / 2
        if student - teacher > 2 * math.sqrt(2 * mean * (1 - mean) / trainer.plan.validation_image_count):
            logger.info("A candidate beats the teacher, so training continues on the labels alone")
            trainer.supervision = ClassifierSupervision(
                trainer.data, trainer.device, flip=trainer.should_flip
            )
        trainer.supervision.cache_teacher_logits(trainer.plan.cached_view_count)

    def train(self, candidate: Candidate, schedule: Schedule, is_final: bool) -> tuple[Model, TrainingState]:
        graph = candidate.model.graph
        module = FrozenStemModule(graph, self._find_unchanged_stem(graph, self._fitted.teacher))
        schedule = replace(schedule, learning_rate=self.choose_learning_rate(candidate.architecture))
        state = self._trainer.supervision.train(module, schedule, self._epochs)
        return replace(candidate.model, float_graph=module.to_graph()), state

    def choose_learning_rate(self, architecture: Architecture) -> float:
        """Return a learning rate that grows with the fraction of the teacher's weights that was pruned."""
        assert architecture.sizer and architecture.fit
        kept_count = _count_weights(architecture.sizer.groups.truncate_channels(architecture.fit.widths))
        total_count = _count_weights(self._fitted.teacher.extract_prefix(architecture.config[0].end))
        exponent = min(1.0, 0.25 + math.log(kept_count / total_count, SCRATCH_WEIGHT_FRACTION))
        return FINE_TUNE_LR * (SCRATCH_LR / FINE_TUNE_LR) ** exponent

    def get_min_retained_score(self, score: float, step_count: int) -> float:
        return score if step_count < SHORT_RUN_STEP_COUNT else score * MIN_RETAINED_ACCURACY_FRACTION

    @cached_property
    def _fitted(self) -> TopologySpace:
        """The topologies of `space` with the weights of the fitted teacher."""
        trainer = self._trainer
        images = trainer.data.train.sample(BATCH_NORM_IMAGE_COUNT, trainer.options.seed).pictures(slice(None))
        return TopologySpace(
            insert_batch_norms(trainer.teacher.graph, images, trainer.device), trainer.options
        )

    @cached_property
    def _teacher_score(self) -> float:
        validation = self._trainer.sample_validation(self._trainer.plan.validation_image_count)
        return self._trainer.evaluate(self._trainer.teacher, validation).balanced_score

    def _find_unchanged_stem(self, graph: Graph, teacher: Graph) -> str | None:
        """Return the end of the first blocks, at most half, that have large maps and equal the teacher's.

        They hold few of the weights but take most of a CPU's time, so on a CPU they stay frozen.
        """
        is_convolution = graph_edits.is_spatial_convolution
        blocks = [block for block in graph_edits.find_blocks(graph) if any(map(is_convolution, block.nodes))]
        end = None
        for block in blocks[: len(blocks) // 2] if self._trainer.device.type == "cpu" else ():
            stem = graph.extract_prefix(block.nodes[-1].name)
            is_large = block.source.shape[0] * MAX_STEM_STRIDE >= graph.input.shape[0]
            if not is_large or not all(_is_unchanged(node, teacher) for node in stem.nodes):
                break
            end = stem.outputs[0]
        return end


def _is_unchanged(node: Node, teacher: Graph) -> bool:
    if node.name not in teacher or node.inputs != teacher[node.name].inputs:
        return False
    original = teacher[node.name].operator.get_arrays()
    return all(np.array_equal(array, original[name]) for name, array in node.operator.get_arrays().items())


def _count_weights(graph: Graph) -> int:
    return sum(node.operator.weight.size for node in graph.nodes if isinstance(node.operator, ops.Weighted))
