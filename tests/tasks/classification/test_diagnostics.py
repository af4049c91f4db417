import numpy as np
import pytest

from simmer.data.input_normalization import set_normalization
from simmer.data.normalization import Normalization
from simmer.graph.passes.resize_input import resize_input
from simmer.tasks.classification.training import diagnostics
from simmer.tasks.classification.training.diagnostics import TeacherDiagnostics
from simmer.training.pretraining import has_random_weights
from support.tiny_teacher import (
    CLASSES,
    CPU,
    build_untrained_graph,
    generate_stripe_dataset,
    get_trained_teacher,
)


@pytest.fixture(autouse=True)
def small_input_sides(monkeypatch):
    monkeypatch.setattr(diagnostics, "INPUT_SIDES", (6, 12, 24))


def diagnose_failure(graph, data):
    result = TeacherDiagnostics(graph, data, CPU)
    assert not result.is_passed
    return result.diagnose()


def test_diagnose_accepts_accurate_teacher():
    assert TeacherDiagnostics(get_trained_teacher(), generate_stripe_dataset(), CPU).diagnose() is None


def test_diagnose_reports_weak_teacher_only_for_wrong_normalization():
    data = generate_stripe_dataset()
    dimmed = [
        set_normalization(get_trained_teacher(), Normalization((0.45,), (0.25 * 1.1**n,))) for n in range(15)
    ]
    diagnoses = [
        result.diagnose() for graph in dimmed if (result := TeacherDiagnostics(graph, data, CPU)).is_passed
    ]
    assert any(diagnosis and "the normalization" in diagnosis.message for diagnosis in diagnoses)
    data.validation.labels[::2] = np.arange(64) // 16
    mislabeled = TeacherDiagnostics(get_trained_teacher(), data, CPU)
    assert mislabeled.is_passed and mislabeled.diagnose() is None


def test_diagnose_names_correct_normalization():
    graph = set_normalization(get_trained_teacher(), Normalization((0.0,), (100.0,)))
    message = diagnose_failure(graph, generate_stripe_dataset()).message
    assert "the normalization" in message and "pass --mean 0.4" in message


def test_diagnose_names_correct_input_size():
    graph, data = resize_input(get_trained_teacher(), (4, 4)), generate_stripe_dataset().resized((4, 4))
    assert "pass --size 12" in diagnose_failure(graph, data).message


@pytest.mark.parametrize("order", [(1, 2, 3, 0), (0, 1, 3, 2)])
def test_diagnose_names_correct_class_order(order):
    message = diagnose_failure(
        get_trained_teacher(), generate_stripe_dataset(classes=[CLASSES[index] for index in order])
    ).message
    assert "the class order" in message and ", ".join(CLASSES) in message


def test_diagnose_suggests_training_for_random_network():
    diagnosis = diagnose_failure(build_untrained_graph(), generate_stripe_dataset())
    assert not diagnosis.is_explained and "simmer train" in diagnosis.message


def test_has_random_weights_distinguishes_trained_weights():
    graph = build_untrained_graph()
    assert has_random_weights(graph) and not has_random_weights(get_trained_teacher())
    graph["conv_2"].operator.weight[...] += 0.1  # This adds one large singular value.
    assert not has_random_weights(graph)
