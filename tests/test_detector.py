from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from detect import DetectError, Detector
from detect.errors import DeviceMemoryError, InputError
from detect.media.photos import read_photo
from tests.conftest import ROOT

PHOTO = ROOT / "examples/astronaut.jpg"
SMALL = {"imgsz": 160, "conf": 0.02}


@pytest.fixture(scope="module")
def pixels():
    return np.ascontiguousarray(read_photo(PHOTO).pixels)


@pytest.fixture(scope="module")
def detector():
    return Detector(**SMALL)


@pytest.fixture(scope="module")
def photos(pixels):
    return [pixels[10 * i :, : 500 - 30 * i] for i in range(7)]


def assert_same(found, expected):
    assert found.labels == expected.labels
    np.testing.assert_allclose(found.confidence, expected.confidence, atol=1e-4)
    np.testing.assert_allclose(found.xyxy, expected.xyxy, atol=0.05)


def test_a_path_and_arrays_in_either_order_agree(detector, pixels):
    found = detector(PHOTO)
    assert found.labels[0] == "person"
    assert (np.diff(found.confidence) <= 0).all()
    assert (found.xyxy >= 0).all() and (found.xyxy <= 512).all()
    assert_same(detector(pixels), found)
    assert_same(detector(pixels[..., ::-1].copy(), order="rgb"), found)


@pytest.mark.parametrize("batch", [1, 4])
def test_map_gives_each_photo_its_own_result(detector, photos, batch):
    for found, photo in zip(Detector(**SMALL, batch=batch).map(photos), photos, strict=True):
        assert_same(found, detector(photo))


@pytest.mark.parametrize("batch", [1, 3])
def test_map_with_one_array_used_again_and_again(detector, pixels, batch):
    frames = [np.roll(pixels, 60 * shift, 1) for shift in range(5)]

    def camera():
        frame = np.empty_like(pixels)
        for source in frames:
            frame[...] = source
            yield frame

    for found, frame in zip(Detector(**SMALL, batch=batch).map(camera()), frames, strict=True):
        assert_same(found, detector(frame))


def test_the_users_thresholds_win(detector, pixels):
    every = detector(pixels)
    other = next(label for label in every.labels if label != "person")
    assert_same(Detector(**SMALL, max_det=2)(pixels), every[:2])
    assert_same(Detector(imgsz=160, conf=0.1)(pixels), every[every.confidence > 0.1])
    only = Detector(**SMALL, classes=[other.upper()], max_det=1)(pixels)
    assert_same(only, every[every.labels.index(other)])
    assert len(Detector(**SMALL, iou=1)(pixels)) > len(every)


def test_thresholds_change_later_with_nothing_packed_again(pixels):
    detector = Detector(**SMALL)
    every = detector(pixels)
    plans = dict(detector._runner.executor.plans)
    assert_same(detector(pixels, conf=0.1), every[every.confidence > 0.1])
    assert_same(detector(pixels), every)
    detector.conf, detector.classes = 0.03, "person"
    assert_same(detector(pixels), every[(every.confidence > 0.03) & (every.class_id == every.class_id[0])])
    assert detector.conf == detector.settings["conf"] == 0.03
    assert dict(detector._runner.executor.plans) == plans
    assert_same(next(detector.map([pixels], max_det=2, conf=0.02, classes=None)), every[:2])


def test_what_cannot_change_is_refused(detector):
    with pytest.raises(InputError, match="imgsz cannot change"):
        Detector(detector.model, imgsz=96)
    for name in ("imgsz", "half", "batch", "device", "names", "model"):
        with pytest.raises(AttributeError, match="is fixed"):
            setattr(detector, name, None)
    with pytest.raises(InputError, match="from 0 to 1"):
        detector.conf = 80
    with pytest.raises(TypeError, match="'confidence'"):
        Detector(confidence=0.5)


def test_threads_share_a_detector(photos):
    detector, jobs = Detector(**SMALL), list(zip(photos, [0.02, 0.3] * 4, strict=False)) * 6
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(lambda job: detector(job[0], conf=job[1]), jobs))
    expected = [detector(photo, conf=conf) for photo, conf in jobs[: len(photos)]] * 6
    for found, alone in zip(results, expected, strict=True):
        assert_same(found, alone)


def test_running_out_of_memory_lowers_the_batch(detector, photos, monkeypatch):
    device = detector._device
    monkeypatch.setattr(device, "traits", replace(device.traits, max_buffer=10 << 20))
    crowded = Detector(**SMALL, batch=32)
    for found, photo in zip(crowded.map(photos * 3), photos * 3, strict=True):
        assert_same(found, detector(photo))
    assert 1 < crowded.batch_size < 16
    with pytest.raises(DeviceMemoryError, match="--imgsz"):
        Detector(imgsz=1024)(photos[0])


def test_timing_has_every_call_of_every_op(pixels):
    timed = Detector(**SMALL, timing=True)
    for _ in range(3):
        timed(pixels)
    rows = timed.timing.ops.values()
    assert {"resize", "conv", "reorg", "region", "nms"} <= {row.op for row in rows}
    assert all(row.calls == 3 and row.seconds > 0 for row in rows)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"conf": 25}, "from 0 to 1"),
        ({"conf": float("nan")}, "from 0 to 1"),
        ({"iou": -1}, "from 0 to 1"),
        ({"max_det": 0}, "1 or more"),
        ({"imgsz": (416.5, 0)}, "positive whole number"),
        ({"batch": 0}, "1 or more"),
        ({"mean": (1, 2)}, "one number or three"),
        ({"classes": "persn"}, "Did you mean 'person'"),
        ({"classes": [20]}, "no class '20'"),
        ({"classes": "coco.names"}, "give it to --names"),
    ],
)
def test_bad_settings(options, message):
    with pytest.raises(InputError, match=message):
        Detector(**options)


@pytest.mark.parametrize(
    "image", [None, np.zeros(4, np.uint8), np.zeros((3, 8, 8)), np.zeros((0, 4, 3), np.uint8)]
)
def test_bad_images(detector, image):
    with pytest.raises(InputError, match=r"An image (array )?must"):
        detector(image)


def test_agnostic_keeps_one_box_whatever_the_class():
    from detect.overlaps import iou

    detector = Detector(imgsz=192, conf=0.002, iou=0.5)
    photo = ROOT / "examples/cat.jpg"

    def most_overlap(found):
        return np.triu(iou(found.xyxy[:, None], found.xyxy), 1).max()

    assert most_overlap(detector(photo)) > 0.99 and most_overlap(detector(photo, agnostic=True)) < 0.8


def test_reaching_max_det_is_told():
    detector = Detector(imgsz=192, conf=0.002, max_det=2)
    assert detector(ROOT / "examples/cat.jpg").truncated
    assert not detector(ROOT / "examples/cat.jpg", conf=0.5).truncated


def test_a_size_that_cannot_run_names_the_nearest_that_can():
    with pytest.raises(DetectError, match="5984x4000 or 6016x4000"):
        Detector(imgsz=(4000, 6000))


@pytest.mark.parametrize("model", ["builtin-yolo", "builtin-ssd", "builtin-rcnn"])
def test_maps_decode_to_the_same_boxes_and_features_are_their_means(model):
    from detect import ops
    from detect.feature_maps import backbone_map

    detector, photo = Detector(model, imgsz=192, conf=0.05, features=True), ROOT / "examples/astronaut.jpg"
    found = detector(photo)
    np.testing.assert_allclose(detector.decode(detector.maps(photo), (512, 512)).xyxy, found.xyxy, atol=0.01)
    (backbone,) = detector.maps(photo, [backbone_map(detector.model.graph)]).values()
    inside = ((found.xyxy > 0) & (found.xyxy < 512)).all(
        1
    )  # features come from boxes that are not yet clipped
    rois = np.insert(found.xyxy[inside], 0, 0, 1)
    means = ops.roi_align(backbone, rois, 1, backbone.shape[3] / 512, aligned=True)[..., 0, 0]
    assert inside.any()
    np.testing.assert_allclose(
        found.features[inside], means / np.linalg.norm(means, axis=1)[:, None], atol=1e-4
    )
