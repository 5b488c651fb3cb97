"""DAMO-YOLO, which decodes in the file to corners and scores. Its distances start at a cell's corner."""

from detect.graph.nms import Nms
from detect.heads.grid import Decoding, family_head
from detect.heads.head import Backbone, Head, InputFormat
from detect.heads.maps import MAX_CHANNELS, Wanted

INPUT = InputFormat("rgb", (0, 0, 0), (1, 1, 1), "letterbox_corner", fill=0)


def recognise(backbone: Backbone) -> Head:
    boxes, classes = backbone.head_maps.match(
        Wanted(("decoded",), range(8, MAX_CHANNELS, 4)), Wanted(("sigmoid",))
    )
    backbone.presume(boxes.maps != classes.maps)
    return family_head(backbone, "DAMO-YOLO", Decoding("distances", boxes, classes), INPUT, Nms(0.7))
