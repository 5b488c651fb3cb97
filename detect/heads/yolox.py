"""YOLOX: a box in cells and log sizes, an objectness and the classes, each from its own convolution."""

from detect.graph.editor import upstream
from detect.graph.movement import Slice
from detect.graph.nms import Nms
from detect.graph.spatial import Reorg
from detect.graph.tracing import expect
from detect.heads.grid import Decoding, family_head
from detect.heads.head import Backbone, Head, InputFormat
from detect.heads.maps import Wanted

INPUT = InputFormat("bgr", (0, 0, 0), (1, 1, 1), "letterbox_corner", fill=114)
NMS = Nms(0.45, best_class_only=True)


def recognise(backbone: Backbone) -> Head:
    found = decoding(backbone)
    # FCOS has the same branches, with five levels and, as exported, no activations.
    backbone.presume(
        has_focus(backbone) or (found.classes.use != "raw" and backbone.head_maps.level_count < 5)
    )
    return family_head(backbone, "YOLOX", found, INPUT, NMS)


def decoding(backbone: Backbone) -> Decoding:
    boxes, objectness, classes = backbone.head_maps.match(
        Wanted(("raw", "decoded"), [4]),
        Wanted(("raw", "sigmoid", "unused"), [1]),
        Wanted(("raw", "sigmoid", "decoded")),
    )
    expect(backbone.head_maps.level_count > 1)
    return Decoding("log_sizes", boxes, classes, objectness)


def has_focus(backbone: Backbone) -> bool:
    """Whether the network starts by trading the image's pixels for channels."""
    return any(
        isinstance(op := tensor.op, Reorg) or (isinstance(op, Slice) and op.step == 2 and op.axis > 1)
        for tensor in upstream(backbone.predictions.tensors)
        if tensor.inputs == (backbone.image,)
    )
