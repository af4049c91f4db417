"""The list of tasks, and the lookup of a model's or a dataset's task."""

from typing import Any

from simmer.graph.model import Model
from simmer.tasks.base import Task
from simmer.tasks.classification.task import ClassificationTask
from simmer.tasks.detection.task import DetectionTask

TASKS: tuple[Task, ...] = (DetectionTask(), ClassificationTask())
"""The first task that accepts a model or data has it. Classification accepts everything, so it is last."""


def get_model_task(model: Model) -> Task:
    return next(task for task in TASKS if task.accepts_model(model))


def get_data_task(source: Any) -> Task:
    return next(task for task in TASKS if task.accepts_data(source))
