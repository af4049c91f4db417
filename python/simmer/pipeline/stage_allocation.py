"""The training plan of a reduction, computed from shapes and the data's size."""

from itertools import islice

from simmer.graph import Graph
from simmer.pipeline.method import Architecture, ReductionMethod
from simmer.pipeline.quantization import MIN_CALIBRATION_IMAGE_COUNT, get_calibration_image_count
from simmer.pipeline.time_model import PLANNER_SECONDS_PER_LAYER
from simmer.pipeline.trainer import TaskTrainer, get_input_size
from simmer.pipeline.training_plan import PlanBuilder, Workload
from simmer.reduction.channels_snapshots import MIN_IMAGE_COUNT, get_snapshot_image_count

CANDIDATE_FRACTION, VARIANT_FRACTION, SCORING_FRACTION = 0.09, 0.04, 0.1
"""The fractions of the unallocated time for candidates, variants and each kind of scoring."""
SEARCH_STEP_FRACTION = 0.25
"""The whole search gets at most this fraction of the final training's steps."""
VALIDATION_IMAGE_COUNT, QAT_VALIDATION_IMAGE_COUNT, MIN_SCORED_IMAGE_COUNT = 2048, 5000, 500
CHEAP_SCORING_SECONDS = 10
"""A test split that takes less modeled time than this is scored in full under any time limit."""
PRUNING_PASS_COUNT, CALIBRATION_PASS_COUNT, QAT_STEP_FACTOR = 8, 10, 2
"""Pruning and PTQ cost this many forward passes for each image, and a QAT step this many float steps."""


def plan_pruning(trainer: TaskTrainer, graph: Graph, max_image_count: int) -> Workload:
    """Return the workload of the snapshots and the least-squares refit that prune a teacher to `graph`."""
    count = min(max_image_count, get_snapshot_image_count(get_input_size(graph)))
    image_seconds = PRUNING_PASS_COUNT * trainer.time_model.estimate_inference(graph)
    return Workload(count, image_seconds, 0.03, MIN_IMAGE_COUNT)


def plan_reduction(trainer: TaskTrainer, method: ReductionMethod, builder: PlanBuilder) -> list[Architecture]:
    """Allocate every stage of `builder.plan` in order, and return the architectures to try."""
    data, fractions, estimate = trainer.data, method.stage_fractions, trainer.time_model.estimate_inference
    iterator = method.iterate_architectures()
    first = next(iterator)
    builder.allocate(trainer.plan_flip_test() | trainer.plan_teacher(False, fractions.teacher))
    builder.allocate(trainer.plan_summary())

    def plan_scoring(count: int, image_seconds: float, min_count: int = MIN_SCORED_IMAGE_COUNT) -> Workload:
        return Workload(count, image_seconds, SCORING_FRACTION, min_count)

    # Every candidate is scored about three times, and the result once on the whole test split.
    student_seconds = estimate(first.graph)
    validation_count, test_count = len(data.validation), len(data.test)
    builder.spend(test_count * student_seconds)
    image_seconds = estimate(trainer.teacher.graph) + student_seconds
    min_count = test_count if test_count * image_seconds < CHEAP_SCORING_SECONDS else MIN_SCORED_IMAGE_COUNT
    builder.allocate({"test_image_count": plan_scoring(test_count, image_seconds, min_count)})
    spent_before = builder.spent_seconds
    validation = plan_scoring(min(validation_count, VALIDATION_IMAGE_COUNT), 3 * student_seconds)
    builder.allocate({"validation_image_count": validation, **method.plan_initialization(first)})
    candidate_seconds = builder.spent_seconds - spent_before
    candidate_seconds += PLANNER_SECONDS_PER_LAYER * len(first.graph.nodes)
    candidates = Workload(method.max_candidate_count, candidate_seconds, CANDIDATE_FRACTION, 1)
    variants = Workload(method.max_variant_count, candidate_seconds, VARIANT_FRACTION)
    builder.allocate({"candidate_count": candidates, "variant_count": variants})
    builder.spend(-candidate_seconds)  # The first candidate has now been charged twice.
    architectures = [first, *islice(iterator, builder.plan.candidate_count - 1)]

    student_seconds = max(estimate(candidate.graph) for candidate in architectures)
    count = get_calibration_image_count(get_input_size(first.graph))
    calibration = plan_scoring(count, CALIBRATION_PASS_COUNT * student_seconds, MIN_CALIBRATION_IMAGE_COUNT)
    qat_validation = plan_scoring(min(validation_count, QAT_VALIDATION_IMAGE_COUNT), 5 * student_seconds)
    builder.allocate({"calibration_image_count": calibration, "qat_validation_image_count": qat_validation})
    builder.allocate(method.plan_distillation(first))

    search, final, qat = [], [], []
    search_fraction = SEARCH_STEP_FRACTION if len(architectures) + builder.plan.variant_count > 1 else 0
    for architecture in architectures:
        step_count, step_seconds = method.plan_steps(architecture, builder.plan)
        search.append(Workload(search_fraction * step_count, step_seconds, fractions.search))
        final.append(Workload(step_count, step_seconds, fractions.final))
        qat_count, qat_seconds = trainer.plan_qat(architecture.graph, step_count)
        qat.append(Workload(qat_count if step_count else 0, QAT_STEP_FACTOR * qat_seconds, fractions.qat))
    step_counts = {"search_step_counts": search, "final_step_counts": final, "qat_step_counts": qat}
    builder.allocate(step_counts, main_name="final_step_counts")
    return architectures
