"""Exports from Ultralytics' package and from its older yolov5 repository."""

from contextlib import suppress
from dataclasses import replace

from detect.errors import ModelError
from detect.graph.algebra import Reduce
from detect.graph.editor import Foreign, Symbol, upstream
from detect.graph.elementwise import Binary
from detect.graph.movement import Concat, Slice, Transpose
from detect.graph.nms import Nms
from detect.graph.op import require, show
from detect.graph.tracing import Mismatch, expect
from detect.heads import yolov5, yolov8
from detect.heads.head import Backbone, Head, InputFormat

INPUT = InputFormat("rgb", (0, 0, 0), (1 / 255,) * 3, "letterbox_rounded", fill=114.0)


def recognise(backbone: Backbone, *, is_certain: bool = False) -> Head:
    """By its metadata, or by its head, since tools that rewrite a model often drop the metadata."""
    metadata = backbone.metadata
    is_certain |= metadata.is_ultralytics
    output, *others = backbone.outputs.values()
    predictions, tail = _before_tail(output) if is_certain else (output, None)
    expect(predictions.shape and (is_certain or not others))
    head = _fused_head(predictions, backbone.image)
    expect(head or is_certain)
    require(predictions.ndim != 2, "This is a classifier; detect runs box detectors only.")
    require(
        all(other.ndim != 4 for other in others),
        "This is a segmentation model; detect runs box detectors only.",
    )
    require(head or not tail, "The model's head is unfamiliar. Export it without built-in NMS or top-k.")
    names = metadata.names
    head = head or _plain_head(predictions, names)
    classes = head.scores.shape[2]
    if names and len(names) != classes:
        raise ModelError(f"The model names {len(names)} classes, but scores {classes}.")
    nms = tail or (Nms(1.0) if metadata.is_end_to_end else head.nms)
    return replace(head, nms=nms, input=INPUT, labels=names)


def _fused_head(predictions: Symbol, image: Symbol) -> Head | None:
    for generation in (yolov8, yolov5):
        with suppress(Mismatch):
            head: Head = generation.fused_head(predictions, image)
            return head
    return None


def _plain_head(predictions: Symbol, names: tuple[str, ...] | None) -> Head:
    """Boxes and scores from the output as it is: (4 + classes, boxes), or yolov5's (boxes, 5 + classes)."""
    unfamiliar = f"The model's output of {show(predictions.shape)} is not boxes with a score for each class."
    require(predictions.ndim == 3, unfamiliar)
    _, rows, columns = predictions.shape
    if columns == 5 + len(names) if names else rows > columns > 5:
        scores = predictions.then(Slice(2, 5)).then(Binary("mul"), predictions.then(Slice(2, 4, 5)))
        return Head(predictions.then(Slice(2, 0, 4)), scores, yolov5.NMS)
    require(rows == 4 + len(names) if names else rows > 4, unfamiliar)
    predictions = predictions.then(Transpose((0, 2, 1)))
    nms = replace(yolov8.NMS, box_format="cxcywh")
    return Head(predictions.then(Slice(2, 0, 4)), predictions.then(Slice(2, 4)), nms)


def _before_tail(output: Symbol) -> tuple[Symbol, Nms | None]:
    """The predictions before any built-in top-k or NMS, and the Nms that does its work.

    Either tail starts by cutting the class scores out of the predictions, and taking the best of each box.
    """
    tensors = upstream([output])
    foreign = {op.name: tensor for tensor in tensors if isinstance(op := tensor.op, Foreign)}
    if foreign.keys().isdisjoint({"TopK", "NonMaxSuppression"}):
        return output, None
    match [tensor.inputs[0] for tensor in tensors if isinstance(tensor.op, Reduce)]:
        case [*_, Symbol(Slice(), [Symbol(Transpose(), [Symbol(Concat()) as predictions])])]:
            pass
        case _:
            return output, None
    if not (nms := foreign.get("NonMaxSuppression")):
        return predictions, Nms(1.0, best_class_only="ArgMax" in foreign)
    assert isinstance(nms.op, Foreign)
    iou = nms.op.constants.get(3)
    if iou is None or iou.size != 1 or not 0 <= iou.item() <= 1:
        raise ModelError("The model's built-in NMS has no fixed threshold. Export it without nms=True.")
    require(
        foreign.get("ArgMax") in upstream(nms.inputs[:1]),
        "The model's built-in NMS ignores classes, which is not supported. Export it without agnostic_nms.",
    )
    return predictions, Nms(float(iou.item()), best_class_only=True)
