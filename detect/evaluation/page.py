"""A report as one HTML file that needs no other: curves, confusions, and the worst photos."""

from base64 import b64encode
from collections import Counter
from importlib.resources import files
from os import PathLike
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from jinja2 import Environment, StrictUndefined

from detect.evaluation.metrics import Curve
from detect.evaluation.report import AP_NAMES, METRIC_NAMES, PhotoErrors, Report, confidence_text, percent
from detect.media.photos import Photo, PhotoError, encode_photo, read_photo
from detect.outputs.text import printable

_PHOTO_SIDE = 720
_CURVE_STEPS = 200
_MATRIX_CLASSES = 30


def write_page(report: Report, path: str | PathLike[str], title: str = "Evaluation") -> None:
    environment = Environment(
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.filters |= {
        "percent": percent,
        "confidence": confidence_text,
        "count": "{:,}".format,
        "precision_by_recall": _precision_by_recall,
        "by_confidence": _by_confidence,
    }
    template = environment.from_string(files(__package__).joinpath("page.html").read_text("utf-8"))
    text = template.render(
        title=title,
        report=report,
        metric_name=METRIC_NAMES[report.metric],
        ap_names=AP_NAMES,
        matrix_names=_most_confused(report),
        photos=[_picture(photo) for photo in report.worst_photos],
    )
    Path(path).write_text(text, "utf-8")


def _polyline(xs: Any, ys: Any) -> str:
    """Fractions as points in a square of 100, whose y axis points down."""
    return " ".join(f"{100 * x:.1f},{100 - 100 * y:.1f}" for x, y in zip(xs, ys, strict=True))


def _precision_by_recall(curve: Curve) -> str:
    """Interpolated, as AP is. It drops to 0 at the highest recall that the model reaches."""
    if not curve.recall.any():
        return ""
    recalls = np.linspace(0, curve.recall[-1], _CURVE_STEPS)
    envelope = np.maximum.accumulate(curve.precision[::-1])[::-1]
    return _polyline([*recalls, recalls[-1]], [*envelope[np.searchsorted(curve.recall, recalls)], 0])


def _by_confidence(curve: Curve, quantity: str) -> str:
    thresholds = np.linspace(0, 1, _CURVE_STEPS + 1)
    kept = np.searchsorted(-curve.confidence, -thresholds)
    return _polyline(thresholds[kept > 0], getattr(curve, quantity)[kept[kept > 0] - 1])


def _most_confused(report: Report) -> list[str]:
    """The classes that the confusion matrix has room for, in the table's order."""
    errors: Counter[str | None] = Counter()
    for (label, box), count in report.confusions.items():
        if label != box:
            errors.update({label: count, box: count})
    names = dict.fromkeys([row.name for row in report.classes] + [box for _, box, _ in report.mix_ups])
    shown = sorted(names, key=lambda name: -errors[name])[:_MATRIX_CLASSES]
    return [name for name in names if name in shown]


def _picture(errors: PhotoErrors) -> dict[str, Any]:
    names = errors.true_positives.names
    boxes = []
    for kind, detections in (("found", errors.true_positives), ("false", errors.false_positives)):
        rows = zip(detections.labels, detections.confidence, detections.xyxy.tolist(), strict=True)
        boxes += [(kind, f"{name} {confidence:.2f}", xyxy) for name, confidence, xyxy in rows]
    boxes += [("missed", names[label.class_id], label.xyxy) for label in errors.missed]
    try:
        photo = read_photo(errors.path)
    except PhotoError as error:  # saved predictions can be scored without their photos
        return errors.as_json() | {"problem": error.cause}
    height, width, _ = photo.pixels.shape
    zoom = min(_PHOTO_SIDE / max(height, width), 1)
    size = max(round(width * zoom), 1), max(round(height * zoom), 1)
    small: Any = cv2.resize(photo.pixels, size, interpolation=cv2.INTER_AREA)
    jpeg = b64encode(encode_photo(Photo(small, photo.profile), ".jpg")).decode()
    return errors.as_json() | {
        "problem": None,
        "width": width,
        "height": height,
        "jpeg": jpeg,
        "boxes": boxes,
    }
