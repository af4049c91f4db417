"""`simmer train`: train or fine-tune a teacher. This module imports torch."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from simmer.artifacts.writer import add_training_result
from simmer.commands.training_job import open_workspace, run_pipeline
from simmer.errors import InputError
from simmer.files import expand_user_path
from simmer.graph.storage import load_model, save_model
from simmer.options import Options, TrainOptions
from simmer.pipeline.stages import train_model
from simmer.report.schema import TrainResult
from simmer.training import distributed


def run_train(command: TrainOptions) -> TrainResult | None:
    """Return the result, or None in a torchrun process other than the main one."""
    _check_output_path(command.out, command.model)
    options = Options.from_command(command)
    with open_workspace(command.out, options) as workspace:
        result, data = run_pipeline(train_model, command.model, command.data, options, workspace)
        if not distributed.is_main():
            return None
        save_model(result.model, workspace.output_path)
    summary = TrainResult(
        file=str(command.out), macs=result.model.graph.macs, labels=list(result.model.labels)
    )
    add_training_result(summary, result, data)
    return summary


def _check_output_path(path: Path, source: Any) -> None:
    """Raise InputError unless `path` is a new `.simmer` file, or a teacher other than the MODEL `source`."""
    if path.suffix.lower() != ".simmer":
        example = f"{path.stem or 'teacher'}.simmer"
        raise InputError(f"train writes a .simmer file; pass --out a name such as {example}")
    if not path.exists():
        return
    if isinstance(source, str | os.PathLike) and expand_user_path(source).resolve() == path.resolve():
        raise InputError(f"{path} is the model being trained; pass --out another name")
    with suppress(InputError):
        if load_model(path).int8_graph is None:
            return
    raise InputError(f"{path} exists and is not a teacher from `simmer train`; pass --out another name")
