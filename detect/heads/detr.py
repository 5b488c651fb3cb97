"""DETR and its descendants: each of a fixed set of queries gives a box and its scores, and none is suppressed."""

from dataclasses import replace

from detect.graph.algebra import Attention, Reduce
from detect.graph.editor import Symbol, upstream
from detect.graph.elementwise import Activate, Activation, Affine, Binary, Softmax, Unary
from detect.graph.movement import Concat, Constant, Slice
from detect.graph.nms import Nms, TopK
from detect.graph.normalize import LayerNorm
from detect.graph.resample import GridSample
from detect.graph.spatial import Conv
from detect.graph.tracing import MOVEMENT, Mismatch, expect
from detect.heads.head import IMAGENET_INPUT, Backbone, Head, InputFormat

DETR_INPUT = replace(IMAGENET_INPUT, size=(608, 800))
_SMALLEST_PATCH = 8


def recognise(backbone: Backbone) -> Head:
    """With YOLOS. The last class is "no object", unless boxes start from reference points."""
    ops = _ops(backbone)
    backbone.presume(
        not any(isinstance(op, GridSample) for op in ops)
        or not (_chooses_queries(backbone) or _has_patches(backbone))
    )
    if any(isinstance(op, Unary | GridSample) for op in ops):
        return _head(backbone, "Deformable or Conditional DETR", DETR_INPUT)
    boxes, logits = _predictions(backbone)
    if _has_patches(backbone):
        return replace(
            softmax_head(boxes, logits), family="YOLOS", input=replace(IMAGENET_INPUT, size=(512, 672))
        )
    return softmax_head(boxes, logits)


def recognise_rt(backbone: Backbone) -> Head:
    """D-FINE has the same inputs and outputs."""
    expect(any(isinstance(op, GridSample) for op in _ops(backbone)))
    backbone.presume(_chooses_queries(backbone) and not _has_patches(backbone))
    return _head(backbone, "RT-DETR or D-FINE", InputFormat("rgb", (0, 0, 0), (1 / 255,) * 3))


def recognise_rf(backbone: Backbone) -> Head:
    expect(any(isinstance(op, GridSample) for op in _ops(backbone)))
    backbone.presume(_has_patches(backbone))
    return _head(backbone, "RF-DETR", IMAGENET_INPUT)


def softmax_head(boxes: Symbol, logits: Symbol) -> Head:
    expect(logits.shape[2] > 1)
    scores = logits if _is_probability(logits) else logits.then(Softmax(2))
    nms = Nms(1.0, box_format="cxcywh", best_class_only=True)
    return Head(boxes, scores.then(Slice(2, 0, -1)), nms, "fraction", DETR_INPUT, family="DETR")


def _head(backbone: Backbone, family: str, pixels: InputFormat) -> Head:
    boxes, logits = _predictions(backbone)
    scores = logits if _is_probability(logits) else logits.then(Activate(Activation("sigmoid")))
    nms = Nms(1.0, box_format="cxcywh", best_class_only=backbone.metadata.is_ultralytics)
    match boxes:
        # The makers' own post-processing makes corners, and multiplies them by the image's size.
        case Symbol(Binary("mul"), [_, Symbol(Constant(sizes))]) if sizes.min() > 1:
            return Head(boxes, scores, replace(nms, box_format="xyxy"), "pixel", pixels, family=family)
    return Head(boxes, scores, nms, "fraction", pixels, family=family)


def _ops(backbone: Backbone) -> list[object]:
    ops: list[object] = [tensor.op for tensor in upstream(backbone.outputs.values())]
    expect(any(isinstance(op, LayerNorm) for op in ops) and any(isinstance(op, Attention) for op in ops))
    return ops


def _has_patches(backbone: Backbone) -> bool:
    """Whether the backbone is a vision transformer."""
    first = next(
        (
            t.op
            for t in upstream(backbone.outputs.values())
            if isinstance(t.op, Conv) and backbone.image in upstream([t])
        ),
        None,
    )
    return first is not None and first.kernel == first.stride and min(first.stride) >= _SMALLEST_PATCH


def _chooses_queries(backbone: Backbone) -> bool:
    samplers = [tensor for tensor in upstream(backbone.outputs.values()) if isinstance(tensor.op, GridSample)]
    return any(isinstance(tensor.op, TopK) for tensor in upstream(samplers[:1]))


def _predictions(backbone: Backbone) -> tuple[Symbol, Symbol]:
    """(batch, queries, 4) and (batch, queries, classes), from before any choice of the best among them."""
    outputs = [
        output for output in backbone.outputs.values() if not isinstance(_origin(output).op, LayerNorm)
    ]
    tail = upstream(outputs, lambda tensor: not isinstance(tensor.op, Conv))
    ranked = [tensor for tensor in tail if isinstance(tensor.op, TopK) and _scores_behind(tensor)]
    if ranked:
        return _ranked_predictions(tail, ranked)
    if len(outputs) == 1 and isinstance(_origin(outputs[0]).op, Concat) and outputs[0].ndim == 3:
        return outputs[0].then(Slice(2, 0, 4)), _origin(outputs[0]).inputs[-1]
    expect(
        len(outputs) == 2
        and outputs[0].ndim == outputs[1].ndim == 3
        and outputs[0].shape[:2] == outputs[1].shape[:2]
    )
    # With four classes both have one shape. Logits come straight from a linear layer, and boxes never do.
    boxes, logits = sorted(outputs, key=lambda output: (output.shape[2] != 4, _is_linear(output)))
    expect(boxes.shape[2] == 4 and not (logits.shape[2] == 4 and _is_linear(boxes) == _is_linear(logits)))
    return boxes, logits


def _ranked_predictions(tail: list[Symbol], ranked: list[Symbol]) -> tuple[Symbol, Symbol]:
    scores = _scores_behind(ranked[0])
    assert scores
    chosen = set(ranked)
    for tensor in tail:
        if chosen.isdisjoint(tensor.inputs):
            continue
        chosen.add(tensor)
        for source in tensor.inputs:
            if source not in chosen and source.shape == (*scores.shape[:2], 4) and source != scores:
                return source, scores
    raise Mismatch


def _scores_behind(top_k: Symbol) -> Symbol | None:
    """Queries are chosen by logits, and detections by probabilities."""
    tensor = top_k.inputs[0]
    while isinstance(tensor.op, (*MOVEMENT, Reduce)) and not (
        tensor.ndim == 3 and tensor.shape[2] > 1 and _is_probability(tensor)
    ):
        tensor = tensor.inputs[0]
    return tensor if tensor.ndim == 3 and _is_probability(tensor) else None


def _origin(tensor: Symbol) -> Symbol:
    while isinstance(tensor.op, MOVEMENT) and len(tensor.inputs) == 1:
        tensor = tensor.inputs[0]
    return tensor


def _last_op(tensor: Symbol) -> object:
    while isinstance(tensor.op, MOVEMENT):
        tensor = tensor.inputs[-1]
    return tensor.op


def _is_probability(tensor: Symbol) -> bool:
    return isinstance(op := _last_op(tensor), Softmax | Activate) and op.kind in ("softmax", "sigmoid")


def _is_linear(tensor: Symbol) -> bool:
    return isinstance(_last_op(tensor), Conv | Affine)
