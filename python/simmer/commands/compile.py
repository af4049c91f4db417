"""`simmer compile`: export a trained model without reducing it."""

from dataclasses import replace
from typing import Any

from simmer.artifacts.training_result import TrainingResult
from simmer.artifacts.workspace import Workspace
from simmer.artifacts.writer import write_artifacts
from simmer.commands import inputs
from simmer.data.dataset import Dataset
from simmer.data.model_compatibility import adapt_dataset_to_model, assign_labels
from simmer.data.provenance import exclude_seen_images, extend_provenance, load_provenance, select_test_images
from simmer.errors import InputError
from simmer.graph.model import Model
from simmer.install import has_full_install, require_full_install
from simmer.log import logger
from simmer.model_loader import load_source
from simmer.options import CompileOptions, Options
from simmer.report.schema import Report
from simmer.targets.preflight import check_toolchain


def run_compile(command: CompileOptions) -> Report:
    source, options = command.model, Options.from_command(command)
    inputs.require_importer(source)
    check_toolchain(options.core)
    with Workspace(command.out).lock() as workspace:
        workspace.check_output_directory(options.name)
        if not str(source).lower().endswith(".simmer"):  # The new model.simmer holds all of the old one.
            workspace.require_outside(source)
        if command.data is None or not has_full_install():  # Both cases fail here, before the data is read.
            model = load_source(source, options)
            if not model.int8_graph:
                require_full_install("quantizing a float model")
                raise InputError(
                    "Simmer quantizes this network itself; pass --data with images to calibrate on"
                )
            if command.data is None:
                inputs.log_classes(model.labels)
                return write_artifacts(TrainingResult(model), None, options, workspace)
        task, data = inputs.load_dataset(command.data, options, load_provenance(source))
        options = inputs.adopt_normalization(options, data, source)
        model = load_source(source, options, data.size, data.channels, keep_softmax=True)
        inputs.require_same_task(model, task, command.data)
        model, needs_calibration = assign_labels(model, data), model.int8_graph is None
        if model.labels:
            data = (exclude_seen_images if needs_calibration else select_test_images)(data, model.provenance)
        else:
            logger.warning("The network's outputs are not the data's classes, so no accuracy is given")
        if needs_calibration:
            model = replace(model, provenance=extend_provenance(model.provenance, data))
        return write_artifacts(_process_float_graph(model, data, options, source), data, options, workspace)


def _process_float_graph(model: Model, data: Dataset, options: Options, source: Any) -> TrainingResult:
    """Score the float graph of `model`, and quantize it if needed. This imports torch in the full install."""
    if not model.float_graph or not has_full_install():
        return TrainingResult(model)
    from simmer.pipeline.float_model import quantize_float_model

    is_code = isinstance(source, str) and ":" in source
    return quantize_float_model(model, adapt_dataset_to_model(data, model), options, is_code)
