"""Any export with Ultralytics' outputs. A head that is not one of the usual two runs as it is written."""

from contextlib import suppress
from dataclasses import replace

from detect.graph.editor import refuse_foreign
from detect.graph.elementwise import Binary
from detect.graph.movement import Slice, Transpose
from detect.graph.nms import GatherKept, Nms
from detect.graph.op import require, show
from detect.graph.tracing import Mismatch
from detect.heads import yolov5, yolov8
from detect.heads.head import YOLO_INPUT, Backbone, Head


def head(backbone: Backbone) -> Head:
    for recognise in (yolov8.recognise, yolov5.recognise):
        with suppress(Mismatch):
            return recognise(backbone)
    return as_written(backbone)


def as_written(backbone: Backbone) -> Head:
    """From (4 + classes, boxes), or yolov5's (boxes, 5 + classes). Keypoints or mask weights may follow."""
    metadata, predictions = backbone.metadata, backbone.predictions
    rows = predictions.tensors[0]
    refuse_foreign([rows])
    require(rows.ndim != 2, "This is a classifier; detect runs box detectors only.")
    require(
        not predictions.selection, "The model's head is unfamiliar. Export it without built-in NMS or top-k."
    )
    unfamiliar = f"The model's output of {show(rows.shape)} is not boxes with a score for each class."
    require(rows.ndim == 3, unfamiliar)
    require(not backbone.is_undecoded, f"{unfamiliar} Its boxes are not decoded.")
    points, values = metadata.keypoints or (0, 3)
    extra = sum(predictions.mask_depths) + points * values
    _, height, width = rows.shape
    has_objectness = width == 5 + len(metadata.names) + extra if metadata.names else height > width > 5
    rows = rows if has_objectness else rows.then(Transpose((0, 2, 1)))
    first, stop = 4 + has_objectness, rows.shape[2] - extra
    require(stop == first + len(metadata.names) if metadata.names else stop > first, unfamiliar)
    require(values == 3, "The model's keypoints are unfamiliar.")

    scores = rows.then(Slice(2, first, stop))
    if has_objectness:
        scores = scores.then(Binary("mul"), rows.then(Slice(2, 4, 5)))
    nms = replace(yolov5.NMS if has_objectness else yolov8.NMS, box_format="cxcywh")
    found = Head(
        rows.then(Slice(2, 0, 4)),
        scores,
        Nms(1.0) if metadata.is_end_to_end else nms,
        family="Ultralytics",
        input=YOLO_INPUT,
        is_verified=False,
    )
    if not points:
        return found
    return replace(found, keypoints=lambda kept: kept.then(GatherKept(), rows.then(Slice(2, stop))))
