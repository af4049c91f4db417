"""Average precision, by pycocotools: COCO's AP at IoU 0.5, interpolated at 101 points of recall."""

import contextlib
import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from pycocotools import mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from simmer.data import ground_truth
from simmer.data.dataset import Split
from simmer.errors import InputError
from simmer.int8.detection_tables import BOX_ONE, MAX_DETECTIONS, SCORE_ONE

MAP50_METHOD = (
    "COCO AP at IoU 0.5 (pycocotools, 101 recall points), averaged over the classes that have boxes"
)

type Detect = Callable[[np.ndarray], Sequence[np.ndarray]]
"""A detector maps a batch of images to the detections of each."""


@dataclass(frozen=True)
class DetectionMetrics:
    map50: float
    by_class: dict[str, float]
    """Each class that has a box in the split maps to its AP at IoU 0.5."""
    map50_95: float
    """`map50_95` is the mean AP over IoU 0.5 to 0.95."""

    @property
    def selection_metric(self) -> float:
        """Return the score that ranks candidates. On a small split, `map50` alone is noisy or saturated."""
        return (self.map50 + self.map50_95) / 2


def require_boxes(labels: ground_truth.GroundTruth | np.ndarray, description: str) -> None:
    if not ground_truth.has_plain_box(labels):
        raise InputError(f"{description} has no labeled box; label more images, or omit that split")


def evaluate_detector(
    detect: Detect, split: Split, classes: Sequence[str], batch_size: int = 16
) -> DetectionMetrics:
    detections = [boxes for images, _ in split.iterate_batches(batch_size) for boxes in detect(images)]
    return evaluate_detections(detections, split.labels, classes)


def evaluate_detections(
    detections: Sequence[np.ndarray], labels: ground_truth.GroundTruth | np.ndarray, classes: Sequence[str]
) -> DetectionMetrics:
    require_boxes(labels, "the split to score")
    expected = [
        _make_annotation(image_index, row[ground_truth.LABEL], row[ground_truth.CORNERS] * BOX_ONE, kind)
        for image_index, rows in enumerate(labels)
        for row in rows
        if (kind := row[ground_truth.KIND]) != ground_truth.EMPTY
    ]
    actual = [
        _make_annotation(image_index, row[0], row[2:], ground_truth.PLAIN) | {"score": int(row[1])}
        for image_index, rows in enumerate(detections)
        for row in rows
    ]
    with contextlib.redirect_stdout(io.StringIO()):
        evaluator = COCOeval(
            *(_build_coco(annotations, len(labels), len(classes)) for annotations in (expected, actual)),
            "bbox",
        )
        evaluator.params.areaRng, evaluator.params.maxDets = [[0, 2]], [MAX_DETECTIONS]
        evaluator.evaluate()
        evaluator.accumulate()
    precision = evaluator.eval["precision"][..., 0, 0].mean(axis=1)  # thresholds x classes; -1 without boxes
    scored_classes = np.flatnonzero(precision[0] >= 0)
    by_class = {classes[label]: float(precision[0, label]) for label in scored_classes.tolist()}
    return DetectionMetrics(
        float(precision[0, scored_classes].mean()), by_class, float(precision[:, scored_classes].mean())
    )


def count_fn_and_fp(detections: np.ndarray, labels: np.ndarray, min_score: float) -> tuple[int, int]:
    """Count one image's false negatives and false positives at IoU 0.5, for detections above `min_score`."""
    detections = detections[detections[:, 1] >= min_score * SCORE_ONE]
    labels = labels[labels[:, ground_truth.KIND] != ground_truth.EMPTY]
    boxes = (_convert_to_xywh(detections[:, 2:] / BOX_ONE), _convert_to_xywh(labels[:, ground_truth.CORNERS]))
    ious = np.reshape(mask.iou(*boxes, [0] * len(labels)), (len(detections), len(labels)))
    is_match = (ious >= 0.5) & (detections[:, :1] == labels[:, ground_truth.LABEL])
    is_missed = ~is_match.any(axis=0) & (labels[:, ground_truth.KIND] == ground_truth.PLAIN)
    return int(is_missed.sum()), int((~is_match.any(axis=1)).sum())


def _convert_to_xywh(corners: np.ndarray) -> np.ndarray:
    sizes: np.ndarray = corners[:, 2:] - corners[:, :2]
    return np.hstack([corners[:, :2], sizes])


def _make_annotation(image_index: int, label: float, corners: np.ndarray, kind: float) -> dict[str, Any]:
    left, top, right, bottom = corners.tolist()
    return {
        "image_id": image_index,
        "category_id": int(label),
        "bbox": [left, top, right - left, bottom - top],
        "iscrowd": int(kind == ground_truth.CROWD),
        # The scorer ignores a box whose area is out of range, as VOC ignores a difficult one.
        "area": -1 if kind == ground_truth.DIFFICULT else 1,
    }


def _build_coco(annotations: list[dict[str, Any]], image_count: int, class_count: int) -> COCO:
    coco = COCO()
    coco.dataset = {
        "images": [{"id": index} for index in range(image_count)],
        "categories": [{"id": index} for index in range(class_count)],
        "annotations": [annotation | {"id": index} for index, annotation in enumerate(annotations, start=1)],
    }
    coco.createIndex()
    return coco
