"""Object detection."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from simmer.data import ground_truth
from simmer.data.dataset import Dataset, Split
from simmer.data.detection_sources import DetectionDataset, is_detection_source, load_detection_dataset
from simmer.data.input_encoder import InputEncoder
from simmer.data.pictures import convert_channels, read_picture
from simmer.data.resize import resize
from simmer.errors import InputError
from simmer.graph.model import Model
from simmer.log import track_progress
from simmer.options import Options, PredictOptions
from simmer.report.html import ErrorSample
from simmer.report.schema import Check, Evaluation, Prediction, Scores
from simmer.targets.firmware import Firmware
from simmer.tasks.accuracy_checks import is_near_chance, is_significantly_low, make_chance_check
from simmer.tasks.base import Task, iterate_test_images
from simmer.tasks.detection import display, metrics
from simmer.tasks.detection.reference import decode_outputs

if TYPE_CHECKING:
    from simmer.pipeline.trainer import TaskTrainer

_ERROR_SAMPLE_COUNT = 8


class DetectionTask(Task):
    name, metric_name = "detection", "map50"
    model_description, data_description = "a detector", "boxes"

    def accepts_model(self, model: Model) -> bool:
        return model.decoding is not None

    def accepts_data(self, source: Any) -> bool:
        return is_detection_source(source)

    def load_dataset(self, source: Any, options: Options) -> Dataset:
        return load_detection_dataset(source, options.seed)

    def list_class_indices(self, split: Split) -> np.ndarray:
        boxes = (box for image_boxes in split.labels for box in image_boxes)
        return np.array(
            [box[ground_truth.LABEL] for box in boxes if box[ground_truth.KIND] != ground_truth.EMPTY], int
        )

    def count_boxes(self, split: Split) -> int:
        return len(self.list_class_indices(split))

    def is_validation_drawn(self, data: Dataset) -> bool:
        return isinstance(data, DetectionDataset) and data.is_validation_drawn

    def import_teacher(self, source: Any, data: Dataset, options: Options) -> tuple[Any, bool]:
        from simmer.models.ssd import SSD300
        from simmer.tasks.detection.training.ssd_loader import is_ssd_source

        return source, is_ssd_source(source) and (isinstance(source, SSD300) or options.weights is not None)

    def import_trainer_class(self) -> type[TaskTrainer]:
        from simmer.tasks.detection.training.trainer import DetectorTrainer

        return DetectorTrainer

    def evaluate_firmware(
        self, model: Model, firmware: Firmware, encoder: InputEncoder, split: Split
    ) -> tuple[Evaluation, list[ErrorSample]]:
        detections = [boxes for images in iterate_test_images(split) for boxes in firmware.detect(images)]
        result = metrics.evaluate_detections(detections, split.labels, model.labels)
        error_counts = [
            metrics.count_fn_and_fp(boxes, labels, display.DEFAULT_MIN_SCORE)
            for boxes, labels in zip(detections, split.labels, strict=True)
        ]
        error_samples = []
        for index in sorted(range(len(split)), key=lambda i: -sum(error_counts[i]))[:_ERROR_SAMPLE_COUNT]:
            if any(error_counts[index]):
                boxes = display.describe_detections(detections[index], model.labels, split.size)
                image = np.asarray(display.draw_detections(split.pictures([index])[0], boxes))
                error_samples.append(ErrorSample(image, "{} missed, {} false".format(*error_counts[index])))
        evaluation = Evaluation(
            map50=Scores(int8=result.map50), ap_by_class=result.by_class, map50_method=metrics.MAP50_METHOD
        )
        return evaluation, error_samples

    def check_scores(self, evaluation: Evaluation, labels: Sequence[str]) -> list[Check]:
        score, count = evaluation.scores.int8 or 0, evaluation.test_pictures
        detail = f"mAP {score:.1%} on {count} images"
        return [make_chance_check(is_near_chance(score, 0), is_significantly_low(score, 0, count), detail)]

    def compare_postprocessing(
        self, model: Model, firmware: Firmware, inputs: np.ndarray, outputs: Sequence[np.ndarray]
    ) -> dict[str, list[tuple[bytes, bytes]]]:
        expected, actual = (
            [boxes.astype(np.uint16).tobytes() for boxes in detections]
            for detections in (decode_outputs(model, outputs), firmware.detect(inputs))
        )
        return {"box decoding": list(zip(expected, actual, strict=True))}

    def check_predict_options(self, options: PredictOptions) -> None:
        if options.split:
            raise InputError("--split is for classifiers")

    def predict(
        self,
        model: Model,
        firmware: Firmware,
        encoder: InputEncoder,
        paths: list[Path],
        options: PredictOptions,
    ) -> Iterator[Prediction]:
        min_score = display.DEFAULT_MIN_SCORE if options.min_score is None else options.min_score
        drawing_paths = display.assign_drawing_paths(paths, options.draw) if options.draw else {}
        for path in track_progress(paths, "Predicting"):
            image = read_picture(path, 3)
            (rows,) = firmware.detect(resize(convert_channels(image, encoder.channels), encoder.size)[None])
            boxes = display.describe_detections(rows, model.labels, image.shape[:2], min_score)
            prediction = Prediction.model_validate({"picture": str(path), "boxes": boxes})
            if drawing_paths:
                display.save_drawing(display.draw_detections(image, boxes), drawing_paths[path])
                prediction.drawing = str(drawing_paths[path])
            yield prediction
