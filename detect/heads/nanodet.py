"""NanoDet and NanoDet-Plus: one convolution gives the classes, and then bins for the distance to each side."""

from detect.graph.nms import Nms
from detect.graph.tracing import expect
from detect.heads.grid import Decoding, family_head
from detect.heads.head import Backbone, Head, InputFormat
from detect.heads.maps import Wanted

INPUT = InputFormat("bgr", (103.53, 116.28, 123.675), (1 / 57.375, 1 / 57.12, 1 / 58.395), size=(416, 416))
NMS = Nms(0.6)
BOX_WIDTHS = (4 * 8, 4 * 11)


def recognise(backbone: Backbone) -> Head:
    backbone.presume(backbone.head_maps.level_count == 3)
    return family_head(backbone, "NanoDet", decoding(backbone, offset=0.5), INPUT, NMS)


def recognise_plus(backbone: Backbone) -> Head:
    """It has a fourth level, as PicoDet does, but joins all into one output."""
    backbone.presume(backbone.head_maps.level_count == 4 and len(backbone.predictions.tensors) == 1)
    return family_head(backbone, "NanoDet-Plus", decoding(backbone, offset=0.0), INPUT, NMS)


def decoding(backbone: Backbone, offset: float) -> Decoding:
    boxes, classes = backbone.head_maps.match(Wanted(("raw", "decoded"), BOX_WIDTHS), Wanted(("sigmoid",)))
    expect(boxes.maps == classes.maps)
    return Decoding("distances", boxes, classes, offset=offset)
