"""YuNet: YOLOX's boxes with five landmarks, scored by the geometric mean of objectness and class."""

from detect.graph.grid import ClassScores
from detect.graph.nms import Nms
from detect.heads.grid import Decoding, family_head
from detect.heads.head import Backbone, Head, InputFormat
from detect.heads.maps import Wanted

INPUT = InputFormat("bgr", (0, 0, 0), (1, 1, 1), "letterbox_corner", fill=0)


def recognise(backbone: Backbone) -> Head:
    probability = Wanted(("sigmoid",), [1])
    boxes, landmarks, objectness, faces = backbone.head_maps.match(
        Wanted(("raw",), [4]), Wanted(("raw",), [10]), probability, probability
    )
    scores = ClassScores(powers=(0.5, 0.5))
    decoding = Decoding("log_sizes", boxes, faces, objectness, scores, keypoints=landmarks)
    return family_head(backbone, "YuNet", decoding, INPUT, Nms(0.3))
