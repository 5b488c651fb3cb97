"""The two stages of Faster R-CNN."""

from detect.graph.rcnn import NO_SCORE, DecodeAnchors, DecodeRois, Rois
from detect.runtime.step import Step, rule
from detect.runtime.tensor import Tensor


@rule(DecodeAnchors, "rows")
def decode_anchors(op: DecodeAnchors, step: Step, y: Tensor, *inputs: Tensor) -> None:
    grid = step.grid(y.shape[0] * y.shape[1] // len(op.sides), len(op.sides))
    settings = map(float, (op.centre, op.stride, op.min_size, NO_SCORE))
    step.launch("decode_anchors", grid, y, *inputs, step.table("sides", op.sides).storage, *settings)


@rule(Rois, "rows")
def rois(op: Rois, step: Step, y: Tensor, kept: Tensor) -> None:
    step.launch("list_rois", step.grid(y.shape[0]), y, kept)


@rule(DecodeRois, "rows")
def decode_rois(op: DecodeRois, step: Step, y: Tensor, *inputs: Tensor) -> None:
    step.launch("decode_rois", step.grid(y.shape[0] * y.shape[1], y.shape[2]), y, *inputs, NO_SCORE)
