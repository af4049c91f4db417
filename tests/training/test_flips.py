import itertools

import numpy as np
import pytest

from simmer.graph.model import Model
from simmer.graph.storage import save_model
from simmer.options import Options
from simmer.pipeline.training_plan import TrainingPlan
from simmer.tasks.classification.training.trainer import ClassifierTrainer
from simmer.training.flips import is_flip_invariant
from support.tiny_teacher import (
    CPU,
    build_dataset,
    build_untrained_graph,
    generate_stripe_dataset,
    get_trained_teacher,
)


def make_wedges(count, kinds, seed):
    """Draw a small wedge at a random position. Each kind is a direction (-1 or 1) and a color channel."""
    random, labels = np.random.default_rng(seed), np.arange(count) % len(kinds)
    images = random.integers(0, 100, (count, 12, 12, 3), np.uint8)
    for image, label in zip(images, labels, strict=True):
        (direction, channel), (top, left) = kinds[label], random.integers(0, 8, 2)
        image[top : top + 5, left : left + 5, channel][np.tri(5, dtype=bool)[:, ::direction]] = 255
    return build_dataset(images, labels, tuple(map(str, range(len(kinds)))))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("count", [24, 144, 600])
@pytest.mark.parametrize("kinds", [[(1, 0), (-1, 0)], [(1, 0), (-1, 0), (1, 1), (1, 2)]])
def test_no_flips_if_two_classes_are_mirror_images(kinds, count, seed):
    data = make_wedges(count, kinds, seed)
    assert not is_flip_invariant(
        data.train, data.validation.select_rows(slice(4)), get_trained_teacher(), CPU
    )


def test_flips_if_every_class_stays_distinct():
    data = make_wedges(300, [(1, 0), (1, 1), (1, 2)], seed=0)
    assert is_flip_invariant(data.train, data.validation, build_untrained_graph(), CPU)


@pytest.mark.parametrize(
    "count, directions, expected", [(300, [1], False), (300, [1, -1, -1], True), (12, [1, -1], False)]
)
def test_single_class_is_flipped_only_if_it_occurs_in_both_orientations(count, directions, expected):
    images = np.random.default_rng(0).integers(0, 100, (count, 12, 12, 3), np.uint8)
    for image, direction in zip(images, itertools.cycle(directions)):
        image[np.tri(12, dtype=bool)[:, ::direction]] += 150
    data = build_dataset(images, np.arange(count) % 2, ("wedge", "unused"))
    data.train.labels[:] = data.validation.labels[:] = 0
    assert is_flip_invariant(data.train, data.validation, build_untrained_graph(), CPU) == expected


def test_trained_features_give_evidence_that_thumbnails_cannot():
    data = generate_stripe_dataset()
    assert not is_flip_invariant(data.train, data.validation, build_untrained_graph(), CPU)
    assert is_flip_invariant(data.train, data.validation, get_trained_teacher(), CPU)


@pytest.mark.parametrize(
    "mode, channel, expected", [("auto", 0, False), ("on", 0, True), ("auto", 1, True), ("off", 1, False)]
)
def test_flip_option_overrides_the_evidence(tmp_path, mode, channel, expected):
    save_model(Model(build_untrained_graph(2)), tmp_path / "network.simmer")
    data = make_wedges(200, [(1, 0), (-1, channel)], seed=0)
    trainer = ClassifierTrainer(tmp_path / "network.simmer", data, Options(flip=mode, device="cpu"))
    trainer.plan = TrainingPlan(flip_image_count=100)
    assert trainer.supervision.flip == expected
