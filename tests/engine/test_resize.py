import numpy as np
import pytest

from detect.compiler.resize import Rectangle
from detect.graph.graph import Graph
from detect.graph.movement import Reshape
from detect.graph.preprocessing import IMAGE, Preprocessing
from detect.runtime.executor import Executor
from detect.runtime.photos import PhotoRunner
from tests.agreement import assert_close
from tests.reference.resize import network_image

MEAN, SCALE = (10.0, 20.0, 30.0), (1.0, 0.5, 2.0)


def photo(height, width):
    return np.random.default_rng(height).integers(0, 256, (height, width, 3), np.uint8)


def resized(device, preprocessing, photos, is_rgb=False, **how):
    graph = Graph({IMAGE: (1, 1 if preprocessing.channels == "gray" else 3, *preprocessing.size)}, ("y",))
    graph.add("y", Reshape((0, 0, 0, 0)), IMAGE)
    runner = PhotoRunner(Executor(graph, device), preprocessing)
    parts = [part for pixels in photos for part in runner.upload(pixels, is_rgb, **how)]
    return runner.collect(runner.submit(parts, len(parts), None))["y"]


@pytest.mark.parametrize("size", [(1, 1), (1, 7), (5, 1), (2, 2), (9, 4), (13, 31), (70, 23), (3, 500)])
@pytest.mark.parametrize(
    "preprocessing",
    [
        Preprocessing((9, 14), "rgb", MEAN, SCALE),
        Preprocessing((12, 11), "bgr", MEAN, SCALE, "letterbox"),
        Preprocessing((8, 16), "gray", MEAN, SCALE, "letterbox_rounded", 114),
    ],
    ids=lambda preprocessing: preprocessing.fit,
)
def test_against_the_reference(device, preprocessing, size):
    pixels = photo(*size)
    assert_close(resized(device, preprocessing, [pixels]), network_image(preprocessing, pixels), 1e-6)


def test_zoom(device):
    preprocessing, pixels = Preprocessing((66, 70), "bgr", MEAN, fit="zoom"), photo(31, 40)
    assert_close(resized(device, preprocessing, [pixels]), network_image(preprocessing, pixels), 1e-6)


@pytest.mark.parametrize("copy", [False, True])
def test_a_batch_of_views_of_different_sizes(device, copy):
    preprocessing = Preprocessing((6, 7))
    photos = [photo(40, 9), photo(12, 30)[::2, 5:20], photo(5, 8)[..., ::-1], np.asfortranarray(photo(8, 3))]
    expected = np.concatenate([network_image(preprocessing, pixels[..., ::-1]) for pixels in photos])
    assert_close(resized(device, preprocessing, photos, is_rgb=True, copy=copy, overlap=True), expected, 1e-6)


def test_rectangles_of_one_upload(device):
    preprocessing, pixels = Preprocessing((6, 7), fit="letterbox"), photo(40, 33)
    rectangles = [Rectangle(0, 0, (40, 33)), Rectangle(31, 20, (9, 13)), Rectangle(5, 32, (20, 1))]
    crops = [pixels[top : top + height, left : left + width] for top, left, (height, width) in rectangles]
    expected = np.concatenate([network_image(preprocessing, crop) for crop in crops])
    assert_close(resized(device, preprocessing, [pixels], rectangles=rectangles), expected, 1e-6)


def test_the_reference_resizes_as_opencv_does():
    cv2 = pytest.importorskip("cv2")
    pixels = photo(37, 11)
    expected = cv2.resize(pixels.astype(np.float32), (20, 15)).transpose(2, 0, 1)[None]
    assert_close(network_image(Preprocessing((15, 20), "bgr"), pixels), expected, 1e-5)
