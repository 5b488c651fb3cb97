import cv2
import numpy as np
import pytest

from detect.zoo.load import load_model
from detect.zoo.seeded import with_seeded_weights
from tests.agreement import assert_close
from tests.small_darknet import result, tensors, write_model


def test_a_seed_decides_the_weights_and_the_file_holds_the_same(tmp_path):
    written = load_model(write_model(tmp_path))
    seeded = with_seeded_weights(written)
    assert (
        result(seeded) == result(with_seeded_weights(seeded)) != result(with_seeded_weights(seeded, seed=1))
    )
    assert_close(tensors(written)["yolo_3"], tensors(seeded)["yolo_3"])


@pytest.mark.parametrize(
    ("network", "size"),
    [
        ("networks/yolov2-tiny-voc.cfg", 160),
        ("networks/yolov4-tiny.cfg", 160),
        ("models/mobilenet-ssd-voc/MobileNetSSD_deploy.prototxt", 300),
        ("models/res10-face/deploy.prototxt", 160),
    ],
)
def test_maps_stay_near_unit_size_and_few_boxes_pass(shared_data, network, size):
    model = load_model(shared_data / network, imgsz=(size, size), weights="if_present")
    model = with_seeded_weights(model)
    nms = model.nms
    del model.graph.nodes[model.graph.nodes.index(nms) :]
    values = tensors(model, cv2.imread(str(shared_data / "photos/dog.jpg")))
    deviations = [values[node.name].std() for node in model.graph.nodes if node.op.kind == "conv"]
    assert 0.3 < min(deviations) <= max(deviations) < 4
    assert 5 < np.sum(values[nms.inputs[1]] > 0.25) < 200
