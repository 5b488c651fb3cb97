"""Converters for the layers that turn feature maps into boxes."""

import re
from collections.abc import Sequence

from detect.formats.caffe.builder import Converter, LayerBuilder
from detect.formats.caffe.prototxt import Block
from detect.formats.caffe.wiring import Layer
from detect.graph.nms import Nms
from detect.graph.op import feature_map, require
from detect.graph.preprocessing import IMAGE
from detect.graph.rcnn import DecodeAnchors, add_proposals, add_rcnn_head, anchor_sides
from detect.graph.roi import RoiAlign, RoiPool
from detect.graph.ssd import BoxCoding, DecodeBoxes, PriorBox, Sides, add_ssd_head, prior_sides
from detect.graph.yolo import Region, add_region_head

MAX_PROPOSALS = 100_000

_CODINGS: dict[str, BoxCoding] = {
    "CORNER": "corner",
    "CENTER_SIZE": "center_size",
    "CORNER_SIZE": "corner_size",
}
_PYTHON_KEYS = {"scales": "scale", "ratios": "ratio"}


def _sides(block: Block, prefix: str = "") -> Sides:
    widths, heights = block.numbers(f"{prefix}width"), block.numbers(f"{prefix}height")
    require(len(widths) == len(heights), f"has {len(widths)} widths for {len(heights)} heights")
    return tuple(zip(widths, heights, strict=True))


def prior_box(builder: LayerBuilder) -> str:
    block = builder.parameters("prior_box")
    flip = block.flag("flip", True)
    if "width" in block or builder.layer.kind == "priorboxclustered":
        sides = _sides(block)
    else:
        # Caffe keeps sizes in integers.
        small, large = ([int(size) for size in block.numbers(key)] for key in ("min_size", "max_size"))
        sides = prior_sides(small, large, block.numbers("aspect_ratio"), flip)
    variances = block.numbers("variance") or [0.1]
    stride, size = block.number("step", 0), block.integer("img_size", 0)
    steps = block.number("step_h", stride), block.number("step_w", stride)
    image_size = block.integer("img_h", size), block.integer("img_w", size)
    op = PriorBox(
        sides,
        tuple(variances * 4 if len(variances) == 1 else variances),
        block.flag("clip", False),
        steps if any(steps) else None,
        block.number("offset", 0.5),
        image_size if any(image_size) else None,
    )
    return builder.add(op, *builder.takes(2))


def background_of(layer: Layer) -> int | None:
    """Which of a head's scores is the background."""
    if layer.kind != "detectionoutput":
        return 0 if layer.kind == "rcnnoutput" else None
    label = layer.block.block("detection_output_param").integer("background_label_id", 0)
    return label if label >= 0 else None


def detection_output(builder: LayerBuilder) -> str:
    block = builder.parameters("detection_output")
    offsets, scores, priors, *shown = builder.takes(3, 4)
    require(shown in ([], [IMAGE]), "has a fourth bottom that is not the image")
    block.expect("clip", False)
    block.expect("normalized_bbox", True)
    rule = block.block("nms_param")
    top_k, kept, eta = rule.integer("top_k", -1), block.integer("keep_top_k", -1), rule.number("eta", 1)
    require(0 < eta <= 1, "needs an eta above 0 and at most 1")
    nms = Nms(
        _iou(rule, "nms_threshold", 0.3),
        block.number("confidence_threshold", Nms.confidence),
        kept if kept > 0 else Nms.max_kept,
        top_k=top_k if top_k > 0 else None,
        eta=eta,
    )
    return add_ssd_head(
        builder.graph,
        builder.name,
        offsets,
        scores,
        priors,
        classes=block.integer("num_classes"),
        nms=nms,
        background=background_of(builder.layer),
        decoding=DecodeBoxes(
            block.choice("code_type", _CODINGS, first_number=1),
            use_variances=not block.flag("variance_encoded_in_target", False),
        ),
        share_location=block.flag("share_location", True),
    )


def _iou(block: Block, key: str, default: float) -> float:
    threshold = block.number(key, default)
    require(0 <= threshold <= 1, f"needs an {key} of 0 to 1")
    return threshold


def is_proposal(layer: Layer) -> bool:
    if layer.kind == "python":
        return layer.block.block("python_param").text("layer", "") == "ProposalLayer"
    return layer.kind == "proposal"


def python(builder: LayerBuilder) -> str:
    """py-faster-rcnn's ProposalLayer, whose settings are a flat YAML mapping of numbers."""
    block = builder.parameters("python")
    module = block.text("module", "")
    require(is_proposal(builder.layer), f"runs Python code from '{module}', which detect cannot")
    settings, key = Block(block.line), ""
    for word in re.findall(r"[^\s'\",:\[\](){}]+", block.text("param_str", "").replace("!!python/tuple", "")):
        if word.isidentifier():
            key = _PYTHON_KEYS.get(word, word)
            require(key in ("feat_stride", *_PYTHON_KEYS.values()), f"has '{word}', which is not supported")
        else:
            require(key, "has a param_str that is not a mapping")
            settings.append(key, word, block.line)
    return _proposal(builder, settings)


def _proposal(builder: LayerBuilder, block: Block) -> str:
    base_size = block.integer("base_size", 16)
    anchors = DecodeAnchors(
        anchor_sides(base_size, block.numbers("ratio") or (0.5, 1, 2), block.numbers("scale") or (8, 16, 32)),
        (base_size - 1) / 2,
        block.number("feat_stride", 16),
        block.number("min_size", 16),
    )
    top_k, kept = block.integer("pre_nms_topn", 6000), block.integer("post_nms_topn", 300)
    require(top_k > 0 and 0 < kept <= MAX_PROPOSALS, f"must keep 1 to {MAX_PROPOSALS} proposals")
    iou = _iou(block, "nms_thresh", 0.7)
    return add_proposals(builder.graph, builder.name, builder.takes(3), anchors, iou, top_k, kept)


def _bins(block: Block) -> tuple[tuple[int, int], float]:
    return (block.integer("pooled_h"), block.integer("pooled_w")), block.number("spatial_scale", 1)


def roi_pooling(builder: LayerBuilder) -> str:
    return builder.add(RoiPool(*_bins(builder.parameters("roi_pooling"))), *builder.takes(2))


def roi_align(builder: LayerBuilder) -> str:
    block = builder.parameters("roi_align")
    op = RoiAlign(*_bins(block), block.integer("sampling_ratio", -1), block.flag("aligned", False))
    return builder.add(op, *builder.takes(2))


def rcnn_output(builder: LayerBuilder) -> str:
    iou = _iou(builder.parameters("rcnn_output"), "nms_threshold", 0.3)
    return add_rcnn_head(builder.graph, builder.name, builder.takes(4), iou)


def region(builder: LayerBuilder) -> str:
    block = builder.parameters("region")
    anchors, classes = _sides(block, "anchor_"), block.integer("classes")
    channels = feature_map(builder.shape)[1]
    _region_iou(builder.layer)  # checked in every head, though only the last one's counts
    require(
        channels == len(anchors) * (5 + classes),
        f"has {len(anchors)} anchors and {classes} classes, but its input has {channels} channels",
    )
    return builder.add(Region(anchors, "softmax" if block.flag("softmax", True) else "sigmoid"))


def _region_iou(layer: Layer) -> float:
    return _iou(layer.block.block("region_param"), "nms_threshold", 0.45)


def regions_of(layer: Layer) -> Sequence[Layer]:
    """The Region layers whose rows it gives: itself, or those that it joins."""
    parts = [bottom.maker for bottom in layer.bottoms] if layer.kind == "concat" else [layer]
    return parts if all(part.kind == "region" for part in parts) else []


def is_head(layer: Layer) -> bool:
    return layer.kind in ("detectionoutput", "rcnnoutput") or bool(regions_of(layer))


def add_region_nms(builder: LayerBuilder, rows: str) -> str:
    """Darknet suppresses the boxes of all heads together, by the last one's rule."""
    lengths = {builder.graph.shapes[name][2] for name in (rows, *builder.inputs)}
    require(builder.layer.kind == "region" or len(lengths) == 1, "must join Region layers on axis 1")
    nms = Nms(_region_iou(regions_of(builder.layer)[-1]), box_format="cxcywh")
    return add_region_head(builder.graph, f"{builder.name}/nms", rows, nms)


CONVERTERS: dict[str, Converter] = {
    "detectionoutput": detection_output,
    "priorbox": prior_box,
    "priorboxclustered": prior_box,
    "proposal": lambda builder: _proposal(builder, builder.parameters("proposal")),
    "python": python,
    "rcnnoutput": rcnn_output,
    "region": region,
    "roialign": roi_align,
    "roipooling": roi_pooling,
}
