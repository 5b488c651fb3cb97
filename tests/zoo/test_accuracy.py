"""Trained models, from file to final boxes, against the labels of 100 VOC2007 test photos."""

import numpy as np
import pytest

from detect import Detector
from detect.evaluation import evaluate, read_dataset
from detect.formats.files import has_suffix


@pytest.fixture(scope="module")
def voc100(shared_data):
    return read_dataset(shared_data / "voc100")


def weights_in(folder):
    return next(path for path in folder.iterdir() if has_suffix(path, (".weights", ".caffemodel", ".onnx")))


def mean_ap(model, dataset, **options):
    return evaluate(Detector(model, conf=dataset.confidence, **options), dataset).map


def test_yolov3_tiny_scores_what_opencv_scores_even_with_the_common_cfg(real_models, voc100, tmp_path):
    """MobileNet-SSD and YOLO-LITE are scored in cli/test_eval.py."""
    weights, cfg = weights_in(real_models / "yolov3-tiny"), tmp_path / "common.cfg"
    cfg.write_text(weights.with_suffix(".cfg").read_text().replace("mask = 1,2,3", "mask = 0,1,2"))
    assert mean_ap(weights, voc100, network=cfg) == pytest.approx(63.7, abs=0.5)


def test_yolo_fastest_finds_voc_objects(real_models, voc100):
    """It has no outside figure for these photos, so the bound is just under detect's own."""
    assert mean_ap(weights_in(real_models / "yolo-fastest-1.1"), voc100) > 50


@pytest.mark.parametrize("head", ["yolo", "ssd", "rcnn"])
def test_built_in_models_do_no_worse_than_on_the_whole_test_set(voc100, head):
    assert mean_ap(f"builtin-{head}", voc100) > 74


@pytest.mark.parametrize(
    "name", ["intel-face-0044", "res10-face", "ultraface-rfb-320", "yoloface-500k-v2", "yuface-v1"]
)
def test_faces_lie_at_the_top_of_labelled_people(real_models, voc100, name):
    """VOC labels no faces, but a face is within a person's box, and starts in its top third."""
    detector, person = Detector(weights_in(real_models / name), conf=0.6), voc100.names.index("person")
    on_a_person = []
    for photo in voc100.photos:
        people = np.reshape([label.xyxy for label in photo.labels if label.class_id == person], (-1, 4))
        for face in detector(photo.path).xyxy:
            overlap = np.minimum(face[2:], people[:, 2:]) - np.maximum(face[:2], people[:, :2])
            is_within = overlap.clip(0).prod(axis=1) > 0.8 * np.prod(face[2:] - face[:2])
            is_at_top = face[1] - people[:, 1] < (people[:, 3] - people[:, 1]) / 3
            on_a_person.append((is_within & is_at_top).any())
    assert len(on_a_person) >= 35
    assert np.mean(on_a_person) > 0.85
