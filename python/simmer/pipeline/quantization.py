"""Quantization of a trained model of any task: PTQ first, then QAT only if PTQ lowers the score."""

import math
from dataclasses import replace

import numpy as np

from simmer.budget import Budget
from simmer.codegen.passes.dead_channels import build_device_graph
from simmer.codegen.pipeline import estimate_postprocess_cost
from simmer.codegen.planner import try_plan
from simmer.cores import Core
from simmer.data.dataset import Split
from simmer.graph.model import Model
from simmer.log import logger
from simmer.pipeline.trainer import TaskTrainer, get_input_size
from simmer.quantize.aware import FakeQuantized
from simmer.training import distributed
from simmer.training.schedule import Schedule

MIN_CALIBRATION_IMAGE_COUNT, MAX_CALIBRATION_IMAGE_COUNT = 64, 1024
CALIBRATION_PIXELS = 1 << 23
BATCH_PIXELS = 1 << 17


def get_calibration_image_count(size: tuple[int, int]) -> int:
    count = CALIBRATION_PIXELS // math.prod(size)
    return min(MAX_CALIBRATION_IMAGE_COUNT, max(MIN_CALIBRATION_IMAGE_COUNT, count))


def sample_calibration_batches(split: Split, seed: int, count: int | None = None) -> list[np.ndarray]:
    sample = split.sample(count or get_calibration_image_count(split.size), seed)
    return [images for images, _ in sample.iterate_batches(max(1, BATCH_PIXELS // math.prod(split.size)))]


def is_within_budget(model: Model, core: Core, budget: Budget) -> bool:
    reserve = estimate_postprocess_cost(model, core)
    return not budget or try_plan(build_device_graph(model), core, budget, reserve) is not None


def quantize_model(trainer: TaskTrainer, model: Model, budget: Budget, schedule: Schedule) -> Model:
    """Return `model` with an int8 graph, and with the float graph that it was made from.

    If the user set no budget, layers that improve accuracy are added as long as the default `budget` holds.
    """
    options, plan = trainer.options, trainer.plan
    split = trainer.data.train.resized(get_input_size(model.graph))
    batches = sample_calibration_batches(split, options.seed, plan.calibration_image_count)
    for add_layers in (False,) if options.budget else (True, False):
        module = FakeQuantized(model.graph, batches, trainer.device, [model.cut or ""], add_layers)
        calibrated = replace(model, int8_graph=module.to_int8_graph())
        if not add_layers or is_within_budget(calibrated, options.core, budget):
            break
    if not schedule.step_count:
        return calibrated
    validation = trainer.sample_validation(plan.qat_validation_image_count)

    def compute_score(module: FakeQuantized | None) -> float:
        return distributed.broadcast(trainer.evaluate(model, validation, module).balanced_score)

    ptq_score = compute_score(module)
    drop = compute_score(None) - ptq_score
    if drop <= trainer.max_quantization_drop:
        return calibrated
    logger.info(f"int8 loses {100 * drop:.1f} points on the validation split, so QAT follows")
    trainer.train_quantized(model, module, replace(schedule, bfloat16=False), drop)
    if compute_score(module) < ptq_score:
        logger.info("QAT lowered the validation score, so it is rolled back")
        return calibrated
    return replace(model, float_graph=module.to_graph(), int8_graph=module.to_int8_graph())
