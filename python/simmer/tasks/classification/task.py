"""Classification, which also covers networks whose outputs are plain values."""

from collections.abc import Iterator, Sequence
from itertools import batched
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from simmer.codegen.emit.classification import ClassScores
from simmer.data.dataset import Dataset, Split
from simmer.data.image_store import ImageFiles
from simmer.data.input_encoder import InputEncoder
from simmer.data.normalization import Normalization
from simmer.data.resize import fit
from simmer.data.sources import load_data
from simmer.errors import InputError
from simmer.graph.model import Model
from simmer.int8.qparams import dequantize_array
from simmer.log import format_names, logger, track_progress
from simmer.options import Options, PredictOptions
from simmer.report.html import ErrorSample
from simmer.report.schema import Check, Evaluation, Prediction, Scores
from simmer.targets.firmware import Firmware
from simmer.tasks.base import Task, iterate_test_images
from simmer.tasks.classification.metrics import ConfusionMatrix, check_above_chance, check_class_coverage

if TYPE_CHECKING:
    from simmer.pipeline.trainer import TaskTrainer

_PREDICT_BATCH_SIZE = 64
_ERROR_SAMPLE_COUNT = 24
_IMAGENET_CLASS_COUNT = 1000


class ClassificationTask(Task):
    name, metric_name = "classification", "accuracy"
    model_description, data_description = "not a detector made by Simmer", "no VOC, COCO or YOLO boxes"

    def accepts_model(self, model: Model) -> bool:
        return True

    def accepts_data(self, source: Any) -> bool:
        return True

    def load_dataset(self, source: Any, options: Options) -> Dataset:
        return load_data(source, options.seed, normalization=Normalization.from_options(options))

    def list_class_indices(self, split: Split) -> np.ndarray:
        return split.labels

    def check_training_labels(self, data: Dataset) -> None:
        trained, tested = set(data.train.labels.tolist()), set(data.test.labels.tolist())
        if len(trained) == 1:
            raise InputError("the data has only one class; sort the images into a directory for each class")
        for indices, split_name in ((tested - trained, "training"), (trained - tested, "test")):
            if trained and tested and (names := [data.classes[index] for index in sorted(indices)]):
                logger.warning(f"Classes with no {split_name} images: {format_names(names)}")

    def import_teacher(self, source: Any, data: Dataset, options: Options) -> tuple[Model, bool]:
        from simmer.model_loader import load_source
        from simmer.training.pretraining import has_random_weights

        model = load_source(source, options, data.size, data.channels)
        has_timm_weights = isinstance(source, str) and source.startswith("timm:") and not options.weights
        is_imagenet = len(data.classes) < _IMAGENET_CLASS_COUNT <= model.graph[model.graph.outputs[0]].size
        return model, not (has_timm_weights or is_imagenet or has_random_weights(model.graph))

    def import_trainer_class(self) -> type[TaskTrainer]:
        from simmer.tasks.classification.training.trainer import ClassifierTrainer

        return ClassifierTrainer

    def evaluate_firmware(
        self, model: Model, firmware: Firmware, encoder: InputEncoder, split: Split
    ) -> tuple[Evaluation, list[ErrorSample]]:
        outputs = [firmware.run(encoder.encode(images))[0] for images in iterate_test_images(split)]
        scores = _dequantize_output(model, np.concatenate(outputs)).reshape(len(split), -1)
        predicted, expected, labels = scores.argmax(axis=1), split.labels, model.labels
        margins = scores.max(axis=1) - scores[np.arange(len(split)), expected]
        error_samples = [
            ErrorSample(split.pictures([i])[0], f"{labels[expected[i]]}, predicted as {labels[predicted[i]]}")
            for i in np.argsort(-margins)[:_ERROR_SAMPLE_COUNT]
            if predicted[i] != expected[i]
        ]
        pairs, counts = np.unique(np.stack([expected, predicted], axis=1), axis=0, return_counts=True)
        matrix = ConfusionMatrix(confusion := np.column_stack([pairs, counts]).tolist())
        evaluation = Evaluation(
            accuracy=Scores(int8=matrix.accuracy),
            confusion=confusion,
            chance_accuracy=matrix.chance_accuracy,
            balanced_accuracy=matrix.balanced_accuracy,
            recall_by_class={labels[index]: recall for index, recall in matrix.recalls.items()},
        )
        return evaluation, error_samples

    def check_scores(self, evaluation: Evaluation, labels: Sequence[str]) -> list[Check]:
        matrix = ConfusionMatrix(evaluation.confusion)
        return [check_above_chance(matrix), check_class_coverage(matrix, labels)]

    def check_predict_options(self, options: PredictOptions) -> None:
        if options.draw:
            raise InputError("--draw is for detectors, and this network is a classifier")

    def predict(
        self,
        model: Model,
        firmware: Firmware,
        encoder: InputEncoder,
        paths: list[Path],
        options: PredictOptions,
    ) -> Iterator[Prediction]:
        size, files = encoder.size, ImageFiles(paths)
        class_scores = ClassScores.from_graph(model.graph.extract_prefix(model.graph.outputs[0]))
        batches = list(batched(range(len(paths)), _PREDICT_BATCH_SIZE, strict=False))
        for indices in track_progress(batches, "Predicting"):
            images = files.read(np.array(indices), encoder.channels, lambda image: fit(image, size))
            outputs = firmware.run(encoder.encode(np.stack(list(images))))[0]
            for index, output in zip(indices, outputs, strict=True):
                yield _make_prediction(model, class_scores, paths[index], output.ravel())


def _dequantize_output(model: Model, output: np.ndarray) -> np.ndarray:
    return dequantize_array(output, model.graph[model.graph.outputs[0]].qparams)


def _make_prediction(model: Model, scores: ClassScores | None, path: Path, output: np.ndarray) -> Prediction:
    """Return the top class, or the dequantized values if `output` is one number or a feature map."""
    prediction = Prediction(picture=str(path), scores=output.tolist())
    values, index = _dequantize_output(model, output), int(output.argmax())
    if scores is None or len(output) == 1:
        prediction.values = values.tolist()
        return prediction
    prediction.class_index = index
    prediction.label = model.labels[index] if index < len(model.labels) else str(index)
    confidence = values[index] if scores.are_probabilities else 1 / np.exp(values - values[index]).sum()
    prediction.confidence = float(confidence)
    return prediction
