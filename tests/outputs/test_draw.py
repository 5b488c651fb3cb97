import numpy as np
import pytest

from detect import Detections, draw
from detect.outputs.fonts import font_for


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
