"""Non-maximum suppression, and gathering what it keeps."""

from detect.compiler import structs
from detect.compiler.emitter import Emitter, Grid, Rule
from detect.compiler.rules.boxes import by_class
from detect.compiler.tensor import Tensor
from detect.graph.nms import GatherDetections, GatherKept, Nms, TopK
from detect.graph.op import ceil_div

_CHUNK = 1024  # as in the kernels
_MAX_ROUNDS = 256
_GROUP = 256  # the most that every GPU grants to kernels with this many registers
_NVIDIA_GROUP = 512


def nms(op: Nms, emitter: Emitter, y: Tensor, kept_count: Tensor, boxes: Tensor, scores: Tensor) -> None:
    batch, count, classes = scores.shape
    scores = emitter.with_slack(scores)
    boxes = by_class(boxes, classes)
    listed = count if op.best_class_only else count * classes
    keys = emitter.scratch(batch, listed, 2).storage
    progress = emitter.constant("progress", (batch, 6), dtype="int32").storage
    thresholds = emitter.adjustable(structs.thresholds_struct(op.confidence, op.iou, op.classes, classes))
    grid = emitter.vector_grid(batch * count, 1 if op.best_class_only else classes)
    emitter.launch("nms_collect", grid, keys, progress, scores, thresholds, op.best_class_only)

    width = emitter.traits.width
    kept = emitter.scratch(batch, ceil_div(y.shape[1], width), 5, width).storage
    states = emitter.scratch(batch, classes, 2).storage
    per_class = listed if op.top_k is None or op.top_k >= count else op.top_k
    derived = {"diou_beta": op.diou_beta or 0, "centred": op.box_format == "cxcywh", "top_k": per_class}
    params = structs.NMS_PARAMS(**vars(op) | derived)
    shared = y, boxes, keys, progress, listed, kept, params, thresholds
    group = emitter.group_size(_NVIDIA_GROUP if emitter.traits.nvidia_capability else _GROUP)
    grid = Grid((batch * group,), (group,))
    # Counts and thresholds that go by class are nms_suppress's alone.
    if y.shape[1] > _CHUNK and per_class == listed and op.eta == 1:
        words = 32 + (1 if emitter.traits.is_cpu else 32)  # the sizes of a Round in nms_many.cl
        rounds = emitter.scratch(batch, _CHUNK, 5 + 4 + 2 + words).storage
        for _ in range(min(ceil_div(listed, _CHUNK * 7 // 8), _MAX_ROUNDS)):
            emitter.launch("nms_select", grid, *shared, rounds)
            emitter.launch("nms_compare", emitter.grid(batch * words * 32, 32), *shared, rounds)
            emitter.launch("nms_resolve", grid, *shared, rounds)
    emitter.launch("nms_suppress", grid, *shared, kept_count, states)


def top_k(op: TopK, emitter: Emitter, y: Tensor, count: Tensor, scores: Tensor) -> None:
    """Suppression in which nothing overlaps, so that any values will do for boxes."""
    nms(Nms(1.0, max_kept=op.k), emitter, y, count, scores.broadcast((*scores.shape[:2], 4)), scores)


def gather_detections(op: GatherDetections, emitter: Emitter, *tensors: Tensor) -> None:
    kept_boxes, kept_scores, kept, boxes, scores = tensors
    arguments = kept_boxes, kept_scores, kept, by_class(boxes), scores, op.box_format == "cxcywh"
    emitter.launch("gather_detections", emitter.grid(*kept.shape[:2]), *arguments)


def gather_kept(op: GatherKept, emitter: Emitter, y: Tensor, kept: Tensor, x: Tensor) -> None:
    emitter.launch("gather_kept", emitter.grid(y.shape[0] * y.shape[1], y.shape[2]), y, kept, x)


RULES = {
    Nms: Rule(nms, "rows"),
    TopK: Rule(top_k, "rows"),
    GatherDetections: Rule(gather_detections, "rows"),
    GatherKept: Rule(gather_kept, "rows"),
}
