import json
import pickle

import numpy as np
import pytest

from detect import Detections

FOUND = Detections(
    np.arange(12, dtype="f").reshape(3, 4),
    np.float32([0.75, 0.5, 0.25]),
    np.int64([1, 0, 1]),
    ("cat", "dog"),
    track_id=np.int64([7, 8, 9]),
    keypoints=np.arange(18, dtype="f").reshape(3, 2, 3),
    truncated=True,
)


def test_a_label_selects_every_column():
    dogs = FOUND[FOUND.labels == "dog"]
    assert dogs.labels == ["dog", "dog"] and dogs.truncated
    assert dogs.track_id.tolist() == [7, 9] and dogs.keypoints.shape == (2, 2, 3)
    assert FOUND[FOUND.labels != "dog"].labels == ["cat"]
    assert FOUND[(FOUND.labels == "dog") & (FOUND.confidence < 0.5)].track_id.tolist() == [9]
    nothing = FOUND[FOUND.labels == "bird"]
    assert nothing.xyxy.shape == nothing[nothing.labels == "dog"].xyxy.shape == (0, 4)


def test_labels_are_still_a_list():
    assert "dog" in FOUND.labels and FOUND.labels.count("dog") == 2 and FOUND.labels != ["dog"]
    assert (
        json.loads(json.dumps(FOUND.labels))
        == pickle.loads(pickle.dumps(FOUND.labels))
        == ["dog", "cat", "dog"]
    )


@pytest.mark.parametrize("which", [False, np.True_, "dog"])
def test_what_is_no_selection_shows_the_way(which):
    with pytest.raises(TypeError, match="labels =="):
        FOUND[which]


def test_records_are_flat_and_plain():
    assert json.loads(json.dumps(FOUND.records()))[1] == {
        "label": "cat",
        "class_id": 0,
        "confidence": 0.5,
        "x1": 4,
        "y1": 5,
        "x2": 6,
        "y2": 7,
        "track_id": 8,
        "keypoint_0_x": 6,
        "keypoint_0_y": 7,
        "keypoint_0_confidence": 8,
        "keypoint_1_x": 9,
        "keypoint_1_y": 10,
        "keypoint_1_confidence": 11,
    }
    assert FOUND[:0].records() == []


def test_the_repr_has_labels_and_stays_short():
    assert repr(FOUND[0]) == "<Detections: 'dog' #7 75% at (0, 1, 2, 3)>"
    assert repr(FOUND[:0]) == "<Detections: none>"
    assert repr(FOUND[[0] * 500]).endswith(", and 490 more>")
