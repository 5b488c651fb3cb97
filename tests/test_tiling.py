import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from detect import DetectError, Detections, Detector
from detect.graph.thresholds import Thresholds
from detect.overlaps import area, intersection, iou
from detect.tiling import merge, tiles
from tests.commands import cli
from tests.samples import ASTRONAUT


def seen_in(rectangle, objects, tile):
    """What a faultless model finds: the visible part of each object that is not too small at its scale."""
    top, left, (height, width) = rectangle
    parts = intersection(objects, np.float32([left, top, left + width, top + height]))
    parts = parts[area(parts) > (8 * max(width, height) / tile) ** 2] - (left, top, left, top)
    return Detections(np.float32(parts), np.full(len(parts), 0.9, "f"), np.zeros(len(parts), int), ["car"])


@given(st.integers(1, 3000), st.integers(1, 3000))
def test_each_level_covers_the_photo(height, width):
    rectangles = tiles((height, width), (320, 416))
    covered = np.zeros((height, width), bool)
    for top, left, size in (one for one in rectangles if one.size == rectangles[0].size):
        assert top + size[0] <= height and left + size[1] <= width
        covered[top : top + size[0], left : left + size[1]] = True
    assert covered.all() and rectangles[-1] == (0, 0, (height, width))


@pytest.mark.parametrize("side", [20, 50, 130, 450, 900])
def test_each_object_comes_out_once_and_whole(side):
    """They stand shoulder to shoulder, so that every seam cuts some."""
    starts = np.arange(7, 1000 - side, side + 2)
    objects = np.float32([[x, y, x + side, y + side] for x in starts for y in starts])
    rectangles = tiles((1000, 1000), (200, 200))
    found = merge([seen_in(one, objects, 200) for one in rectangles], rectangles, Thresholds(0.25, 300))
    assert len(found) == len(objects)
    assert iou(objects[:, None], found.xyxy).max(1).min() > 0.99


def test_fragments_join_where_no_tile_has_the_whole():
    train, rectangles = np.float32([[30, 50, 950, 70]]), tiles((200, 1000), (200, 200))
    parts = [seen_in(one, train, 200)[: int(one.size[1] == 200)] for one in rectangles]
    assert merge(parts, rectangles, Thresholds(0.25, 300)).xyxy.tolist() == train.tolist()


@pytest.mark.parametrize("batch", [1, 4])
def test_a_detector_finds_what_is_too_small_without_tiles(batch):
    photo = np.full((400, 1500, 3), 200, np.uint8)
    portrait = np.asarray(Image.open(ASTRONAUT).resize((96, 96)))
    for left in (100, 700, 1300):
        photo[150:246, left : left + 96] = portrait
    options = {"imgsz": 160, "conf": 0.4, "classes": ["person"], "batch": batch}
    assert len(Detector(**options)(photo, order="rgb")) < 3
    detector = Detector(tile=True, max_det=2, **options)
    found = detector(photo, order="rgb")
    np.testing.assert_allclose(np.sort(found.xyxy[:, 0]), [105, 705, 1305], atol=15)
    assert [len(one) for one in detector.map([photo, portrait, photo], order="rgb")] == [3, 1, 3]


def test_a_tile_too_small_is_refused():
    with pytest.raises(DetectError, match="32 pixels or more"):
        Detector(tile_size=3)


def test_a_large_photo_gets_the_suggestion_once(tmp_path):
    Image.new("L", (1600, 100)).save(tmp_path / "x.png")
    words = tmp_path / "x.png", tmp_path / "x.png", "--no-save", "--imgsz", "160"
    assert cli(*words)[2].count("--tile") == 1
    assert "--tile" not in cli(*words, "--tile-size", "800")[2]
