"""The interface between the commands and a task. It needs only NumPy; training is behind `TaskTrainer`."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from simmer.data.dataset import Dataset, Split
from simmer.data.input_encoder import InputEncoder
from simmer.graph.model import Model
from simmer.log import track_progress
from simmer.options import Options, PredictOptions
from simmer.report.html import ErrorSample
from simmer.report.schema import Check, Evaluation, Prediction
from simmer.targets.firmware import Firmware

if TYPE_CHECKING:
    from simmer.pipeline.trainer import TaskTrainer

_BATCH_SIZE = 256


class Task(ABC):
    name: str
    metric_name: str
    """`metric_name` names the field of `Evaluation` that holds the task's scores."""
    model_description: str
    data_description: str
    """Both descriptions complete the message for a model and data of different tasks."""

    @abstractmethod
    def accepts_model(self, model: Model) -> bool: ...

    @abstractmethod
    def accepts_data(self, source: Any) -> bool:
        """Return whether `source`, the value of `--data`, has this task's labels."""

    @abstractmethod
    def load_dataset(self, source: Any, options: Options) -> Dataset: ...

    @abstractmethod
    def list_class_indices(self, split: Split) -> np.ndarray:
        """Return the class index of each annotation in `split`."""

    def count_boxes(self, split: Split) -> int:
        return 0

    def is_validation_drawn(self, data: Dataset) -> bool:
        """Return whether Simmer drew the validation split from the training images."""
        return data.validation.store is data.train.store

    def check_training_labels(self, data: Dataset) -> None:
        """Raise InputError if nothing can be learned from the labels of `data`."""
        return

    @abstractmethod
    def import_teacher(self, source: Any, data: Dataset, options: Options) -> tuple[Any, bool]:
        """Return the MODEL `source` for the trainer, and whether it may have been trained on `data`.

        Pretraining for another task (timm's weights, ImageNet's classes, a backbone) does not count.
        This imports torch.
        """

    @abstractmethod
    def import_trainer_class(self) -> type[TaskTrainer]:
        """Return the task's trainer. This imports torch."""

    @abstractmethod
    def evaluate_firmware(
        self, model: Model, firmware: Firmware, encoder: InputEncoder, split: Split
    ) -> tuple[Evaluation, list[ErrorSample]]:
        """Return the int8 score of `firmware` on `split`, and the images with the worst errors."""

    @abstractmethod
    def check_scores(self, evaluation: Evaluation, labels: Sequence[str]) -> list[Check]:
        """Return the checks that the int8 score in `evaluation` is better than chance."""

    def compare_postprocessing(
        self, model: Model, firmware: Firmware, inputs: np.ndarray, outputs: Sequence[np.ndarray]
    ) -> dict[str, list[tuple[bytes, bytes]]]:
        """Return each postprocessing step's expected and actual bytes. `outputs` are those of `inputs`."""
        return {}

    @abstractmethod
    def check_predict_options(self, options: PredictOptions) -> None:
        """Raise InputError for an option that this task does not have."""

    @abstractmethod
    def predict(
        self,
        model: Model,
        firmware: Firmware,
        encoder: InputEncoder,
        paths: list[Path],
        options: PredictOptions,
    ) -> Iterator[Prediction]:
        """Yield the prediction of `firmware` for each image file in `paths`."""


def iterate_test_images(split: Split) -> Iterator[np.ndarray]:
    """Yield the images of `split` in batches, with a progress bar."""
    batches = (images for images, _ in split.iterate_batches(_BATCH_SIZE))
    return track_progress(batches, "Scoring the C code", -(-len(split) // _BATCH_SIZE))
