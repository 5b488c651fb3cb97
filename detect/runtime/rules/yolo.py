"""The YOLO head."""

import numpy as np

from detect.graph.yolo import Region
from detect.runtime.step import Step, rule
from detect.runtime.tensor import Tensor


@rule(Region, "rows")
def region(op: Region, step: Step, y: Tensor, *inputs: Tensor) -> None:
    space = op.anchor_space(*(tensor.shape for tensor in inputs))
    anchors = step.table(space, np.divide(op.anchors, space[::-1])).storage
    squash = ("softmax", "sigmoid", "linear").index(op.class_activation)
    settings = float(op.scale_xy), float(op.threshold), float(op.min_objectness)
    grid = step.vector_grid(y.shape[0] * y.shape[1], y.shape[2] - 5)
    step.launch("region", grid, y, step.channels_last(inputs[0]), anchors, len(op.anchors), squash, *settings)
