import numpy as np
import pytest

from detect import Detections
from detect.evaluation.dataset import Label
from detect.evaluation.metrics import voc07_average_precisions as average_precisions

A, B, ELSEWHERE = (0, 0, 10, 10), (20, 0, 30, 10), (50, 50, 60, 60)


def found(*boxes, class_id=0):
    """The boxes, best first."""
    scores = np.linspace(0.9, 0.1, len(boxes))
    return Detections(np.reshape(boxes, (-1, 4)), scores, np.full(len(boxes), class_id), ())


@pytest.mark.parametrize(
    ("boxes", "expected"),
    [
        ((A, B), 1),
        ((), 0),
        ((A,), 6 / 11),
        ((A, ELSEWHERE, B), (6 + 5 * 2 / 3) / 11),
        ((A, A, B), (6 + 5 * 2 / 3) / 11),
        ((ELSEWHERE, A, B), 2 / 3),
        ((A, (20, 0, 30, 5)), 1),
        ((A, (20, 0, 30, 4.9)), 6 / 11),
    ],
)
def test_worked_examples(boxes, expected):
    assert average_precisions([[Label(0, A), Label(0, B)]], [found(*boxes)], 1) == [pytest.approx(expected)]


def test_a_difficult_object_is_neither_missed_nor_a_false_alarm():
    truth = [[Label(0, A), Label(0, B, ignored=True), Label(1, ELSEWHERE, ignored=True)]]
    assert average_precisions(truth, [found(B, B, A)], 2) == [1, None]
    assert average_precisions(truth, [found(A)], 2) == [1, None]


def test_a_box_counts_only_in_its_own_photo_and_class():
    truth = [[Label(0, A), Label(1, B)], []]
    assert average_precisions(truth, [found(A, class_id=1), found(A)], 2) == [0, 0]
