import numpy as np
import pytest

from simmer.graph.model import Model
from simmer.report.schema import Evaluation
from simmer.tasks.classification.metrics import ConfusionMatrix
from simmer.verification.checks import check_accuracy
from support.sample_models import build_detector


def run_checks(matrix, float_accuracy=None):
    """Return the checks by name for a dense confusion `matrix`, with one row for each true class."""
    matrix = np.array(matrix)
    scores = {"int8": matrix.trace() / matrix.sum()} | ({"float": float_accuracy} if float_accuracy else {})
    confusion = [[*index, int(matrix[tuple(index)])] for index in np.argwhere(matrix).tolist()]
    evaluation = Evaluation(accuracy=scores, confusion=confusion, test_pictures=int(matrix.sum()))
    labels = [f"class {index}" for index in range(len(matrix))]
    return {check.name: check.to_dict() for check in check_accuracy(Model(labels=labels), evaluation)}


def test_confusion_statistics_cover_only_classes_with_test_images():
    matrix = ConfusionMatrix([[0, 0, 81], [0, 1, 9], [2, 0, 8], [2, 2, 2]])
    assert matrix.recalls == {0: 0.9, 2: 0.2}
    assert (matrix.accuracy, matrix.chance_accuracy) == (0.83, 0.9)
    assert matrix.balanced_accuracy == pytest.approx(0.55)


@pytest.mark.parametrize(
    ("matrix", "expected"),
    [
        pytest.param([[84, 0], [6, 0]], "failed", id="constant majority"),
        pytest.param([[997, 0], [3, 0]], "failed", id="constant with a rare class"),
        pytest.param([[0, 84], [0, 6]], "failed", id="constant minority"),
        pytest.param([[6, 0], [6, 0]], "failed", id="constant on a small split"),
        pytest.param([[930, 3], [65, 2]], "failed", id="nearly constant"),
        pytest.param([[26, 24], [23, 27]], "failed", id="random"),
        pytest.param([[0, 20], [20, 0]], "failed", id="swapped labels"),
        pytest.param([[76, 8], [1, 5]], "passed", id="below the largest class but high recalls"),
        pytest.param([[35, 15], [15, 35]], "passed", id="weak"),
        pytest.param([[1, 1], [1, 1]], "skipped", id="tiny split"),
        pytest.param([[9, 1], [0, 0]], "skipped", id="one class"),
    ],
)
def test_classifier_chance_check(matrix, expected):
    assert run_checks(matrix)["above chance"]["status"] == expected


@pytest.mark.parametrize(("image_count", "expected"), [(30, "failed"), (2, "skipped")])
def test_unpredicted_class_is_named(image_count, expected):
    checks = run_checks([[100, 0, 0], [0, 100, 0], [image_count, 0, 0]])
    assert (checks["above chance"]["status"], checks["class coverage"]["status"]) == ("passed", expected)
    assert "'class 2'" in checks["class coverage"]["detail"]


@pytest.mark.parametrize(("unpredicted_count", "expected"), [(2, "passed"), (9, "failed")])
def test_class_coverage_tolerates_a_tenth_of_the_classes(unpredicted_count, expected):
    matrix = 30 * np.eye(80, dtype=int)
    matrix[:unpredicted_count] = matrix[-1]
    assert run_checks(matrix)["class coverage"]["status"] == expected


@pytest.mark.parametrize(
    ("correct_count", "image_count", "expected"),
    [(860, 1000, "passed"), (840, 1000, "failed"), (8, 10, "passed"), (3, 10, "failed"), (70, 100, "failed")],
)
def test_int8_drop_limit_scales_with_the_split(correct_count, image_count, expected):
    checks = run_checks([[correct_count, image_count - correct_count], [0, 0]], float_accuracy=0.9)
    assert checks["int8 near float"]["status"] == expected


@pytest.mark.parametrize(
    ("scores", "image_count", "expected"),
    [
        ({"float": 0.62, "int8": 0.6}, 100, ["passed", "passed"]),
        ({"float": 0.04, "int8": 0.03}, 100, ["failed", "passed"]),
        ({"float": 0.98, "int8": 0.32}, 100, ["passed", "failed"]),
        ({"int8": 0.0}, 2, ["skipped"]),
        ({"float": 0.9}, 100, []),
    ],
)
def test_detector_checks(scores, image_count, expected):
    checks = check_accuracy(build_detector(), Evaluation(map50=scores, test_pictures=image_count))
    assert [check.status for check in checks] == expected


@pytest.mark.parametrize("class_count", [2, 5])
@pytest.mark.parametrize("images_per_class", [1, 2, 4, 10])
def test_sampling_noise_rarely_fails_a_sound_model(class_count, images_per_class):
    random, failure_count, trial_count = np.random.default_rng(0), 0, 500
    probabilities = np.where(np.eye(class_count), 0.85, 0.15 / (class_count - 1))
    for _ in range(trial_count):
        checks = run_checks(random.multinomial(images_per_class, probabilities))
        failure_count += any(check["status"] == "failed" for check in checks.values())
    assert failure_count <= 0.01 * trial_count
