"""The training signal of a detector: batches of images with their boxes, and a teacher's outputs."""

import math
from collections.abc import Sized

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from simmer.data.dataset import Split
from simmer.data.ground_truth import CORNERS, KIND, LABEL, PLAIN, build_training_samples
from simmer.data.image_store import ImageArray, ImageStore
from simmer.data.resize import resize
from simmer.graph.model import Model
from simmer.nn.layers import to_channels_first, to_channels_last
from simmer.tasks.detection.training import losses
from simmer.tasks.detection.training.augmentation import DetectionAugmentation
from simmer.tasks.detection.training.heads import FEATURES, extract_backbone
from simmer.tasks.detection.training.network import DetectorModule
from simmer.training.batches import Batches
from simmer.training.inference import build_inference_module

BATCH_SIZE = 16
OVERSAMPLING = 1.5
"""Views are sampled from images this much larger, so that they are as sharp as a resized image."""
FEATURE_WEIGHTS = (0.5, 2.0)
"""The loss weights of the head's feature map and of the backbone's, which has the pretrained features."""
CROP_SIZE = (64, 64)


def count_epoch_steps(rows: Sized) -> int:
    return math.ceil(len(rows) / BATCH_SIZE)


def make_batches(split: Split, size: tuple[int, int], device: torch.device) -> Batches:
    """Return batches of images and boxes from which views of `size` can be sampled."""
    height, width = (round(side * OVERSAMPLING) for side in size)
    indices, boxes = build_training_samples(split.labels)
    return Batches([split.select_rows(indices).resized((height, width)), boxes], BATCH_SIZE, device)


def crop_objects(split: Split, max_count: int) -> Split:
    """Return the contents of at most `max_count` boxes as a classification split."""
    crops: list[np.ndarray] = []
    labels, split = [], split.sample(max_count, seed=0)
    for index, boxes in enumerate(split.labels):
        for box in boxes[boxes[:, KIND] == PLAIN][: max_count - len(crops)]:
            corners = box[CORNERS].reshape(2, 2) * split.size[::-1]
            (left, top), (right, bottom) = np.floor(corners[0]).astype(int), np.ceil(corners[1]).astype(int)
            crops.append(resize(split.pictures([index])[0, top:bottom, left:right], CROP_SIZE))
            labels.append(box[LABEL])
    images = np.array(crops, np.uint8).reshape(-1, *CROP_SIZE, split.store.channels)
    store = ImageStore(ImageArray(images), CROP_SIZE, split.store.channels)
    return Split(store, np.arange(len(crops)), np.array(labels, np.int64))


def compute_label_loss(
    augment: DetectionAugmentation, module: DetectorModule, images: Tensor, ground_truth: Tensor
) -> Tensor:
    views, ground_truth = augment(images, ground_truth)
    return losses.compute_detection_loss(module(views), ground_truth)


class DistillationLoss:
    """Compares one student with the teacher's predictions, head features and last backbone map.

    The student gets a linear adapter from each of its two maps to the teacher's. Its frozen stem is the
    teacher's too, so it runs once for both.
    """

    def __init__(self, teacher: Model, student: DetectorModule, device: torch.device) -> None:
        graph, stem_end = teacher.graph, student.stem_end
        body = build_inference_module(graph.extract_suffix(stem_end) if stem_end else graph, device)
        self._teacher = DetectorModule(teacher, stem_end, body).to(device).eval()
        self._teacher_names, self._student_names = (
            (FEATURES, extract_backbone(network).outputs[0]) for network in (graph, student.graph)
        )
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            for source, target in zip(self._student_names, self._teacher_names, strict=True):
                adapter = nn.Linear(student.body.graph[source].shape[2], graph[target].shape[2])
                student.adapters.append(adapter)

    def __call__(
        self, augment: DetectionAugmentation, student: DetectorModule, images: Tensor, ground_truth: Tensor
    ) -> Tensor:
        views, ground_truth = augment(images, ground_truth)
        with torch.no_grad():
            stem_output = student.stem(views)
            teacher_predictions, targets = self._teacher.predict(stem_output, self._teacher_names)
        predictions, maps = student.predict(stem_output, self._student_names)
        loss = losses.compute_detection_loss(predictions, ground_truth)
        loss = loss + losses.compute_distillation_loss(predictions, teacher_predictions)
        terms = zip(FEATURE_WEIGHTS, student.adapters, maps, targets, strict=True)
        for weight, adapter, source, target in terms:
            if source.shape[1:3] != target.shape[1:3]:
                size = target.shape[1], target.shape[2]
                source = to_channels_last(functional.adaptive_avg_pool2d(to_channels_first(source), size))
            loss = loss + weight * losses.compute_feature_loss(adapter(source), target)
        return loss
