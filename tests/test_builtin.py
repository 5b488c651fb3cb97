"""The built-in models, on the sample photos."""

import pytest

from detect import Detector
from tests.agreement import iou
from tests.conftest import ROOT

SUBJECTS = {"astronaut.jpg": ("person", (20, 15, 365, 512)), "cat.jpg": ("cat", (0, 0, 405, 300))}


@pytest.mark.parametrize("head", ["yolo", "ssd", "rcnn"])
def test_finds_the_subject_of_each_sample_photo(head):
    detector = Detector(f"builtin-{head}", conf=0.5)
    for photo, (label, box) in SUBJECTS.items():
        found = detector(ROOT / "examples" / photo)
        assert found.labels == [label]
        assert iou(found.xyxy[0], box) > 0.8


def test_weights_fit_in_16_mib():
    assert 0 < sum(path.stat().st_size for path in (ROOT / "weights-manifest").glob("*.npz")) <= 16 << 20
