import tracemalloc

import cv2
import numpy as np
import pytest

from detect import DetectError, Detections, Tracker
from detect.regions import Points
from detect.tracking.lines import LineCounter

NAMES = ("cat", "dog")


def boxes(*corners, confidence=0.9, class_id=0, size=40):
    """Squares, by their top left corners."""
    xyxy = np.float32([[x, y, x + size, y + size] for x, y in corners]).reshape(-1, 4)
    return Detections(xyxy, np.full(len(xyxy), confidence, "f"), np.full(len(xyxy), class_id), NAMES)


def test_objects_that_pass_each_other_keep_their_ids():
    tracker = Tracker()
    for step in range(60):
        tracked = tracker.update(boxes((5 * step, 100), (300 - 5 * step, 104)))
    assert tracked.track_id.tolist() == [1, 2]
    np.testing.assert_allclose(tracked.xyxy, boxes((295, 100), (5, 104)).xyxy, atol=1)


def test_weak_boxes_carry_a_track_and_start_none():
    tracker = Tracker()
    for step in range(200):
        weak = boxes((step, 0), (step, 200), confidence=0.15)
        tracked = tracker.update(weak if step > 4 else boxes((step, 0)))
    assert tracked.track_id.tolist() == [1]


def test_dropped_frames_are_bridged_by_their_times():
    tracker = Tracker()
    for time in [*np.arange(0, 1, 0.04), 1.7, 1.74]:
        tracked = tracker.update(boxes((300 * time, 0)), time)
    assert tracked.track_id.tolist() == [1]
    with pytest.raises(DetectError, match="in order"):
        tracker.update(boxes(), 0.5)


def test_an_object_has_one_class_by_vote_and_leaves_once():
    tracker, labels, events = Tracker(fps=10), set(), []
    for step in range(70):
        labels.update(tracker.update(boxes(*[(0, 0)][: step < 30], class_id=int(step % 4 != 3))).labels)
        events += tracker.events
    assert labels == {"dog"}
    assert events == [{"event": name, "track_id": 1, "label": "dog"} for name in ("appeared", "left")]


def test_a_jolt_of_the_camera_loses_no_track():
    world = cv2.resize(np.random.default_rng(0).integers(0, 255, (30, 60, 3), np.uint8), None, fx=16, fy=16)
    ids = {}
    for has_pixels in (True, False):
        tracker = Tracker()
        for left in [0] * 10 + [45] * 5:
            found = boxes((200 - left, 200), (250 - left, 200), size=30)
            ids[has_pixels] = tracker.update(
                found, pixels=world[:, left : left + 640] if has_pixels else None
            ).track_id
    assert ids[True].tolist() == [1, 2] != ids[False].tolist()


def test_memory_is_flat_as_objects_come_and_go():
    tracker, held = Tracker(fps=5), []
    tracemalloc.start()
    try:
        for step in range(1000):
            tracked = tracker.update(boxes((step // 4 % 50 * 100, 0)))
            held.append(tracemalloc.get_traced_memory()[0]) if step in (300, 999) else None
    finally:
        tracemalloc.stop()
    assert tracked.track_id.tolist() == [250] and held[1] < held[0] + 20_000


@pytest.mark.parametrize("line", ["0,100,200,100", "200,100,0,100"])
@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ([(80, y) for y in (0, 60, 78, 82, 77, 84, 79, 85, 140)], ["down"]),
        ([(80, y) for y in (78, 82, 77, 84, 79)], []),
        ([(80, 160), (80, 0), (80, 160)], ["up", "down"]),
        ([(80, 0), (300, 0), (300, 160), (80, 160)], []),
    ],
)
def test_a_crossing_counts_once_and_only_between_the_ends(line, path, expected):
    counter, events = LineCounter([Points.parse(line, "line")]), []
    for corner in path:
        found = boxes(corner)
        events += counter.update(
            Detections(*list(vars(found).values())[:4], track_id=np.array([1])), 400, 400
        )
    assert [event["direction"] for event in events] == expected
