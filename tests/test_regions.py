import cv2
import numpy as np
import pytest

from detect import Detections
from detect.errors import InputError
from detect.regions import Points, Zones


def standing_at(points):
    x, y = np.float32(points).T
    count = len(points)
    return Detections(np.stack([x - 2, y - 9, x + 2, y], 1), np.ones(count, "f"), np.zeros(count, int), ["a"])


@pytest.mark.parametrize(
    "spec",
    ["0,50,200,50", "0%,50%,100%,50%", " 0, 50  100%;50.0 ", "(0,50),(200,50)", [(0, 50), (200, "50%")]],
)
def test_ways_to_write_a_line(spec):
    assert Points.parse(spec, "line").in_pixels(200, 100).tolist() == [[0, 50], [200, 50]]


@pytest.mark.parametrize("shape", ["line", "zone"])
@pytest.mark.parametrize(
    "spec",
    [
        *["", "1,2,3", "1,2,3,4,5", "a,b,c,d", "nan,1,2,3", "1e99,1,2,3", "5,5,5,5", "1,1,2,2,3,3"],
        *["300,0,400,50", "-9,-9,-1,-1", "200,0,250,50", "0.1,0.2,0.9,0.8", "0,101%,100%,120%"],
    ],
)
def test_mistakes_are_shown_the_right_form(spec, shape):
    with pytest.raises(InputError, match="X1,Y1,X2,Y2"):
        Points.parse(spec, shape).in_pixels(200, 100)


def test_a_zone_may_surround_the_picture_but_not_skirt_it():
    assert len(Zones(["-50,-50,999,999"]).keep(standing_at([(5, 20)]), 200, 100)) == 1
    with pytest.raises(InputError, match="outside the picture, which is 200×100"):
        Zones(["-50,10,10,-50,-50,-50"]).keep(standing_at([(5, 20)]), 200, 100)


def test_an_object_stands_where_its_feet_are_in_any_zone():
    found = standing_at([(10, 100), (10, 55), (10, 45), (190, 20), (100, 20)])
    kept = Zones(["0,50%,100%,100%", "200,0,180,30"]).keep(found, 200, 100)
    np.testing.assert_array_equal(kept.xyxy, found.xyxy[[0, 1, 3]])
    assert len(Zones(["0,0,9,9"]).keep(found[:0], 200, 100)) == 0


def test_a_concave_polygon_holds_what_opencv_says():
    polygon = np.float32([(10, 10), (190, 20), (100, 50), (180, 95), (20, 80)])
    feet = np.random.default_rng(0).uniform(1, [199, 99], (500, 2))
    inside = [cv2.pointPolygonTest(polygon, (x, y - 0.5), False) > 0 for x, y in feet]
    found = standing_at(feet)
    np.testing.assert_array_equal(Zones([polygon]).keep(found, 200, 100).xyxy, found.xyxy[inside])
