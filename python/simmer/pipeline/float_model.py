"""Scores and quantizes an unreduced float network for `simmer compile`."""

from dataclasses import replace

from simmer.artifacts.training_result import TrainingResult
from simmer.codegen.planner import plan, try_plan
from simmer.data.dataset import Dataset
from simmer.errors import InputError
from simmer.graph.cuts import require_device_operators
from simmer.graph.model import Model
from simmer.int8.placeholder import build_placeholder_int8_graph
from simmer.log import logger
from simmer.options import Options
from simmer.pipeline.quantization import sample_calibration_batches
from simmer.quantize.concatenations import separate_concatenations
from simmer.quantize.convert import quantize
from simmer.tasks.classification.training.diagnostics import TeacherDiagnostics
from simmer.training.devices import choose_device
from simmer.training.inference import compute_outputs
from simmer.training.pretraining import has_random_weights


def quantize_float_model(model: Model, data: Dataset, options: Options, is_code: bool) -> TrainingResult:
    """Score the float graph, and quantize it unless the model has an int8 graph already.

    `is_code` says that the user named a class or a function, whose weights are easily omitted.
    """
    graph, device = model.float_graph, choose_device(options.device)
    assert graph
    is_scored = bool(model.labels) and len(graph.outputs) == 1 and len(data.test) > 0
    if is_random := is_code and not options.weights and has_random_weights(graph):
        logger.warning("The network's weights look random; pass trained ones with --weights")
    if not model.int8_graph:
        require_device_operators(graph)
        # An infeasible budget fails here, before calibration.
        plan(build_placeholder_int8_graph(graph), options.core, options.budget)
        if not len(data.train):
            raise InputError("the data has no training images to calibrate int8 on")
        # A wrong normalization or class order would be compiled into the firmware.
        diagnosis = (
            TeacherDiagnostics(graph, data, device).diagnose() if is_scored and not is_random else None
        )
        if diagnosis and diagnosis.is_explained:
            raise InputError(diagnosis.message)
        batches = sample_calibration_batches(data.train, options.seed)
        keep = [model.cut] if model.cut else []
        if not model.labels:  # Class scores and a detector's feature maps must keep their layout.
            graph = separate_concatenations(graph, batches, device, keep, split_outputs=True)
        int8_graph = quantize(graph, batches, device, keep, add_layers=True)
        if options.budget and not try_plan(int8_graph, options.core, options.budget):
            int8_graph = quantize(graph, batches, device, keep)
        model = replace(model, float_graph=graph, int8_graph=int8_graph)
    if not is_scored:
        return TrainingResult(model)
    predictions = compute_outputs(graph, data.test, device).argmax(dim=1).numpy()
    return TrainingResult(model, {"float": float((predictions == data.test.labels).mean())})
