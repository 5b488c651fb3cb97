"""YOLOv6, which decodes in the file to rows of a box, an objectness and the classes."""

from detect.graph.tracing import expect
from detect.heads import yolox
from detect.heads.grid import Decoding, family_head
from detect.heads.head import YOLO_INPUT, Backbone, Head
from detect.heads.maps import Wanted


def recognise(backbone: Backbone) -> Head:
    if len(backbone.head_maps.branches) == 3:  # its first release has YOLOX's head
        decoding = yolox.decoding(backbone)
        backbone.presume(decoding.boxes.use == "decoded" and not yolox.has_focus(backbone))
    else:  # later, the objectness is a constant 1
        boxes, classes = backbone.head_maps.match(Wanted(("decoded",), [4, 4 * 17]), Wanted(("sigmoid",)))
        decoding = Decoding("distances", boxes, classes, offset=0.5)
        backbone.presume(
            [tensor.shape[2:] for tensor in backbone.predictions.tensors] == [(5 + classes.width,)]
        )
    expect(not backbone.metadata.is_ultralytics)
    return family_head(backbone, "YOLOv6", decoding, YOLO_INPUT, yolox.NMS)
