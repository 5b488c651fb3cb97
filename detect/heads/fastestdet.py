"""FastestDet: one map, with sizes as fractions of the image, and a softmax over the classes."""

from detect.graph.grid import ClassScores
from detect.graph.nms import Nms
from detect.graph.tracing import expect
from detect.heads.grid import Decoding, family_head
from detect.heads.head import Backbone, Head, InputFormat
from detect.heads.maps import Wanted

INPUT = InputFormat("bgr", (0, 0, 0), (1 / 255,) * 3)
SCORES = ClassScores("softmax", powers=(0.6, 0.4))


def recognise(backbone: Backbone) -> Head:
    maps = backbone.head_maps
    boxes, objectness, classes = maps.match(
        Wanted(("raw",), [4]), Wanted(("sigmoid",), [1]), Wanted(("softmax",))
    )
    expect(maps.level_count == 1)
    height, width = backbone.size
    decoding = Decoding("sigmoid_sizes", boxes, classes, objectness, SCORES, anchors=[((width, height),)])
    return family_head(backbone, "FastestDet", decoding, INPUT, Nms(0.45, best_class_only=True))
