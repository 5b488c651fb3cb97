from dataclasses import replace
from itertools import combinations

import cv2
import numpy as np
import pytest
from PIL import Image

from detect import Detections, draw
from detect.errors import InputError
from detect.outputs.blur import blur
from detect.outputs.draw import colour
from detect.outputs.fonts import font_for
from detect.outputs.placement import Placer, area, overlap
from tests.samples import ASTRONAUT, photo, scene


def drawn(width, height, label="dog", box=None):
    pixels = np.zeros((height, width, 3), np.uint8)
    box = box or [width / 4, height / 2, width * 3 / 4, height * 7 / 8]
    draw(pixels, Detections(np.float32([box]), np.float32([0.9]), np.zeros(1, int), [label]))
    return pixels.any(axis=2), pixels


def test_lines_and_text_scale_with_the_photo():
    def line_and_tag(side):
        marked, _ = drawn(side, side)
        return marked[side * 3 // 4, : side // 2].sum(), marked[: side // 2].any(axis=1).sum()

    (thin, small), (thick, large) = line_and_tag(500), line_and_tag(4000)
    assert thin >= 2 and small >= 14
    assert 6 <= thick / thin <= 10 and 6 <= large / small <= 10


@pytest.mark.parametrize(("width", "height"), [(1, 1), (2, 300), (20_000, 200)])
@pytest.mark.parametrize("corners", [(0, 0, 1, 1), (1, 1, 1, 1), (0, 0, 0, 0)])
def test_boxes_at_the_edges_of_any_photo_show(width, height, corners):
    assert drawn(width, height, box=list(np.multiply(corners, [width, height] * 2)))[0].any()


@pytest.mark.parametrize(("one", "other"), [("кот", "пёс"), ("猫", "犬")])
def test_names_in_other_scripts_are_written(one, other):
    if font_for(one + other, 12) is None:
        pytest.skip("no installed font has this script")
    assert not np.array_equal(drawn(400, 300, one)[1], drawn(400, 300, other)[1])


def test_a_name_may_mix_scripts_that_no_one_font_has():
    if font_for("猫", 12) is None:
        pytest.skip("no installed font has this script")
    assert not np.array_equal(drawn(400, 300, "猫 cat")[1], drawn(400, 300, "猫 dog")[1])


def test_a_name_that_no_font_has_becomes_its_number():
    np.testing.assert_array_equal(drawn(400, 300, "\U00018b00")[1], drawn(400, 300, "class 0")[1])


def detections(boxes, names=("dog",), **more):
    count = len(boxes)
    return Detections(
        np.float32(boxes), np.full(count, 0.9, "f"), np.arange(count) % len(names), names, **more
    )


def crowd(count, width=1600, height=1200):
    random = np.random.default_rng(0)
    corners = random.uniform(0, [width - 90, height - 90], (count, 2))
    return np.hstack([corners, corners + random.uniform(20, 90, (count, 2))]).round().astype(int)


def black(width=1600, height=1200):
    return np.zeros((height, width, 3), np.uint8)


def test_a_small_box_gets_a_thinner_line_and_smaller_text():
    marked = draw(black(), detections([(100, 400, 700, 1000), (1000, 400, 1060, 460)])).any(axis=2)
    assert marked[700, :200].sum() > 2 * marked[430, 900:1030].sum() > 0
    assert marked[:400, 105].sum() > 2 * marked[:400, 1005].sum() > 20


def test_labels_stay_off_each_other_and_hide_no_box():
    boxes = list(map(tuple, crowd(300).tolist()))
    placer = Placer(1600, 1200, boxes, 70 * 15)
    spots = [spot for box in boxes if (spot := placer.place(box, 70, 15))]
    assert 100 < len(spots) < 300
    assert not any(overlap(a, b) for a, b in combinations(spots, 2))
    assert all(overlap(spot, box) <= area(box) / 5 for spot in spots for box in boxes)


def test_a_crowd_is_not_buried_and_gets_a_legend():
    names = ("dog", "cat", "bird")
    pixels = draw(black(), detections(crowd(500, height=1100), names))
    outlines = draw(black(), detections(crowd(500, height=1100), names), labels=False)
    assert 0.02 < (pixels != outlines).any(axis=2).mean() < 0.12
    assert set(map(tuple, pixels[-1].tolist())) == {(0, 0, 0), *map(colour, range(3))}
    assert not outlines[-90:].any()
    assert not draw(black(), detections(crowd(3, height=1100), names))[-60:].any()


def test_without_labels_there_is_only_a_line_of_the_width_asked_for():
    expected = np.zeros((100, 100), bool)
    expected[20:80, 10:90], expected[25:75, 15:85] = True, False
    found = detections([(10, 20, 90, 80)])
    np.testing.assert_array_equal(
        draw(black(100, 100), found, labels=False, line_width=5).any(axis=2), expected
    )
    with pytest.raises(InputError, match="line width"):
        draw(black(), found, line_width=0)


def test_eighty_classes_have_eighty_colours():
    assert len(set(map(colour, range(80)))) == 80


def test_a_track_has_its_own_colour_and_its_number():
    found = detections([(100, 100, 300, 300)], track_id=np.int64([7]))
    pixels = draw(black(400, 400), found)
    assert tuple(pixels[200, 100]) == colour(7)
    assert not np.array_equal(pixels, draw(black(400, 400), replace(found, track_id=np.int64([87]))))


def test_confident_keypoints_are_drawn_and_a_pose_is_joined():
    keypoints = np.zeros((1, 17, 3), "f")
    keypoints[0, [5, 6, 7, 8]] = (150, 150, 0.9), (250, 150, 0.9), (150, 250, 0.1), (np.nan, 1e12, 1)
    found = detections([(100, 100, 300, 300)], keypoints=keypoints)
    pose = draw(black(400, 400), found).any(axis=2)
    assert pose[150, 150:251].all() and not pose[160:290, 110:290].any()
    landmarks = draw(black(400, 400), replace(found, keypoints=keypoints[:, 2:7])).any(axis=2)
    assert landmarks[150, [150, 200, 250]].tolist() == [True, False, True]


def test_every_kind_of_image_gives_the_same_drawing(tmp_path):
    found, path = detections([(16, 32, 64, 64)]), photo(tmp_path / "x.png")
    view, rgb, frozen = scene()[..., ::-1], scene(), scene()[..., ::-1].copy()
    frozen.flags.writeable = False
    assert draw(view, found) is view and draw(rgb, found, order="rgb") is rgb
    assert not np.array_equal(rgb, scene())
    bgra = np.dstack([frozen, np.full((96, 128), 255, np.uint8)])
    for bgr in (view, *(draw(image, found) for image in (bgra, frozen))):
        np.testing.assert_array_equal(bgr[..., ::-1], rgb)
    for image in (path, path.read_bytes(), Image.fromarray(scene())):
        picture = draw(image, found)
        np.testing.assert_array_equal(picture, rgb)
        assert picture._repr_png_().startswith(b"\x89PNG")
    assert tuple(draw(scene()[..., 0], found)[50, 16]) == colour(0)


@pytest.mark.parametrize("scale", [1, 4])
def test_blur_leaves_no_detail_in_the_box_or_its_margin_and_changes_nothing_else(scale):
    before = cv2.resize(cv2.imread(ASTRONAUT), None, fx=scale, fy=scale)
    noise = np.random.default_rng(0).integers(-40, 41, before.shape)
    after, other = before.copy(), np.uint8((before + noise).clip(0, 255))
    for pixels in (after, other):
        blur(pixels, np.float32([(180, 70, 280, 170), (-50, -50, -20, -20)]) * scale)
    hidden = np.s_[55 * scale : 185 * scale, 165 * scale : 295 * scale]
    assert np.abs(after[hidden].astype(int) - other[hidden]).mean() < 2
    assert np.abs(np.diff(after[hidden].astype(int), axis=1)).max() <= 10
    after[hidden] = before[hidden]
    np.testing.assert_array_equal(after, before)
