"""The stages of `simmer train` and `simmer reduce`, in order, for any task."""

import hashlib
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import torch

from simmer.artifacts.training_result import TrainingResult
from simmer.data.dataset import Dataset, Split
from simmer.graph.model import Model
from simmer.graph.storage import load_model, save_model
from simmer.log import logger
from simmer.options import Options
from simmer.pipeline.method import Architecture, Candidate, Metrics, ReductionMethod
from simmer.pipeline.quantization import is_within_budget, quantize_model
from simmer.pipeline.stage_allocation import plan_reduction
from simmer.pipeline.trainer import TaskTrainer
from simmer.pipeline.training_plan import PlanBuilder
from simmer.reduction.channels import slim
from simmer.reduction.summary import count_float_bytes
from simmer.search.successive_halving import run_successive_halving
from simmer.search.widths import WidthAssignment
from simmer.training import distributed
from simmer.training.checkpoints import load_checkpoint, save_checkpoint
from simmer.training.schedule import Deadline, Schedule

MAX_TRAINED_CANDIDATE_COUNT, MAX_TRAINED_VARIANT_COUNT = 9, 2
"""Variants lead at epoch 0, so without their own limit they would displace the other topologies."""
PRUNING_BUDGET_FRACTIONS = (0.93, 0.8, 0.6)
"""A model over budget is pruned for these fractions of the flash and cycles, until it fits."""
RECOVERY_STEP_FRACTION = 0.1
"""After such pruning, the model is fine-tuned for this fraction of the final training's steps."""


def train_model(
    trainer_class: type[TaskTrainer], source: Any, data: Dataset, options: Options, checkpoint_directory: Path
) -> TrainingResult:
    """Train or fine-tune the full network `source` on `data`."""
    builder = PlanBuilder(options, trainer_class.default_seconds)
    trainer = trainer_class(source, data, options)
    builder.allocate(
        trainer.plan_flip_test() | trainer.plan_teacher(True, 0.9), main_name="teacher_step_count"
    )
    with _start_run(trainer, builder, checkpoint_directory) as run:
        epochs = run.train_teacher()
        scores = {"float": run.evaluate("trained network", trainer.teacher, trainer.data.test)}
        return TrainingResult(trainer.teacher, scores, {"epochs": epochs, **run.summarize(is_reduced=False)})


def reduce_model(
    trainer_class: type[TaskTrainer], source: Any, data: Dataset, options: Options, checkpoint_directory: Path
) -> TrainingResult:
    """Turn the network `source` into a trained int8 model within the budget."""
    builder = PlanBuilder(options, trainer_class.default_seconds)
    trainer = trainer_class(source, data, options)
    method = trainer.choose_method()
    if method.budget != options.budget:
        limits = {"flash": method.budget.flash_bytes, "RAM": method.budget.ram_bytes}
        text = " and ".join(f"{limit / 1024:g} KiB of {name}" for name, limit in limits.items() if limit)
        logger.info(f"Without --flash, the budget is {text}")
    architectures = plan_reduction(trainer, method, builder)
    with _start_run(trainer, builder, checkpoint_directory) as run:
        teacher_epochs = run.train_teacher()
        test = trainer.data.test
        test_sample = test.sample(trainer.plan.test_image_count, options.seed)
        scores = {"teacher": run.evaluate("teacher", trainer.teacher, test_sample)}
        reduction = _Reduction(run, method)
        candidates = reduction.initialize_candidates(architectures)
        best = reduction.select_candidate(candidates)
        scores["epoch0"] = run.evaluate("reduced network at epoch 0", best.initial_model, test_sample)
        reduction.train_final(best, 1.0)
        model = reduction.quantize_within_budget(best)
        float_model = replace(model, int8_graph=None)
        is_scored = float_model.graph is best.initial_model.graph and len(test_sample) == len(test)
        scores["float"] = scores["epoch0"] if is_scored else run.evaluate("result", float_model, test)
        report_fields = {
            "teacher_epochs": teacher_epochs,
            "float_bytes": count_float_bytes(trainer.teacher.graph, float_model.graph, model.cut or ""),
            **reduction.summarize(candidates, best),
            **run.summarize(is_reduced=True),
        }
        return TrainingResult(model, scores, report_fields, method.budget)


@dataclass(frozen=True)
class _Run:
    """The state that all stages share."""

    trainer: TaskTrainer
    checkpoint_directory: Path
    deadline: Deadline

    def make_schedule(self, step_count: int, description: str, name: str, run_index: int = 0) -> Schedule:
        seed, path = self.trainer.options.seed + run_index, self.checkpoint_directory / f"{name}.pt"
        return Schedule(
            step_count, seed=seed, description=description, checkpoint_path=path, deadline=self.deadline
        )

    def train_teacher(self) -> float:
        """Train the teacher, and return the number of epochs."""
        schedule = self.make_schedule(self.trainer.plan.teacher_step_count, "Training the teacher", "teacher")
        return round(self.trainer.train_teacher(schedule).epochs, 2)

    def evaluate(self, name: str, model: Model, test: Split) -> float:
        score = self.trainer.evaluate(model, test).reported_score
        text, total = self.trainer.score_format.format(100 * score), len(self.trainer.data.test)
        sample = f"a sample of {len(test)} of the {total} images in " if len(test) < total else ""
        logger.info(f"The {name} scores {text} on {sample}the test split")
        return score

    def summarize(self, is_reduced: bool) -> dict[str, Any]:
        counts = asdict(self.trainer.plan).items()
        return self.trainer.summarize(is_reduced) | {
            "training_plan": {name: n if isinstance(n, int) else list(n) for name, n in counts},
            "stopped_at_deadline": self.deadline.was_reached,
        }


@contextmanager
def _start_run(trainer: TaskTrainer, builder: PlanBuilder, checkpoint_directory: Path) -> Iterator[_Run]:
    """Put the plan into effect. Checkpoints are keyed by it, but survive a change of thread count."""
    trainer.plan = distributed.broadcast(builder.plan)
    key = hashlib.sha256(repr(replace(trainer.plan, thread_count=0)).encode()).hexdigest()[:16]
    logger.info(f"Planned {builder.spent_seconds / 60:.1f} minutes of training on the reference machine")
    thread_count = torch.get_num_threads()
    torch.set_num_threads(trainer.plan.thread_count)
    try:
        yield _Run(trainer, checkpoint_directory / key, builder.deadline)
    finally:
        torch.set_num_threads(thread_count)


class _Reduction:
    """The stages after the teacher. Each resumes from the checkpoints of an interrupted run."""

    def __init__(self, run: _Run, method: ReductionMethod) -> None:
        self._run, self._method, self._trainer, self._plan = run, method, run.trainer, run.trainer.plan
        self._validation = run.trainer.sample_validation(self._plan.validation_image_count)

    def initialize_candidates(self, architectures: list[Architecture]) -> list[Candidate]:
        """Return the candidates at epoch 0, best first, including variants of the best architecture."""
        candidates = [
            self._initialize(architecture, index, index) for index, architecture in enumerate(architectures)
        ]
        if len(candidates) + self._plan.variant_count == 1:
            return candidates
        best = max(candidates, key=self._get_selection_score)
        for variant in islice(self._method.iterate_variants(best.architecture), self._plan.variant_count):
            candidates.append(self._initialize(variant, best.plan_index, len(candidates)))
            candidates[-1].is_variant = True
        return sorted(candidates, key=self._get_selection_score, reverse=True)

    def select_candidate(self, candidates: list[Candidate]) -> Candidate:
        """Return the best of `candidates` by successive halving."""
        excess = [entry for entry in candidates if entry.is_variant][MAX_TRAINED_VARIANT_COUNT:]
        trained = [entry for entry in candidates if entry not in excess][:MAX_TRAINED_CANDIDATE_COUNT]

        def train(candidate: Candidate, fraction: float) -> float:
            step_count = math.ceil(fraction * self._plan.search_step_counts[candidate.plan_index])
            self._train(candidate, step_count, f"candidate{candidates.index(candidate)}", is_final=False)
            return self._get_selection_score(candidate)

        if any(self._plan.search_step_counts):
            self._method.prepare_distillation(self._get_metrics(candidates[0]))
        return run_successive_halving(trained, train)[0]

    def train_final(self, candidate: Candidate, fraction: float) -> None:
        """Train `candidate` for `fraction` of the planned final steps."""
        if step_count := math.ceil(fraction * self._plan.final_step_counts[candidate.plan_index]):
            self._method.prepare_distillation(self._get_metrics(candidate))
            self._train(candidate, step_count, "final", is_final=True)

    def quantize_within_budget(self, candidate: Candidate) -> Model:
        """Quantize `candidate`, and prune it further while its trained weights exceed the budget."""
        trainer, budget, assignments = (
            self._trainer,
            self._method.budget,
            self._iterate_smaller_assignments(candidate),
        )
        step_count = self._plan.qat_step_counts[candidate.plan_index]
        while True:
            schedule = self._run.make_schedule(step_count, "QAT", f"qat{candidate.run_count}")
            model = quantize_model(trainer, candidate.model, budget, schedule)
            if is_within_budget(model, trainer.options.core, budget) or not (
                assignment := next(assignments, None)
            ):
                return model
            logger.info("The trained weights cost more than the search allowed for, so channels are pruned")
            graph = candidate.model.graph
            graph = distributed.broadcast(slim(graph, assignment.widths, trainer.take_snapshots(graph)))
            candidate.architecture = replace(candidate.architecture, fit=assignment)
            candidate.model, candidate.metrics = replace(candidate.model, float_graph=graph), None
            candidate.run_count += 1
            self.train_final(candidate, RECOVERY_STEP_FRACTION)

    def summarize(self, candidates: list[Candidate], best: Candidate) -> dict[str, Any]:
        architecture, budget = best.architecture, self._method.budget
        report_fields = best.report_fields | {
            "cut": architecture.cut,
            "epochs": round(best.epochs, 2),
            "distillation_seconds": round(best.seconds, 1),
        }
        if not ((sizer := architecture.sizer) and (assignment := architecture.fit)):
            return report_fields
        rows = [
            {
                "description": self._method.describe(entry.architecture),
                self._trainer.metric_name: self._get_metrics(entry).reported_score,
                "epochs": round(entry.epochs, 2),
                **asdict((entry.architecture.fit or assignment).cost),
                "chosen": entry is best,
            }
            for entry in candidates
        ]
        binds = None if assignment.is_unpruned else sizer.find_binding_constraint(assignment, budget)
        return report_fields | {"search": {"budget": asdict(budget), "binds": binds, "candidates": rows}}

    def _initialize(self, architecture: Architecture, plan_index: int, index: int) -> Candidate:
        schedule = self._run.make_schedule(self._plan.head_step_count, "Fitting the head", f"head{index}")
        model_path = self._run.checkpoint_directory / f"initial{index}.simmer"
        fields_path = model_path.with_suffix(".pt")
        if report_fields := load_checkpoint(fields_path, model_path.name):
            model = distributed.broadcast(load_model(model_path) if distributed.is_main() else Model())
        else:
            started_at = time.monotonic()
            model, report_fields = distributed.broadcast(self._method.initialize(architecture, schedule))
            report_fields["epoch0_seconds"] = round(time.monotonic() - started_at, 1)
            if distributed.is_main() and not self._run.deadline.was_reached:
                model_path.parent.mkdir(parents=True, exist_ok=True)
                save_model(model, model_path)
                save_checkpoint(fields_path, model_path.name, report_fields)
        return Candidate(architecture, plan_index, model, model, report_fields)

    def _train(self, candidate: Candidate, step_count: int, name: str, is_final: bool) -> None:
        """Train `candidate` further, and roll the run back if it lowers the validation score too far."""
        if not step_count:
            return
        before, index = self._get_metrics(candidate), candidate.run_count
        description = "Distilling" if is_final else "Trying a candidate"
        schedule = self._run.make_schedule(step_count, description, f"{name}-run{index}", index)
        model, state = self._method.train(candidate, schedule, is_final)
        candidate.epochs += state.epochs
        candidate.seconds += state.seconds
        candidate.run_count += 1
        after = self._evaluate(candidate, model)
        if after.balanced_score >= self._method.get_min_retained_score(before.balanced_score, step_count):
            candidate.model, candidate.metrics = model, after
        else:
            logger.info("That run lowered the validation score, so it is rolled back")

    def _get_metrics(self, candidate: Candidate) -> Metrics:
        candidate.metrics = candidate.metrics or self._evaluate(candidate, candidate.model)
        return candidate.metrics

    def _get_selection_score(self, candidate: Candidate) -> float:
        return self._get_metrics(candidate).selection_score

    def _evaluate(self, candidate: Candidate, model: Model) -> Metrics:
        metrics = distributed.broadcast(self._trainer.evaluate(model, self._validation))
        score = self._trainer.score_format.format(100 * metrics.reported_score)
        description = self._method.describe(candidate.architecture)
        logger.info(f"{score} on validation after {candidate.epochs:5.1f} epochs  {description}")
        return metrics

    def _iterate_smaller_assignments(self, candidate: Candidate) -> Iterator[WidthAssignment]:
        """Yield channel counts for ever smaller budgets. No layer is wider than in the previous one."""
        sizer, assignment, budget = (
            candidate.architecture.sizer,
            candidate.architecture.fit,
            self._method.budget,
        )
        if not (sizer and assignment):
            return
        for fraction in PRUNING_BUDGET_FRACTIONS:
            flash, cycles = (limit and int(fraction * limit) for limit in (budget.flash_bytes, budget.cycles))
            if not (smaller := sizer.fit(replace(budget, flash_bytes=flash, cycles=cycles))):
                return
            widths = {name: min(width, assignment.widths[name]) for name, width in smaller.widths.items()}
            if widths != assignment.widths:
                assignment = WidthAssignment(
                    widths, sizer.estimate_cost(widths, budget) or smaller.cost, is_unpruned=False
                )
                yield assignment
