import numpy as np
import pytest

from simmer.data.ground_truth import CROWD, DIFFICULT, EMPTY, PLAIN
from simmer.errors import InputError
from simmer.int8.detection_tables import BOX_ONE, SCORE_ONE
from simmer.tasks.detection.metrics import count_fn_and_fp, evaluate_detections

LEFT, RIGHT = (0, 0, 0.5, 1), (0.5, 0, 1, 1)
CLASSES = ("cat", "dog", "bird")


def compute_score(ground_truth, detections):
    """Score `detections` against `ground_truth`; both have one list of boxes per image."""
    labels = np.array(
        [[(label, kind, *box) for label, kind, box in rows] for rows in ground_truth], np.float32
    )
    boxes = [
        np.reshape([(c, s, *np.multiply(box, 4096)) for c, s, box in rows], (-1, 6)) for rows in detections
    ]
    return evaluate_detections(boxes, labels, CLASSES)


def test_evaluate_detections_matches_hand_computed_average_precision(capsys):
    ground_truth = [[(0, PLAIN, LEFT), (0, PLAIN, RIGHT)], [(1, PLAIN, LEFT), (0, EMPTY, LEFT)]]
    detections = [[(0, 900, LEFT), (0, 700, RIGHT)], [(0, 800, LEFT), (2, 500, LEFT)]]
    score = compute_score(ground_truth, detections)
    cat = (51 + 50 * 2 / 3) / 101  # precision is 1 up to half of the recall, and then two in three
    assert score.by_class == pytest.approx({"cat": cat, "dog": 0})
    assert score.map50 == pytest.approx(cat / 2)
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(("right", "expected"), [(0.26, 1), (0.24, 0)])
def test_evaluate_detections_matches_at_iou_one_half(right, expected):
    assert compute_score([[(0, PLAIN, LEFT)]], [[(0, 900, (0, 0, right, 1))]]).map50 == pytest.approx(
        expected
    )


@pytest.mark.parametrize(
    ("kind", "extra", "expected"),
    [
        (DIFFICULT, [], 1),
        (DIFFICULT, [(0, 999, RIGHT)], 1),
        (DIFFICULT, [(0, 999, (0.6, 0, 0.7, 0.1))], 0.5),
        (CROWD, [(0, 999, (0.6, 0, 0.7, 0.1)), (0, 998, (0.8, 0, 0.9, 0.1))], 1),
    ],
)
def test_evaluate_detections_ignores_difficult_boxes_and_crowds(kind, extra, expected):
    score = compute_score([[(0, PLAIN, LEFT), (0, kind, RIGHT)]], [[*extra, (0, 900, LEFT)]])
    assert score.map50 == pytest.approx(expected)


def test_evaluate_detections_is_zero_without_detections_and_raises_without_boxes():
    assert compute_score([[(0, PLAIN, LEFT)]], [[]]).map50 == 0
    with pytest.raises(InputError, match="no labeled box"):
        compute_score([[(0, DIFFICULT, LEFT)]], [[]])


def test_count_fn_and_fp_ignores_low_scores_and_difficult_boxes():
    labels = np.float32([(0, PLAIN, *LEFT), (1, PLAIN, *RIGHT), (2, DIFFICULT, *RIGHT)])
    rows = [(0, 0.9, LEFT), (0, 0.9, RIGHT), (1, 0.1, RIGHT)]
    detections = np.array(
        [(label, score * SCORE_ONE, *np.multiply(box, BOX_ONE)) for label, score, box in rows]
    )
    assert count_fn_and_fp(detections, labels, min_score=0.3) == (1, 1)
