"""COCO AP, from the label file to the report, against pycocotools."""

import json
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from detect import Detections
from detect.evaluation import evaluate, evaluate_saved, read_dataset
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
        map=lambda photos, **_: (scenes[pixels[0, 0, 0]][1] for pixels in photos),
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


def coco_results(scenes):
    ids = list(MODEL_CLASSES.values())
    return [
        {"image_id": image, "category_id": ids[index], "bbox": [x1, y1, x2 - x1, y2 - y1], "score": score}
        for image, (_, found) in enumerate(scenes)
        for (x1, y1, x2, y2), score, index in zip(
            found.xyxy.tolist(), found.confidence.tolist(), found.class_id, strict=True
        )
    ]


def pycocotools_matches(path, results):
    truth = COCO(path)
    evaluation = COCOeval(truth, truth.loadRes(results), "bbox")
    evaluation.evaluate()
    return evaluation


def pycocotools_figures(path, scenes):
    evaluation = pycocotools_matches(path, coco_results(scenes))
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


def test_results_in_cocos_own_format_need_no_photos(scenes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    path = write_coco(folder / "labels.json", scenes)
    (folder / "results.json").write_text(json.dumps(coco_results(scenes)[::-1]))
    for _, found in scenes:  # of equal scores, the first in the file comes first
        for column in (found.xyxy, found.confidence, found.class_id):
            column[:] = column[::-1].copy()
    report = evaluate_saved(folder / "results.json", read_dataset(path, needs_photos=False))
    assert list(report.means.values()) == pycocotools_figures(path, scenes)


def pycocotools_counts(path, scenes, conf, categories):
    """For each photo: right boxes, false boxes and missed objects, at an IoU of 0.5."""
    evaluation = pycocotools_matches(path, [row for row in coco_results(scenes) if row["score"] > conf])
    counts = np.zeros((PHOTOS, 3), int)
    for cell in filter(None, evaluation.evalImgs):
        if cell["aRng"] == evaluation.params.areaRng[0] and cell["category_id"] in categories:
            is_right = cell["dtMatches"][0][~cell["dtIgnore"][0].astype(bool)] > 0
            missed = (cell["gtMatches"][0] == 0) & (cell["gtIgnore"] == 0)
            counts[cell["image_id"]] += is_right.sum(), (~is_right).sum(), missed.sum()
    return counts


def test_precision_recall_and_the_best_f1(scenes, tmp_path):
    path = write_coco(tmp_path / "labels.json", scenes)
    report = evaluate(replaying(scenes), read_dataset(path))

    def figures(conf, categories):
        right, false, missed = pycocotools_counts(path, scenes, conf, categories).sum(0)
        return 100 * right / np.array([right + false, right + missed, right + (false + missed) / 2])

    for row, categories in zip(
        [*report.classes, report.overall], [[4], [17], [18], [4, 17, 18]], strict=True
    ):
        assert row.best[:3] == pytest.approx(figures(row.best.best_conf, categories))
        assert row.best.f1 == pytest.approx(
            max(figures(conf, categories)[2] for conf in np.arange(0.05, 0.9, 0.1))
        )

    counts = pycocotools_counts(path, scenes, report.best.best_conf, [4, 17, 18])
    listed = {int(photo.path.stem): photo.as_json() for photo in report.worst_photos}
    assert list(listed) == sorted(range(PHOTOS), key=lambda image: -counts[image, 1:].sum())
    for image, row in listed.items():
        assert [row["found"], row["false"], row["missed"]] == counts[image].tolist()
    for row in report.classes:
        assert (
            sum(count for (label, _), count in report.confusions.items() if label == row.name) == row.objects
        )
