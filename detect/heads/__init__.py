"""Detector families. Each file says how to recognise one, what input it takes, and how it is decoded."""

from collections.abc import Callable
from contextlib import suppress

from detect.errors import ModelError, UnknownHeadError
from detect.graph.editor import Symbol, refuse_foreign
from detect.graph.op import require, show
from detect.graph.tracing import Mismatch
from detect.heads import (
    damo_yolo,
    detr,
    fastestdet,
    nanodet,
    picodet,
    scrfd,
    ultralytics,
    yolov5,
    yolov6,
    yolov8,
    yolox,
    yunet,
)
from detect.heads.head import Backbone, Head

FAMILIES: dict[str, Callable[[Backbone], Head]] = {
    "damo-yolo": damo_yolo.recognise,
    "detr": detr.recognise,
    "fastestdet": fastestdet.recognise,
    "nanodet": nanodet.recognise,
    "nanodet-plus": nanodet.recognise_plus,
    "picodet": picodet.recognise,
    "rf-detr": detr.recognise_rf,
    "rt-detr": detr.recognise_rt,
    "scrfd": scrfd.recognise,
    "yolov5": yolov5.recognise,
    "yolov5-face": yolov5.recognise_face,
    "yolov6": yolov6.recognise,
    "yolov7": yolov5.recognise_yolov7,
    "yolov7-pose": yolov5.recognise_pose,
    "yolov8": yolov8.recognise,
    "yolox": yolox.recognise,
    "yunet": yunet.recognise,
}
"""By the name that --family takes. Each raises Mismatch for a network of another family."""
CHOICES = FAMILIES | {"ultralytics": ultralytics.head}
MAX_LISTED = 24


def recognise(backbone: Backbone) -> Head:
    """The head of the family that the user chose, or else of the only one that fits."""
    if name := backbone.family:
        require(name in CHOICES, f"There is no family '{name}'. Families are {', '.join(sorted(CHOICES))}.")
        with suppress(Mismatch):
            return CHOICES[name](backbone)
        refuse_foreign(backbone.predictions.tensors)
        raise ModelError(f"The model does not have the head of {name}. {_describe(backbone)}")
    fitting: dict[str, Head | ModelError] = {}
    for name, family in FAMILIES.items():
        try:
            fitting[name] = family(backbone)
        except Mismatch:
            continue
        except ModelError as error:  # it fits, but cannot run as it is
            fitting[name] = error
    if len(fitting) > 1:
        choices = " or ".join(f"--family {name}" for name in fitting)
        raise UnknownHeadError(
            f"The model's structure fits more than one family. Say which it is: {choices}."
        )
    for head in fitting.values():
        if isinstance(head, ModelError):
            raise head
        return head
    if backbone.metadata.is_ultralytics:
        return ultralytics.as_written(backbone)
    raise _unknown(backbone)


def _unknown(backbone: Backbone) -> UnknownHeadError:
    refuse_foreign(backbone.predictions.tensors)
    shapes = [tensor.shape for tensor in backbone.predictions.tensors]
    listed = _listed(backbone, list(backbone.predictions.tensors))
    kind = ""
    if all(sum(side > 1 for side in shape[1:]) <= 1 and shape[:1] <= (1,) for shape in shapes):
        kind = "a classifier"
    elif any(shape[-2:] == backbone.size for shape in shapes):
        kind = "a segmentation model"
    if kind:
        return UnknownHeadError(
            f"This looks like {kind}, since its output is {listed}; detect runs box detectors only."
        )
    return UnknownHeadError(
        f"The model is of no family that detect knows. {_describe(backbone)} {_advice(backbone)} "
        "docs/onnx.md has a config for each kind; give yours to -m."
    )


def _describe(backbone: Backbone) -> str:
    tensors = list(backbone.predictions.tensors)
    text = f"Its outputs{' before its own NMS or top-k' * bool(backbone.predictions.selection)} are "
    text += f"{_listed(backbone, tensors)}."
    with suppress(Mismatch):
        maps = [tensor for level in zip(*backbone.head_maps.branches, strict=True) for tensor in level]
        if set(maps) != set(tensors):
            text += f" Its last convolutions are {_listed(backbone, maps)}."
    return text


def _advice(backbone: Backbone) -> str:
    tensors = backbone.predictions.tensors
    config = "a .toml config with an [input] table, and a [head] of kind ="
    is_raw = backbone.is_undecoded
    rows = [tensor for tensor in tensors if tensor.ndim == 3]
    if len(tensors) > 1 and any(tensor.shape[2] == 4 for tensor in rows):
        if not is_raw:
            return f'If those are boxes and their scores, write {config} "boxes".'
        return f'Its boxes are not decoded: write {config} "ssd" if it has prior boxes, or else "grid".'
    if len(tensors) == len(rows) == 1 and not is_raw:
        return f'If that is laid out as YOLOv5 or YOLOv8 has it, add --family ultralytics. Else write {config} "grid".'
    return f'Write {config} "yolo" or "region" if it came from Darknet, "ssd" if it has prior boxes, or else "grid".'


def _listed(backbone: Backbone, tensors: list[Symbol]) -> str:
    names = {tensor: name for name, tensor in (*backbone.tensors.items(), *backbone.outputs.items())}
    shown = [f"'{names.get(tensor, tensor.name)}' ({show(tensor.shape)})" for tensor in tensors[:MAX_LISTED]]
    return ", ".join(shown + ["..."] * (len(tensors) > MAX_LISTED))
