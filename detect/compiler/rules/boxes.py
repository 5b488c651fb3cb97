"""Decoding boxes: YOLO, SSD and Faster R-CNN."""

from dataclasses import replace

import numpy as np

from detect.compiler import structs
from detect.compiler.emitter import Emitter, Rule
from detect.compiler.tensor import Tensor
from detect.graph.rcnn import NO_SCORE, DecodeAnchors, DecodeRois, Rois
from detect.graph.ssd import DecodeBoxes, PriorBox
from detect.graph.yolo import Region


def region(op: Region, emitter: Emitter, y: Tensor, *inputs: Tensor) -> None:
    space = op.anchor_space(*(tensor.shape for tensor in inputs))
    anchors = emitter.table(space, np.divide(op.anchors, space[::-1])).storage
    activation = structs.CLASS_ACTIVATIONS[op.class_activation]
    thresholds = emitter.adjustable(structs.thresholds_struct(op.threshold))
    settings = float(op.scale_xy), thresholds, float(op.min_objectness)
    grid = emitter.vector_grid(y.shape[0] * y.shape[1], y.shape[2] - 5)
    emitter.launch(
        "region", grid, y, emitter.channels_last(inputs[0]), anchors, len(op.anchors), activation, *settings
    )


def prior_box(op: PriorBox, emitter: Emitter, y: Tensor, *inputs: Tensor) -> None:
    shapes = [tensor.shape for tensor in inputs]
    (step_y, step_x), (height, width) = op.steps(*shapes), op.image(*shapes)
    derived = {"step_y": step_y, "step_x": step_x, "height": height, "width": width}
    grid = structs.PRIOR_GRID(**vars(op), **derived, columns=shapes[0][3], boxes_per_cell=len(op.sides))
    priors = _by_prior(y)
    emitter.launch(
        "prior_box", emitter.grid(priors.shape[1]), priors, emitter.table("sides", op.sides).storage, grid
    )


def decode_boxes(op: DecodeBoxes, emitter: Emitter, y: Tensor, offsets: Tensor, priors: Tensor) -> None:
    y, offsets = by_class(y), by_class(offsets)
    grid = emitter.grid(y.shape[0] * y.shape[1], y.shape[2])
    coding = structs.BOX_CODINGS[op.coding]
    emitter.launch("decode_boxes", grid, y, offsets, _by_prior(priors), coding, op.use_variances)


def _by_prior(priors: Tensor) -> Tensor:
    _, half, value = priors.strides
    return replace(priors, shape=(2, priors.shape[2] // 4, 4), strides=(half, 4 * value, value))


def by_class(boxes: Tensor, classes: int = 1) -> Tensor:
    """Boxes as (batch, boxes, classes, 4), whether or not each class has its own."""
    if len(boxes.shape) == 4:
        return boxes
    return replace(
        boxes, shape=(*boxes.shape[:2], classes, 4), strides=(*boxes.strides[:2], 0, boxes.strides[2])
    )


def decode_anchors(op: DecodeAnchors, emitter: Emitter, y: Tensor, *inputs: Tensor) -> None:
    grid = emitter.grid(y.shape[0] * y.shape[1] // len(op.sides), len(op.sides))
    settings = map(float, (op.centre, op.stride, op.min_size, NO_SCORE))
    emitter.launch("decode_anchors", grid, y, *inputs, emitter.table("sides", op.sides).storage, *settings)


def rois(op: Rois, emitter: Emitter, y: Tensor, kept: Tensor, boxes: Tensor) -> None:
    emitter.launch("list_rois", emitter.grid(y.shape[0]), y, kept, by_class(boxes))


def decode_rois(op: DecodeRois, emitter: Emitter, y: Tensor, *inputs: Tensor) -> None:
    emitter.launch("decode_rois", emitter.grid(y.shape[0] * y.shape[1], y.shape[2]), y, *inputs, NO_SCORE)


RULES = {
    Region: Rule(region, "rows"),
    PriorBox: Rule(prior_box, "rows"),
    DecodeBoxes: Rule(decode_boxes, "rows"),
    DecodeAnchors: Rule(decode_anchors, "rows"),
    Rois: Rule(rois, "rows"),
    DecodeRois: Rule(decode_rois, "rows"),
}
