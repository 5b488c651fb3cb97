"""The SSD head."""

from dataclasses import replace
from typing import get_args

from detect.graph.ssd import BoxCoding, DecodeBoxes, PriorBox
from detect.runtime.step import Step, rule
from detect.runtime.structs import pack
from detect.runtime.tensor import Tensor


@rule(PriorBox, "rows")
def prior_box(op: PriorBox, step: Step, y: Tensor, *inputs: Tensor) -> None:
    shapes = [tensor.shape for tensor in inputs]
    lengths = map(float, (op.offset, *op.steps(*shapes), *op.image(*shapes), *op.variances))
    grid = pack(shapes[0][3], len(op.sides), op.clip, *lengths)
    priors = _by_prior(y)
    step.launch("prior_box", step.grid(priors.shape[1]), priors, step.table("sides", op.sides).storage, grid)


@rule(DecodeBoxes, "rows")
def decode_boxes(op: DecodeBoxes, step: Step, y: Tensor, offsets: Tensor, priors: Tensor) -> None:
    y, offsets = _by_class(y), _by_class(offsets)
    grid = step.grid(y.shape[0] * y.shape[1], y.shape[2])
    coding = get_args(BoxCoding).index(op.coding)
    step.launch("decode_boxes", grid, y, offsets, _by_prior(priors), coding, op.use_variances)


def _by_prior(priors: Tensor) -> Tensor:
    _, half, value = priors.strides
    return replace(priors, shape=(2, priors.shape[2] // 4, 4), strides=(half, 4 * value, value))


def _by_class(boxes: Tensor) -> Tensor:
    if len(boxes.shape) == 4:
        return boxes
    return replace(boxes, shape=(*boxes.shape[:2], 1, 4), strides=(*boxes.strides[:2], 0, boxes.strides[2]))
