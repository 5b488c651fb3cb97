"""Ultralytics' anchor-free head: YOLOv8 and its successors, for boxes, poses, faces and segments."""

from contextlib import suppress
from dataclasses import replace

from detect.graph.grid import KeypointCoding
from detect.graph.nms import Nms
from detect.graph.tracing import Mismatch, expect
from detect.heads.grid import Decoding, family_head
from detect.heads.head import YOLO_INPUT, Backbone, Head
from detect.heads.maps import MAX_CHANNELS, Wanted

NMS = Nms(0.7, best_class_only=True)
RAW_BOX_WIDTH = 4 * 16
KEYPOINT_CODINGS = (
    KeypointCoding(3, gain=2.0),
    KeypointCoding(2, gain=2.0),
    KeypointCoding(3, offset=0.5),  # YOLO26's
    KeypointCoding(2, offset=0.5),
)


def recognise(backbone: Backbone) -> Head:
    maps, metadata, mask_depths = backbone.head_maps, backbone.metadata, backbone.predictions.mask_depths
    wanted = [
        Wanted(("raw",), [RAW_BOX_WIDTH]) if maps.is_raw else Wanted(("decoded",), range(4, MAX_CHANNELS, 4)),
        Wanted(("raw", "sigmoid"), [len(metadata.names)]) if metadata.names else Wanted(("raw", "sigmoid")),
    ]
    if len(maps.branches) == 3:
        wanted.append(Wanted(("raw",), mask_depths) if mask_depths else Wanted(("raw", "decoded", "mixed")))
    boxes, classes, *rest = maps.match(*wanted)
    expect(boxes.maps != classes.maps)
    if not maps.is_raw:
        # Others decode the same way, but lay the result out differently, and want other input.
        width = 4 + classes.width + sum(part.width for part in rest)
        shapes = [tensor.shape for tensor in backbone.predictions.tensors]
        backbone.presume(metadata.is_ultralytics or (len(shapes) == 1 and width in shapes[0][1:]))

    decoding = Decoding("distances", boxes, classes, offset=0.5)
    if mask_depths or not rest:
        return family_head(backbone, "YOLOv8", decoding, YOLO_INPUT, NMS)
    (points,) = rest
    for coding in KEYPOINT_CODINGS:
        with suppress(Mismatch):
            expect(metadata.keypoints in (None, (points.width / coding.values, coding.values)))
            expect(
                points.width % coding.values == 0
                and (points.use == "raw" or coding.values == 2 + (points.use == "mixed"))
            )
            posed = replace(decoding, keypoints=points, keypoint_coding=coding)
            return family_head(backbone, "YOLOv8-pose", posed, YOLO_INPUT, NMS)
    raise Mismatch
