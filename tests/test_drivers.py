"""Whole models on the driver that DETECT_DEVICE names, in both forms of the kernels. CI runs this on each."""

import numpy as np
import pyopencl as cl
import pytest

from detect import Detector
from detect.compiler.emitter import Program
from detect.compiler.structs import SEQUENCE_LAYER
from detect.graph.preprocessing import IMAGE, IMAGE_INFO
from detect.graph.thresholds import Thresholds, with_thresholds
from detect.media.photos import read_photo
from detect.runtime import launcher
from detect.zoo.load import load_model
from tests import reference
from tests.conftest import ROOT
from tests.engine import check_op, noise
from tests.engine.test_conv import conv
from tests.reference.resize import network_image
from tests.small_darknet import write_model

ASTRONAUT = np.ascontiguousarray(read_photo(ROOT / "examples/astronaut.jpg").pixels)
CONF, SIZE = 0.3, 96


@pytest.fixture
def detector_on(device, monkeypatch):
    monkeypatch.setattr("detect.runtime.device.open_device", lambda handle: device)
    return lambda model, **options: Detector(model, conf=CONF, **options)


def assert_as_numpy(found, model, pixels):
    size = pixels.shape[:2]
    place = model.preprocessing.place(*size)
    inputs = {IMAGE: network_image(model.preprocessing, pixels), IMAGE_INFO: np.float32([place.info(size)])}
    values = reference.run(with_thresholds(model.graph, Thresholds(CONF, max_det=300)), inputs)
    rows = reference.kept_rows(values)
    assert found.class_id.tolist() == rows[:, 5].tolist() != []
    np.testing.assert_allclose(found.confidence, rows[:, 4], atol=1e-4)
    boxes = place.to_photo(rows[:, :4], size, fractions=model.box_unit == "fraction")
    np.testing.assert_allclose(found.xyxy, boxes, atol=0.05)


@pytest.mark.parametrize("name", ["builtin-yolo", "builtin-ssd", "builtin-rcnn"])
def test_each_head(detector_on, name):
    model = load_model(name, imgsz=SIZE)
    found = detector_on(model)(ASTRONAUT)
    assert "person" in found.labels
    assert_as_numpy(found, model, ASTRONAUT)


def test_arrays_that_must_be_copied(detector_on, tmp_path):
    """A driver may read a shared buffer's values when it is made, as Intel's does unless they are aligned."""
    padded_rows = np.zeros((480, 896, 3), np.uint8)[:, :854]  # as a video decoder gives
    padded_rows[:, 100:612] = ASTRONAUT[:480]
    photos = [ASTRONAUT[3:, 5:400], padded_rows, ASTRONAUT[:, ::-1]]
    yolo = load_model(write_model(tmp_path))
    detector = detector_on(yolo, batch=2)
    for photo, in_a_batch in zip(photos, detector.map(iter(photos)), strict=True):
        assert_as_numpy(in_a_batch, yolo, photo)
        np.testing.assert_allclose(detector(photo).xyxy, in_a_batch.xyxy, atol=0.05)


def test_launching_through_the_dispatch_table(devices, monkeypatch):
    device = devices["gpu"]
    executor = check_op(device, conv(8, 8, 1), x := noise(1, 8, 2, 2))
    expected = executor.run({"x0": -x})["y"]
    executor.launcher._quick_enqueue = launcher.enqueue_without_event(executor.launcher.queue)
    monkeypatch.setattr(cl, "enqueue_nd_range_kernel", None)
    executor.run({"x0": x})
    np.testing.assert_array_equal(executor.run({"x0": -x})["y"], expected)


def test_workers_that_tire_of_waiting_are_counted_once(devices):
    """Else the counters of a sequence are cleared while it runs, as happens on a busy machine."""
    device = devices.get("cpu", devices["gpu"])
    program = device.build(device.program_of("conv_depthwise", Program()), False).result()
    assert ("conv_sequence" in program.kernel_names) == device.is_native
    if device.is_native:
        queue, workers = device.queue(), 3
        counters = np.zeros((2 * (1 + workers) + 1, 16), np.int32)
        counters[0, 0] = -1  # the first layer, of no shares, never ends
        buffer = cl.Buffer(device.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=counters)
        layers = device.allocate(2 * SEQUENCE_LAYER.dtype.itemsize)
        cl.Kernel(program, "conv_sequence")(queue, (1, workers), (1, 1), layers, np.int32(2), buffer)
        cl.enqueue_copy(queue, counters, buffer)
        assert not counters.any()
