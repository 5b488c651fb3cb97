"""YOLOv5's head, which YOLOv7, v5-Lite and the face, plate and pose variants share.

Each anchor has a row of a box, its objectness and the classes. Files that decode the boxes reveal their anchors.
"""

from dataclasses import replace

import numpy as np

from detect.graph.editor import Symbol, upstream
from detect.graph.elementwise import Activate
from detect.graph.grid import KeypointCoding
from detect.graph.nms import Nms
from detect.graph.op import require
from detect.graph.spatial import Conv, Pool
from detect.graph.ssd import Sides
from detect.graph.tracing import expect
from detect.heads.grid import Decoding, family_head
from detect.heads.head import YOLO_INPUT, Backbone, Head
from detect.heads.maps import Part, Use, sigmoid

NMS = Nms(0.45, best_class_only=True)
TWO_LEVELS = (10, 14, 23, 27, 37, 58, 81, 82, 135, 169, 344, 319)
THREE_LEVELS = (10, 13, 16, 30, 33, 23, 30, 61, 62, 45, 59, 119, 116, 90, 156, 198, 373, 326)
FOUR_LEVELS = (
    *(19, 27, 44, 40, 38, 94, 96, 68, 86, 152, 180, 137),
    *(140, 301, 303, 264, 238, 542, 436, 615, 739, 380, 925, 792),
)
YOLOV7 = (12, 16, 19, 36, 40, 28, 36, 75, 76, 55, 72, 146, 142, 110, 192, 243, 459, 401)
YOLOV5_FACE = (4, 5, 8, 10, 13, 16, 23, 29, 43, 55, 73, 105, 146, 217, 231, 300, 335, 433)
YOLOV7_FACE = (4, 5, 6, 8, 10, 12, 15, 19, 23, 30, 39, 52, 72, 97, 123, 164, 209, 297)
LANDMARKS_BY_WIDTH = {16: 5, 15: 4, 14: 4}
"""Where the file activates nothing: a face, and plates of two kinds or one."""
YOLOV7_TINY_WEIGHTS = 15e6
"""Between the tiny model's 6 million, which has YOLOv5's anchors, and the full one's 37."""


def recognise(backbone: Backbone) -> Head:
    maps, uses = _rows(backbone)
    backbone.presume(uses[0] == "decoded" or not _has_yolov7_s_anchors(maps))
    return _plain(backbone, "YOLOv5", TWO_LEVELS, THREE_LEVELS, FOUR_LEVELS)


def recognise_yolov7(backbone: Backbone) -> Head:
    maps, uses = _rows(backbone)
    backbone.presume(uses[0] != "decoded" and _has_yolov7_s_anchors(maps))
    return _plain(backbone, "YOLOv7", YOLOV7, FOUR_LEVELS)


def recognise_face(backbone: Backbone) -> Head:
    """Landmarks of (x, y) come between the objectness and the classes."""
    maps, uses = _rows(backbone)
    if set(uses) == {"raw"}:
        stop = 5 + 2 * LANDMARKS_BY_WIDTH.get(len(uses), 0)
        expect(len(backbone.metadata.names or ()) != len(uses) - 5)
    else:
        stop = 5 + next((index for index, use in enumerate(uses[5:]) if use == "sigmoid"), 0)
    expect(stop > 5 and stop % 2 and len(set(uses[stop:])) == 1 and not backbone.predictions.mask_depths)
    decoding = replace(
        _decoding(maps, stop, len(uses)),
        keypoints=Part(maps, 5, stop),
        keypoint_coding=KeypointCoding(unit="anchor"),
    )
    return _head(backbone, "YOLOv5-face", decoding, YOLOV5_FACE)


def recognise_pose(backbone: Backbone) -> Head:
    """YOLOv7's faces and poses: points of (x, y, confidence) follow the classes."""
    maps, uses = _rows(backbone)
    if uses[0] == "decoded":
        start = 5 + next((index for index, use in enumerate(uses[5:]) if use == "decoded"), 0)
        expect(uses[start:] == ("decoded", "decoded", "sigmoid") * ((len(uses) - start) // 3))
    else:  # the points have a convolution of their own
        expect(len(maps[0].inputs) == 2)
        start = len(uses) * maps[0].inputs[0].shape[1] // maps[0].shape[1]
    expect(5 < start < len(uses) and (len(uses) - start) % 3 == 0)
    decoding = replace(
        _decoding(maps, 5, start),
        keypoints=Part(maps, start, len(uses)),
        keypoint_coding=KeypointCoding(values=3, gain=2.0, offset=-0.5),
    )
    return _head(backbone, "YOLOv7-pose", decoding, YOLOV7_FACE, FOUR_LEVELS)


def _plain(backbone: Backbone, family: str, *usual_anchors: tuple[int, ...]) -> Head:
    maps, uses = _rows(backbone)
    stop = len(uses) - sum(backbone.predictions.mask_depths)
    expect(stop > 5 and len(set(uses[5:stop])) == 1 and (uses[5] != "raw" or uses[4] == "raw"))
    expect(len(maps[0].inputs) == 1)
    return _head(backbone, family, _decoding(maps, 5, stop), *usual_anchors)


def _rows(backbone: Backbone) -> tuple[tuple[Symbol, ...], tuple[Use, ...]]:
    """The maps, and the use of each value in an anchor's row."""
    expect(len(backbone.head_maps.branches) == 1)
    ((maps, uses),) = backbone.head_maps.branches.items()
    widths = [tensor.shape[-1] for tensor in backbone.predictions.tensors if tensor.ndim in (3, 5)]
    width = widths[0] if widths and len(uses) % widths[0] == 0 else len(uses) // 3
    expect(5 < width < len(uses) and uses == uses[:width] * (len(uses) // width) and len(set(uses[:4])) == 1)
    # Converted Darknet models have the same maps, but decode them by another rule.
    is_bare = set(uses) == {"raw"} and not widths
    backbone.presume(not is_bare or _uses_silu(maps))
    return maps, uses[:width]


def _decoding(maps: tuple[Symbol, ...], first_class: int, stop: int) -> Decoding:
    return Decoding(
        "anchor_ratios", Part(maps, 0, 4), Part(maps, first_class, stop), Part(maps, 4, 5), offset=0.5
    )


def _head(backbone: Backbone, family: str, decoding: Decoding, *usual_anchors: tuple[int, ...]) -> Head:
    maps, uses = _rows(backbone)
    count = maps[0].shape[1] // len(uses)
    if uses[0] == "decoded":
        anchors = _anchors_in_file(backbone, maps, count)
    else:
        wanted = 2 * count * len(maps)
        sides = backbone.anchors or next((usual for usual in usual_anchors if len(usual) == wanted), ())
        require(
            len(sides) == wanted,
            f"This {family} head has {count} anchors for each of {len(maps)} maps, which its file does not hold. "
            f"Give their {wanted} widths and heights with --anchors, the finest map's first.",
        )
        anchors = np.reshape(sides, (len(maps), count, 2))
    by_level: list[Sides] = [tuple((width, height) for width, height in level) for level in anchors.tolist()]
    head = family_head(backbone, family, replace(decoding, anchors=by_level), YOLO_INPUT, NMS)
    return head if uses[0] == "decoded" else replace(head, anchors="given" if backbone.anchors else "assumed")


def _anchors_in_file(backbone: Backbone, maps: tuple[Symbol, ...], count: int) -> np.ndarray:
    """From the sizes that it gives the boxes of a level's first cell."""
    anchors = np.ones((len(maps), count, 2))
    for probe in reversed(backbone.head_maps.probes):
        tensor = maps[probe.level]
        channels, values = probe.decoded[tensor]
        anchor, entry = np.divmod(channels, tensor.shape[1] // count)
        is_size = (entry == 2) | (entry == 3)
        sides = values / (2 * sigmoid(probe.given[tensor][channels])) ** 2
        anchors[probe.level, anchor[is_size], entry[is_size] - 2] = sides[is_size]
    expect(np.isfinite(anchors).all() and anchors.min() > 0)
    return anchors


def _has_yolov7_s_anchors(maps: tuple[Symbol, ...]) -> bool:
    """YOLOv7 halves its maps by pooling, where YOLOv5 has strides."""
    ops = [tensor.op for tensor in upstream(maps)]
    poolings = sum(isinstance(op, Pool) and op.kernel == (2, 2) for op in ops)
    return poolings >= 3 and sum(op.weights.size for op in ops if isinstance(op, Conv)) > YOLOV7_TINY_WEIGHTS


def _uses_silu(maps: tuple[Symbol, ...]) -> bool:
    return any(
        isinstance(op := tensor.op, Activate) and op.activation.name == "silu" for tensor in upstream(maps)
    )
