"""SCRFD: two faces per cell, as distances from its corner, with or without five landmarks."""

from dataclasses import replace

from detect.graph.nms import Nms
from detect.heads.grid import Decoding, family_head
from detect.heads.head import Backbone, Head, InputFormat
from detect.heads.maps import Part, Wanted

INPUT = InputFormat("rgb", (127.5,) * 3, (1 / 128,) * 3, "letterbox_corner", fill=0)
PER_CELL = 2


def recognise(backbone: Backbone) -> Head:
    maps = backbone.head_maps
    wanted = (
        Wanted(("sigmoid",), [PER_CELL]),
        Wanted(("raw",), [4 * PER_CELL]),
        Wanted(("raw",), [10 * PER_CELL]),
    )
    parts = maps.match(*wanted[: max(len(maps.branches), 2)])
    faces, boxes, *landmarks = (Part(part.maps, 0, part.width // PER_CELL) for part in parts)
    backbone.presume(faces.maps != boxes.maps)
    decoding = Decoding(
        "distances", boxes, faces, anchor_count=PER_CELL, keypoints=next(iter(landmarks), None)
    )
    return replace(family_head(backbone, "SCRFD", decoding, INPUT, Nms(0.4)), labels=("face",))
