"""Exports from Ultralytics' package and from its older yolov5 repository, which describe themselves."""

import ast
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal, NamedTuple

from detect.errors import ModelError
from detect.formats.config import Config
from detect.formats.onnx.anchor_head import fused_rows
from detect.formats.onnx.backbone import Backbone, free_name
from detect.formats.onnx.distance_head import fused_distances
from detect.formats.onnx.freedom import takes_any_size
from detect.formats.onnx.network import Network
from detect.formats.onnx.tensors import Tensor, computed
from detect.formats.onnx.tracing import Mismatch
from detect.graph.elementwise import Binary
from detect.graph.movement import Slice, Transpose
from detect.graph.nms import Nms
from detect.graph.op import Pair, feature_map, require, show
from detect.model import Model

TASKS = {
    "classify": "a classifier",
    "obb": "an oriented-box model",
    "pose": "a pose model",
    "segment": "a segmentation model",
    "semantic": "a segmentation model",
}
DEFAULT_SIZE = (640, 640)
MARGIN_GRAY = 114.0
IOU = 0.7
YOLOV5_NMS = Nms(0.45, box_format="cxcywh", best_class_only=True)
MAX_METADATA = 1 << 20
"""Characters in one entry."""


class Head(NamedTuple):
    boxes: Tensor
    scores: Tensor
    nms: Nms
    box_unit: Literal["fraction", "pixel"] = "pixel"
    maps: Sequence[Tensor] = ()
    """The feature maps that it reads, if it suits maps of any size."""


def is_ultralytics(network: Network) -> bool:
    return {"names", "stride"} <= network.metadata.keys()


def refuse_other_tasks(network: Network) -> None:
    task = network.metadata.get("task", "detect") if is_ultralytics(network) else "detect"
    require(
        task == "detect", f"This is {TASKS.get(task, f'a {task} model')}; detect runs box detectors only."
    )


def read_ultralytics(backbone: Backbone, settings: Config) -> Model:
    network = backbone.network
    size = backbone.size or _stated_size(network) or DEFAULT_SIZE
    preprocessing = settings.preprocessing(
        size, backbone.channels, (0, 0, 0), (1 / 255,) * 3, "letterbox_rounded", MARGIN_GRAY
    )
    stride = _stated_stride(network) if backbone.is_size_free else None
    require(
        not (stride and any(side % stride for side in preprocessing.size)),
        f"This model's input size must be a multiple of {stride}, not {show(preprocessing.size[::-1])}.",
    )
    names = _stated_names(network)
    name, tail = _before_tail(network)
    predictions, *others = backbone.translate(preprocessing, [name, *network.outputs[1:]])
    require(predictions.ndim != 2, "This is a classifier; detect runs box detectors only.")
    require(
        all(other.ndim != 4 for other in others),
        "This is a segmentation model; detect runs box detectors only.",
    )
    head = known_head(predictions, backbone.image)
    require(head or not tail, "The model's head is unfamiliar. Export it without built-in NMS or top-k.")
    head = head or _plain_head(predictions, names)
    classes = head.scores.shape[2]
    require(
        names is None or len(names) == classes,
        f"The model names {len(names or ())} classes, but scores {classes}.",
    )
    if not tail and network.metadata.get("end2end") == "True":
        tail = Nms(1.0)
    graph = backbone.graph([head.boxes, head.scores])
    graph.add(free_name(graph), tail or head.nms, *graph.outputs)
    model = backbone.model(graph, settings.labels(classes, stated=names), head.box_unit)
    if head.maps and takes_any_size(head.maps):
        return replace(model, preprocessing=replace(preprocessing, stride=stride))
    return model


def known_head(predictions: Tensor, image: Tensor) -> Head | None:
    """The predictions by our own ops, if the file computes them in either of Ultralytics' two ways."""
    with suppress(Mismatch):
        boxes, scores, maps = fused_distances(predictions, feature_map(image.shape)[2:])
        return Head(boxes, scores, Nms(IOU, best_class_only=True), maps=maps)
    with suppress(Mismatch):
        rows = fused_rows(predictions, image)
        return Head(computed(Slice(2, 0, 4), rows), computed(Slice(2, 5), rows), YOLOV5_NMS, "fraction")
    return None


def _plain_head(predictions: Tensor, names: tuple[str, ...] | None) -> Head:
    """Boxes and scores from the output as it is: (4 + classes, boxes), or yolov5's (boxes, 5 + classes)."""
    unfamiliar = f"The model's output of {show(predictions.shape)} is not boxes with a score for each class."
    require(predictions.ndim == 3, unfamiliar)
    _, rows, columns = predictions.shape
    has_objectness = columns == 5 + len(names) if names else rows > columns > 5
    require(has_objectness or (rows == 4 + len(names) if names else rows > 4), unfamiliar)
    if not has_objectness:
        predictions = computed(Transpose((0, 2, 1)), predictions)
    scores = computed(Slice(2, 4 + has_objectness), predictions)
    if has_objectness:
        scores = computed(Binary("mul"), scores, computed(Slice(2, 4, 5), predictions))
    return Head(
        computed(Slice(2, 0, 4), predictions),
        scores,
        YOLOV5_NMS if has_objectness else replace(YOLOV5_NMS, iou=IOU),
    )


def _before_tail(network: Network) -> tuple[str, Nms | None]:
    """The predictions before any built-in top-k or NMS, and the Nms that does its work.

    Either tail starts by cutting the class scores out of the predictions, and taking the best of each box.
    """
    producers = network.producers()
    kinds = {step.kind: step for step in network.steps}  # the last of each
    if "ReduceMax" not in kinds or kinds.keys().isdisjoint({"TopK", "NonMaxSuppression"}):
        return network.outputs[0], None
    chain = [kinds["ReduceMax"]]
    while len(chain) < 5 and chain[-1].inputs and chain[-1].inputs[0] in producers:
        chain.append(producers[chain[-1].inputs[0]])
    match [step.kind for step in chain[1:]]:
        case ["Split" | "Slice", "Transpose", "Concat", *_]:
            step = chain[3]
        case ["Split" | "Slice", "Concat", "Transpose", "Concat"]:  # a dynamic batch is padded first
            step = chain[4]
        case _:
            return network.outputs[0], None
    if "NonMaxSuppression" not in kinds:
        return step.outputs[0], Nms(1.0, best_class_only="ArgMax" in kinds)

    inputs = (*kinds["NonMaxSuppression"].inputs, "", "", "", "")
    iou = network.constants.get(inputs[3])
    if iou is None or iou.size != 1 or not 0 <= iou.item() <= 1:
        raise ModelError("The model's built-in NMS has no fixed threshold. Export it without nms=True.")
    require(
        any(step.kind == "ArgMax" for step in network.up_to(inputs[:1]).steps),
        "The model's built-in NMS ignores classes, which is not supported. Export it without agnostic_nms.",
    )
    return step.outputs[0], Nms(float(iou.item()), best_class_only=True)


def _literal(network: Network, key: str) -> Any:
    """Metadata is written as Python literals."""
    text = network.metadata.get(key, "None")
    require(len(text) <= MAX_METADATA, f"The model's '{key}' is over {MAX_METADATA} characters long.")
    try:
        return ast.literal_eval(text)
    except (MemoryError, RecursionError, SyntaxError, TypeError, ValueError):
        raise ModelError(f"The model's metadata '{key}' is damaged.") from None


def _stated_size(network: Network) -> Pair | None:
    match _literal(network, "imgsz"):
        case None:
            return None
        case [int(height), int(width)] if min(height, width) > 0:
            return height, width
    raise ModelError("The model's metadata 'imgsz' is damaged.")


def _stated_stride(network: Network) -> int | None:
    stride = _literal(network, "stride")
    return stride if type(stride) is int and stride > 0 else None


def _stated_names(network: Network) -> tuple[str, ...] | None:
    names = _literal(network, "names")
    if isinstance(names, dict):
        names = [names.get(index) for index in range(len(names))]
    if names is None:
        return None
    require(
        isinstance(names, list) and names and all(isinstance(name, str | int) for name in names),
        "The model's metadata 'names' is damaged.",
    )
    return tuple(str(name).encode(errors="replace").decode() for name in names)
