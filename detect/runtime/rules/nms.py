"""Non-maximum suppression."""

from dataclasses import replace

import numpy as np

from detect.graph.nms import Nms
from detect.graph.op import ceil_div
from detect.runtime.step import Grid, Step, rule
from detect.runtime.structs import pack
from detect.runtime.tensor import Tensor

_CHUNK = 1024  # as in the kernels
_MAX_ROUNDS = 256
_GROUP = 256  # the most that every GPU grants to kernels with this many registers
_NVIDIA_GROUP = 512


@rule(Nms, "rows")
def nms(op: Nms, step: Step, y: Tensor, boxes: Tensor, scores: Tensor) -> None:
    batch, count, classes = scores.shape
    scores = step.owned(scores)
    if len(boxes.shape) == 3:
        boxes = replace(boxes, shape=(*scores.shape, 4), strides=(*boxes.strides[:2], 0, boxes.strides[2]))
    listed = count if op.best_class_only else count * classes
    keys = step.scratch(batch, listed, 2).storage
    progress = step.constant("progress", (batch, 6), lambda _: None, np.int32).storage
    is_wanted = np.ones(classes) if op.classes is None else np.isin(np.arange(classes), op.classes)
    wanted = step.table("wanted", is_wanted, np.int32).storage
    confidence = float(op.confidence)
    grid = step.vector_grid(batch * count, 1 if op.best_class_only else classes)
    step.launch("nms_collect", grid, keys, progress, scores, wanted, confidence, op.best_class_only)

    width = step.traits.width
    kept = step.scratch(batch, ceil_div(y.shape[1], width), 5, width).storage
    states = step.scratch(batch, classes, 2).storage
    top_k = listed if op.top_k is None or op.top_k >= count else op.top_k
    settings = pack(
        *map(float, (op.iou, op.eta, op.diou_beta or 0, op.inclusive)), op.box_format == "cxcywh", top_k
    )
    shared = y, boxes, keys, progress, listed, kept, settings
    group = step.group_size(_NVIDIA_GROUP if step.traits.nvidia_capability else _GROUP)
    grid = Grid((batch * group,), (group,))
    # Counts and thresholds that go by class are nms_suppress's alone.
    if y.shape[1] > _CHUNK and top_k == listed and op.eta == 1 and op.iou < 1:
        words = 32 + (1 if step.traits.is_cpu else 32)
        rounds = step.scratch(batch, _CHUNK, 5 + 4 + 2 + words).storage
        for _ in range(min(ceil_div(listed, _CHUNK * 7 // 8), _MAX_ROUNDS)):
            step.launch("nms_select", grid, *shared, rounds)
            step.launch("nms_compare", step.grid(batch * words * 32, 32), *shared, rounds)
            step.launch("nms_resolve", grid, *shared, rounds)
    step.launch("nms_suppress", grid, *shared, states)
