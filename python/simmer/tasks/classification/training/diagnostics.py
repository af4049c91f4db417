"""Diagnosis of a teacher that scores near chance, by testing the common causes on labeled images."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment

from simmer.data.dataset import Dataset, Split
from simmer.data.input_normalization import list_common_normalizations, set_normalization
from simmer.data.normalization import Normalization
from simmer.errors import InputError
from simmer.graph import Graph
from simmer.graph.passes.resize_input import resize_input
from simmer.pipeline.trainer import get_input_size
from simmer.training.inference import compute_outputs

IMAGE_COUNT = 400
HYPOTHESIS_MACS = 1e11
"""Testing one hypothesis may cost this many MACs."""
INPUT_SIDES = 28, 32, 64, 96, 128, 224
POOR_ACCURACY_FRACTION = 0.6
"""A score below chance + this fraction * (1 - chance) is diagnosed."""
MIN_ACCURACY_GAIN = 0.2

type Hypothesis = tuple[str, str, Graph]
"""A hypothesis is a cause, a hint, and the teacher with that hint applied."""


@dataclass(frozen=True)
class Diagnosis:
    message: str
    is_explained: bool


class TeacherDiagnostics:
    """Scores a teacher on a sample of labeled images, and diagnoses a low score."""

    def __init__(self, teacher: Graph, data: Dataset, device: torch.device) -> None:
        self._teacher, self._data, self._device = teacher, data, device
        self._split = split = _sample_diagnostic_split(data)
        predictions = _predict(teacher, split, device)
        self._score = _compute_mean_recall(predictions, split.labels)
        self._chance = 1 / len(np.unique(split.labels))
        self._reordered, self._order = _match_classes(predictions, split.labels, len(data.classes))
        self._min_score = self._chance + min(2 * self._chance, 0.11 * (1 - self._chance))
        is_misordered = self._reordered > self._score + max(0.25, 2 / np.sqrt(len(split)))
        self.is_passed = self._score >= self._min_score and not is_misordered

    def diagnose(self) -> Diagnosis | None:
        """Test each common cause of failure. A low pass is reported only if normalization explains it."""
        good_score = POOR_ACCURACY_FRACTION + (1 - POOR_ACCURACY_FRACTION) * self._chance
        if self.is_passed and self._score >= good_score:
            return None
        trials, hypotheses = [], _iterate_normalizations(self._teacher, self._data, self._split)
        if not self.is_passed:
            names = [self._data.classes[index] for index in self._order]
            text = ", ".join(names if len(names) <= 20 else [*names[:20], "..."])
            hint = f"its outputs seem to be, in order, {text}. Order the data's classes likewise"
            trials.append((self._reordered, "the class order", hint))
            hypotheses = chain(hypotheses, _iterate_input_sizes(self._teacher, self._data))
        for cause, hint, graph in hypotheses:
            sample = self._split.sample(max(50, int(HYPOTHESIS_MACS / graph.macs)), seed=0)
            predictions = _predict(graph, sample.resized(get_input_size(graph)), self._device)
            trials.append((_compute_mean_recall(predictions, sample.labels), cause, hint))
        best, cause, hint = max(trials, key=lambda trial: trial[0], default=(0, "", ""))
        start = f"the teacher scores {self._score:.1%} on this data, where chance is {self._chance:.1%}"
        if best > max(self._min_score, self._score) + MIN_ACCURACY_GAIN:
            explanation = f"The likely cause is {cause}, since correcting it gives {best:.1%}"
            return Diagnosis(f"{start}. {explanation}: {hint}", True)
        if self.is_passed:
            return None
        return Diagnosis(
            f"{start}, and no common normalization, input size or class order helps. Check --weights, "
            "--mean, --std and --size; if it has not learned these classes, run `simmer train` first",
            False,
        )


def _sample_diagnostic_split(data: Dataset) -> Split:
    """Return validation images, or training images if the validation split is too small."""
    is_small = len(data.validation) < min(100, len(data.train))
    return (data.train if is_small else data.validation).sample(IMAGE_COUNT, seed=0)


def _predict(graph: Graph, split: Split, device: torch.device) -> np.ndarray:
    return compute_outputs(graph, split, device).argmax(dim=1).numpy()


def _compute_mean_recall(predictions: np.ndarray, labels: np.ndarray) -> float:
    """Return the mean recall over the classes, so that a constant prediction scores chance."""
    return float(np.mean([(predictions[labels == label] == label).mean() for label in np.unique(labels)]))


def _match_classes(predictions: np.ndarray, labels: np.ndarray, class_count: int) -> tuple[float, np.ndarray]:
    """Return the cross-validated score of the best output-to-class matching, and that matching."""

    def match(part: slice) -> np.ndarray:
        confusion = np.zeros((class_count, class_count))
        np.add.at(confusion, (predictions[part], labels[part]), 1)
        return linear_sum_assignment(confusion + 0.1 * np.eye(class_count), maximize=True)[1]

    even, odd = slice(0, None, 2), slice(1, None, 2)
    reordered: np.ndarray = predictions.copy()
    for fitted, held_out in ((odd, even), (even, odd)):
        reordered[held_out] = match(fitted).take(predictions[held_out])
    return _compute_mean_recall(reordered, labels), match(slice(None))


def _iterate_normalizations(teacher: Graph, data: Dataset, split: Split) -> Iterator[Hypothesis]:
    pixels = split.pictures(slice(64)) / 255
    mean, std = pixels.mean(axis=(0, 1, 2)), pixels.std(axis=(0, 1, 2)) + 1e-3
    measured = Normalization(tuple(mean.round(3)), tuple(std.round(3)))
    for normalization in [*list_common_normalizations(data.channels).values(), measured]:
        with suppress(InputError):
            yield "the normalization", f"pass {normalization}", set_normalization(teacher, normalization)


def _iterate_input_sizes(teacher: Graph, data: Dataset) -> Iterator[Hypothesis]:
    for side in INPUT_SIDES:
        if (side, side) != data.size:
            with suppress(InputError):
                graph = resize_input(teacher, (side, side))
                if graph[graph.outputs[0]].shape == (len(data.classes),):
                    yield "the input size", f"pass --size {side}", graph
