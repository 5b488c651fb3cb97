"""One function per kind of cfg section. Each returns the tensor that its layer gives."""

from collections.abc import Callable
from typing import Literal

import numpy as np

from detect.formats.darknet.builder import Builder
from detect.formats.darknet.cfg import Section
from detect.formats.darknet.weights import zeros
from detect.graph.algebra import Reduce
from detect.graph.elementwise import LINEAR, RELU, Activate, Activation, Affine, Binary
from detect.graph.movement import Concat, Constant, Reshape, Slice, Transpose
from detect.graph.nms import Nms
from detect.graph.preprocessing import IMAGE
from detect.graph.spatial import Conv, GlobalPool, Pool, Reorg, Upsample
from detect.graph.yolo import Region

type Anchors = tuple[tuple[float, float], ...]

ACTIVATIONS = {
    "linear": LINEAR,
    "leaky": Activation("leaky", 0.1),
    "relu": RELU,
    "relu6": Activation("clip", low=0.0, high=6.0),
    "logistic": Activation("sigmoid"),
    "tanh": Activation("tanh"),
    "swish": Activation("silu"),
    "mish": Activation("mish"),
}


def _activation(section: Section, default: str = "linear") -> Activate | None:
    activation = section.choice("activation", default, ACTIVATIONS)
    return None if activation == LINEAR else Activate(activation)


def _scaling(factor: float, channels: int) -> Affine | None:
    return None if factor == 1 else Affine(np.broadcast_to(np.float32(factor), channels), zeros(channels))


def convolutional(layer: Builder) -> str:
    section, weights, source = layer.section, layer.weights, layer.previous()
    filters, size, stride, groups = (section.integer(k, 1) for k in ("filters", "size", "stride", "groups"))
    padding = section.integer("padding", 0, least=0)
    if section.flag("pad"):
        padding = size // 2
    dilation = section.integer("dilation", 1)
    if size == 1:
        dilation = 1
    if dilation > 1 and 2 * padding != size - 1:
        # Darknet sizes the output as if there were no dilation, and then fills it at another width.
        section.refuse("a dilated layer needs an odd size and pad=1.", "dilation")
    padding *= dilation
    channels = layer.shape(source)[0]
    if channels % groups:
        section.refuse(f"{channels} input channels do not divide into {groups} groups.", "groups")
    norm = weights.take_batch_norm(filters) if section.flag("batch_normalize") else None
    bias = zeros(filters) if norm else weights.take_bias(filters)
    kernels = weights.take(filters, channels // groups, size, size)
    pads = padding, padding, padding, padding
    conv = Conv(kernels, bias, (stride, stride), pads, (dilation, dilation), groups)
    return layer.finish([source], conv, norm, _activation(section, "logistic"))


def pooling(layer: Builder) -> str:
    stride = layer.section.integer("stride", 1)
    size = layer.section.integer("size", stride)
    padding = layer.section.integer("padding", size - 1, least=0)
    before, after = padding // 2, padding - padding // 2
    if after >= size:
        layer.section.refuse(f"padding {padding} puts whole windows outside the map.", "padding")
    mode: Literal["max", "average"] = "max" if layer.section.kind == "maxpool" else "average"
    pool = Pool(mode, (size, size), (stride, stride), (before, before, after, after))
    return layer.finish([layer.previous()], pool)


def avgpool(layer: Builder) -> str:
    return layer.finish([layer.previous()], GlobalPool("average"))


def route(layer: Builder) -> str:
    section = layer.section
    sources = [layer.source(index, "layers") for index in section.integers("layers")]
    groups, group = section.integer("groups", 1), section.integer("group_id", 0, least=0)
    if group >= groups:
        section.refuse(f"there is no group {group} among {groups}.", "group_id")

    def part(source: str) -> Slice:
        width, rest = divmod(layer.shape(source)[0], groups)
        if rest:
            section.refuse(f"the channels of {source} do not divide into {groups} groups.", "groups")
        return Slice(1, group * width, (group + 1) * width)

    if len(sources) == 1:
        return layer.finish(sources, part(sources[0]) if groups > 1 else None)
    if groups > 1:
        sources = [layer.add(f"part{index}", part(source), source) for index, source in enumerate(sources)]
    return layer.finish(sources, Concat(1))


def shortcut(layer: Builder) -> str:
    """alpha·previous + beta·other where the two overlap; the rest of the previous layer passes through."""
    section, previous = layer.section, layer.previous()
    other = layer.source(section.integer("from", least=-len(layer.outputs)), "from")
    channels = layer.shape(previous)[0]
    shared = min(channels, layer.shape(other)[0])
    own = layer.add("shared", Slice(1, 0, shared), previous) if channels > shared else previous
    if layer.shape(other)[0] > shared:
        other = layer.add("cut", Slice(1, 0, shared), other)
    if beta := _scaling(section.number("beta", 1), shared):
        other = layer.add("beta", beta, other)
    own, other = _on_one_grid(layer, own, other, section.number("alpha", 1))
    if channels == shared:
        return layer.finish([own, other], Binary("add"), _activation(section))
    parts = [layer.add("add", Binary("add"), own, other), layer.add("rest", Slice(1, shared), previous)]
    return layer.finish(parts, Concat(1), _activation(section))


def _on_one_grid(layer: Builder, own: str, other: str, alpha: float) -> tuple[str, str]:
    """A shortcut's two terms. Darknet steps through the larger map by the whole ratio of the sizes."""
    (channels, height, width), (_, other_height, other_width) = layer.shape(own), layer.shape(other)
    if (step := other_height // height) and step == other_width // width:
        if (height, width) != (other_height, other_width):
            other = layer.add("rows", Slice(2, 0, height * step, step), other)
            other = layer.add("columns", Slice(3, 0, width * step, step), other)
        if scaling := _scaling(alpha, channels):
            own = layer.add("alpha", scaling, own)
        return own, other

    step = height // other_height
    if (height, width) != (other_height * step, other_width * step):
        layer.section.refuse(f"cannot add a {other_height}×{other_width} map to a {height}×{width} one.")
    other = layer.add("spread", Upsample((step, step)), other)
    for axis, size in ((2, height), (3, width)):
        shape = (1, 1, size, 1) if axis == 2 else (1, 1, 1, size)
        stepped_on = Constant((np.arange(size) % step == 0).astype(np.float32).reshape(shape))
        other = layer.add(f"masked{axis}", Binary("mul"), other, layer.add(f"mask{axis}", stepped_on))
    if alpha != 1:
        layer.section.refuse("'alpha' is not supported in a shortcut from a smaller map.", "alpha")
    return own, other


def scale_channels(layer: Builder) -> str:
    section, factors = layer.section, layer.previous()
    source = layer.source(section.integer("from", least=-len(layer.outputs)), "from")
    if layer.shape(factors) != (layer.shape(source)[0], 1, 1):
        section.refuse(f"the layer before must give one value for each channel of {source}.")
    return layer.finish([source, factors], Binary("mul"), _activation(section))


def sam(layer: Builder) -> str:
    """Spatial attention: the product of two maps."""
    section, factors = layer.section, layer.previous()
    source = layer.source(section.integer("from", least=-len(layer.outputs)), "from")
    if layer.shape(factors) != layer.shape(source):
        section.refuse(f"the layer before must have the shape of {source}.")
    return layer.finish([source, factors], Binary("mul"), _activation(section))


def upsample(layer: Builder) -> str:
    source, stride = layer.previous(), layer.section.integer("stride", 2)
    scale = _scaling(layer.section.number("scale", 1), layer.shape(source)[0])
    return layer.finish([source], scale, Upsample((stride, stride)))


def reorg(layer: Builder) -> str:
    op = Reorg(layer.section.integer("stride", 1), space_to_depth=layer.section.kind == "reorg3d")
    return layer.finish([layer.previous()], op)


def dropout(layer: Builder) -> str:
    return layer.previous()


def region(layer: Builder) -> str:
    section = layer.section
    op = Region(
        _anchors(section),
        "softmax" if section.flag("softmax") else "sigmoid",
        min_objectness=section.choice("classfix", "0", {"-1": 0.5, "0": 0.0, "1": 0.0, "2": 0.0}),
    )
    _register_head(layer, len(op.anchors), entries=5)
    return layer.finish([layer.previous()], op)


def yolo(layer: Builder) -> str:
    section = layer.section
    activation: Literal["linear", "sigmoid"] = "linear" if section.flag("new_coords") else "sigmoid"
    op = Region(_masked_anchors(section), activation, section.number("scale_x_y", 1))
    _register_head(layer, len(op.anchors), entries=5)
    return layer.finish([layer.previous(), IMAGE], op)


def gaussian_yolo(layer: Builder) -> str:
    """A yolo layer in which an uncertainty follows each coordinate. Their mean lowers the scores."""
    section, source = layer.section, layer.previous()
    section.choice("yolo_point", "center", {"center": None})
    op = Region(_masked_anchors(section), "sigmoid", section.number("scale_x_y", 1))
    count, (_, height, width) = len(op.anchors), layer.shape(source)
    _register_head(layer, count, entries=9)

    entries = layer.add("entries", Reshape((0, count, -1, height * width)), source)
    means, rest = layer.add("means", Slice(2, 0, 8, 2), entries), layer.add("rest", Slice(2, 8), entries)
    plain = layer.chain("plain", [means, rest], Concat(2), Reshape((0, -1, height, width)))
    rows = layer.add("rows", op, plain, IMAGE)

    as_rows = Transpose((0, 2, 3, 1)), Reshape((0, height * width * count, -1))
    sigmas = layer.chain("sigmas", [source], *as_rows, Slice(2, 1, 8, 2), Activate(ACTIVATIONS["logistic"]))
    one = layer.add("one", Constant(np.ones(1, np.float32)))
    certainty = layer.add("certainty", Binary("sub"), one, layer.add("mean", Reduce("mean", 2), sigmas))
    scores = layer.add("scores", Binary("mul"), layer.add("classes", Slice(2, 5), rows), certainty)
    return layer.finish([layer.add("boxes", Slice(2, 0, 5), rows), scores], Concat(2))


def _anchors(section: Section) -> Anchors:
    count, sizes = section.integer("num", 1), section.numbers("anchors")
    if len(sizes) < 2 * count:
        section.refuse(f"num={count} needs {2 * count} anchor values, but there are {len(sizes)}.", "anchors")
    return tuple((sizes[2 * i], sizes[2 * i + 1]) for i in range(count))


def _masked_anchors(section: Section) -> Anchors:
    anchors = _anchors(section)
    mask = section.integers("mask", list(range(len(anchors))))
    if not all(0 <= index < len(anchors) for index in mask):
        section.refuse(f"'mask' must pick among anchors 0 to {len(anchors) - 1}.", "mask")
    return tuple(anchors[index] for index in mask)


def _register_head(layer: Builder, anchors: int, entries: int) -> None:
    """Each anchor has so many `entries` before its classes."""
    section = layer.section
    classes, channels = section.integer("classes", 20), layer.shape(layer.previous())[0]
    if channels != (needed := anchors * (entries + classes)):
        section.refuse(
            f"{anchors} anchors and {classes} classes need filters={needed} in the layer before, "
            f"which has {channels}.",
            "classes",
        )
    # Despite its name, greedynms is the distance test, with a fixed exponent.
    betas = {"default": None, "greedynms": 0.6, "diounms": section.number("beta_nms", 0.6)}
    nms = Nms(0.45, box_format="cxcywh", diou_beta=section.choice("nms_kind", "default", betas))
    layer.heads[layer.name] = classes, nms


LAYERS: dict[str, Callable[[Builder], str]] = {
    "convolutional": convolutional,
    "maxpool": pooling,
    "local_avgpool": pooling,
    "avgpool": avgpool,
    "route": route,
    "shortcut": shortcut,
    "scale_channels": scale_channels,
    "sam": sam,
    "upsample": upsample,
    "reorg": reorg,
    "reorg3d": reorg,
    "dropout": dropout,
    "region": region,
    "yolo": yolo,
    "Gaussian_yolo": gaussian_yolo,
}
