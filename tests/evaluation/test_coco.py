"""COCO AP, from the label file to the report, against pycocotools."""

import json
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from detect import Detections
from detect.evaluation import evaluate, read_dataset
from detect.timing import Timing

CATEGORIES = {4: "motorcycle", 17: "cat", 18: "dog", 90: "toothbrush"}  # the last is never labelled
MODEL_CLASSES = {"dog": 18, "toothbrush": 90, "motorbike": 4, "cat": 17}
PHOTOS, WIDTH, HEIGHT = 12, 400, 320


def scene(random, image):
    """COCO annotations, and detections that are near them, repeated, misnamed or invented."""
    boxes = np.hstack([random.uniform(0, 120, (6, 2)), 200 * random.uniform(0.2, 1, (6, 1)) ** [2, 2.2]])
    classes = random.choice([0, 2, 3], 6)
    ids = np.array(list(MODEL_CLASSES.values()))
    labels = [
        {"image_id": image, "category_id": category, "bbox": box, "area": 0.7 * box[2] * box[3], "iscrowd": 0}
        for category, box in zip(ids[classes].tolist(), boxes.tolist(), strict=True)
    ]
    labels[0]["iscrowd"] = image % 2
    near = random.integers(6, size=15)
    guesses = (boxes[near] * random.normal(1, 0.06, (15, 4))).round()
    guesses[:, 2:] += guesses[:, :2]
    named = np.where(random.random(15) < 0.8, classes[near], random.integers(4, size=15))
    return labels, Detections(guesses, np.sort(random.random(15))[::-1].round(1), named, list(MODEL_CLASSES))


@pytest.fixture
def scenes(tmp_path):
    random = np.random.default_rng(0)
    for image in range(PHOTOS):
        cv2.imwrite(str(tmp_path / f"{image}.png"), np.full((HEIGHT, WIDTH, 3), image, np.uint8))
    return [scene(random, image) for image in range(PHOTOS)]


def replaying(scenes):
    """A detector that knows each photo by its shade of grey."""
    return SimpleNamespace(
        names=list(MODEL_CLASSES),
        settings={"classes": None},
        timing=Timing(),
        map=lambda photos: (scenes[pixels[0, 0, 0]][1] for pixels in photos),
    )


def write_coco(path, scenes):
    labels = [label for labels, _ in scenes for label in labels]
    content = {
        "images": [{"id": image, "file_name": f"{image}.png"} for image in reversed(range(PHOTOS))],
        "categories": [{"id": number, "name": name} for number, name in CATEGORIES.items()],
        "annotations": [label | {"id": number} for number, label in enumerate(labels, 1)],
    }
    path.write_text(json.dumps(content | {"info": {}}))
    return path


def pycocotools_figures(path, scenes):
    ids, truth = list(MODEL_CLASSES.values()), COCO(path)
    results = [
        {"image_id": image, "category_id": ids[index], "bbox": [*box[:2], *box[2:] - box[:2]], "score": score}
        for image, (_, found) in enumerate(scenes)
        for box, score, index in zip(found.xyxy, found.confidence, found.class_id, strict=True)
    ]
    evaluation = COCOeval(truth, truth.loadRes(results), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    assert all(0.02 < figure < 0.98 for figure in evaluation.stats[:6])
    return pytest.approx(100 * evaluation.stats[:6], abs=1e-6)


def test_coco_file(scenes, tmp_path):
    path = write_coco(tmp_path / "labels.json", scenes)
    report = evaluate(replaying(scenes), read_dataset(path))
    assert [row.name for row in report.classes] == ["motorcycle", "cat", "dog"]
    assert list(report.means.values()) == pycocotools_figures(path, scenes)


def test_yolo_labels(scenes, tmp_path):
    (tmp_path / "classes.txt").write_text("\n".join(CATEGORIES.values()))
    for image, (labels, found) in enumerate(scenes):
        found.confidence[:] -= image / 1000  # the two formats list photos in different orders
        lines = []
        for label in labels:
            left, top, width, height = label["bbox"]
            label.update(iscrowd=0, area=width * height)
            box = np.divide([left + width / 2, top + height / 2, width, height], [WIDTH, HEIGHT] * 2)
            lines.append(" ".join(map(str, [list(CATEGORIES).index(label["category_id"]), *box])))
        (tmp_path / f"{image}.txt").write_text("\n".join(lines))
    report = evaluate(replaying(scenes), read_dataset(tmp_path))
    assert list(report.means.values()) == pycocotools_figures(write_coco(tmp_path / "x.json", scenes), scenes)
