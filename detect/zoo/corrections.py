"""Published weights that circulate with a network file that is not the one they were trained with."""

from collections.abc import Callable
from dataclasses import replace
from math import sqrt

from detect.graph.op import Op
from detect.graph.ssd import PriorBox
from detect.graph.yolo import Region
from detect.model import Model

_COCO_PRIORS = {30: (21, 45), 60: (45, 99), 111: (99, 153), 162: (153, 207), 213: (207, 261), 264: (261, 315)}
"""SSD300's min and max sizes for COCO, by the min size for VOC."""


def _yolov3_tiny_mask(op: Op) -> Op:
    if isinstance(op, Region) and op.anchors == ((10, 14), (23, 27), (37, 58)):
        return replace(op, anchors=((23, 27), (37, 58), (81, 82)))
    return op


def _ssd300_priors(op: Op) -> Op:
    if not isinstance(op, PriorBox) or op.sides[0][0] not in _COCO_PRIORS:
        return op
    (old_size, _), _, *oblongs = op.sides
    size, max_size = _COCO_PRIORS[int(old_size)]
    oblongs = [(width * size / old_size, height * size / old_size) for width, height in oblongs]
    middle = sqrt(size * max_size)
    return replace(op, sides=((size, size), (middle, middle), *oblongs))


CORRECTIONS: dict[str, tuple[Callable[[Op], Op], str]] = {
    "yolov3-tiny-mask": (
        _yolov3_tiny_mask,
        "Corrected the last mask in {network} from 0,1,2 to 1,2,3, which these weights were trained with.",
    ),
    "ssd300-priors": (
        _ssd300_priors,
        "Corrected the prior sizes in {network} from VOC's to COCO's, which these weights were trained with.",
    ),
}
"""By the name that the manifest gives: what to make of each op, and what to say if any changes."""


def corrected(model: Model, correction: str, network: str) -> Model:
    correct, note = CORRECTIONS[correction]
    nodes = [replace(node, op=correct(node.op)) for node in model.graph.nodes]
    if all(new.op is old.op for new, old in zip(nodes, model.graph.nodes, strict=True)):
        return model
    assumptions = (*model.assumptions, note.format(network=network))
    return replace(model, graph=model.graph.rebuilt(nodes), assumptions=assumptions)
