"""Loads and checks MODEL and `--data` for any command and task."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from simmer.data.dataset import Dataset
from simmer.data.normalization import UNIT
from simmer.errors import InputError
from simmer.graph.model import Model, Provenance
from simmer.install import require_full_install
from simmer.log import format_names, logger
from simmer.options import Options
from simmer.tasks.base import Task
from simmer.tasks.registry import get_data_task, get_model_task


def require_importer(source: Any) -> None:
    """Raise InputError in the light install, unless the MODEL `source` is a `.simmer` or `.tflite` file."""
    is_output_directory = os.path.isfile(f"{source}/model.simmer")  # noqa: PTH113
    if not str(source).lower().endswith((".simmer", ".tflite")) and not is_output_directory:
        require_full_install("a MODEL that is not a .simmer or .tflite file")


def load_dataset(source: Any, options: Options, provenance: Provenance | None = None) -> tuple[Task, Dataset]:
    """Load `source` and log its classes. The split seed of `provenance` overrides `options.seed`."""
    if provenance and provenance.split_seed is not None:
        options = replace(options, seed=provenance.split_seed)
    task = get_data_task(source)
    data = task.load_dataset(source, options)
    log_classes(data.classes)
    return task, data


def log_classes(classes: Sequence[str]) -> None:
    if classes:
        logger.info(f"{len(classes)} {'class' if len(classes) == 1 else 'classes'}: {format_names(classes)}")


def adopt_normalization(options: Options, data: Dataset, source: Any) -> Options:
    """Return `options` with the normalization of a torch `Dataset`, unless they have one already.

    Tensors in the range 0 to 1 count only if the MODEL `source` is a module that declares no normalization.
    """
    if data.normalization is None or options.mean or options.std:
        return options
    is_declared = any(hasattr(source, name) for name in ("pretrained_cfg", "mean"))
    if data.normalization == UNIT and (is_declared or isinstance(source, str | os.PathLike)):
        return options
    return replace(options, mean=data.normalization.mean, std=data.normalization.std)


def require_same_task(model: Model, data_task: Task, data_source: Any) -> None:
    if (task := get_model_task(model)) is not data_task:
        raise InputError(
            f"this network is {task.model_description}, and {data_source} has {data_task.data_description}"
        )


def require_trainable_data(task: Task, data: Dataset) -> None:
    """Raise InputError unless `data` has images to train on, to validate on and to score."""
    task.check_training_labels(data)
    for name, split in (("training", data.train), ("validation", data.validation), ("test", data.test)):
        if not len(split):
            raise InputError(
                f"the data has too few images for a {name} split; each class needs three or more that are "
                "not copies or neighboring video frames of each other"
            )
