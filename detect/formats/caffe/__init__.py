"""The Caffe reader: a prototxt and its weights become a Model."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from detect.errors import ModelError
from detect.formats.caffe import heads, layers
from detect.formats.caffe.builder import LayerBuilder, unused_name
from detect.formats.caffe.prototxt import Block, parse
from detect.formats.caffe.weights import Weights, open_weights
from detect.formats.caffe.wiring import Blob, Layer, last_layers, locating_errors, needed_for, read_layers
from detect.formats.config import Channels, Config, Triple
from detect.formats.files import read_text
from detect.graph.dynamic_shapes import takes_any_batch
from detect.graph.editor import GraphEditor, Symbol
from detect.graph.graph import Graph, Node
from detect.graph.movement import Reshape
from detect.graph.nms import add_outputs
from detect.graph.op import Pair, Shape, require, show
from detect.graph.preprocessing import IMAGE, IMAGE_INFO, Fit, Preprocessing
from detect.model import Model

RCNN_SIZE = (600, 1000)
"""py-faster-rcnn zooms each photo to these limits, whatever size the prototxt declares."""

_CONVERTERS = layers.CONVERTERS | heads.CONVERTERS
_WITHOUT_EFFECT = re.compile(
    r"param|blobs_lr|weight_decay|blob_share_mode|propagate_down|loss_weight|loss_param|(\w+_)?filler"
    r"|moving_average_fraction|stable_prod_grad|include|exclude|phase|engine|force_nd_im2col"
    r"|transform_param|visualize\w*|save_\w+"
)


def read(network: Path, weights: Path | None, config: Config) -> Model:
    text = read_text(network)
    with _naming_file(network):
        every_layer = read_layers(parse(text))
        every_layer += _implied_rcnn_output(every_layer)
        is_backbone = bool(config.head) or (config.is_timed and not any(map(heads.is_head, every_layer)))
        ends = last_layers(every_layer) if is_backbone else [_chosen_head(every_layer, config.output)]
        needed = needed_for(ends, every_layer)
        image, info = _inputs(needed)
        with locating_errors(image.name, image.maker.block.line):
            size, channels, mean, scale = _stated_input(image)
    fit: Fit = "zoom" if info else "stretch"
    if (config.input.fit or fit) == "zoom":
        size = RCNN_SIZE
    preprocessing = config.preprocessing(size, channels, mean, scale, fit)

    tensors = {image: IMAGE}
    shapes: dict[str, Shape] = {IMAGE: (1, 1 if channels == "gray" else 3, *preprocessing.size)}
    if info:
        tensors[info], shapes[IMAGE_INFO] = IMAGE_INFO, (1, 5)
    graph = Graph(shapes)
    stored = open_weights(weights) if weights else None
    # Damaged weights may overflow, which the checks on their results report.
    with np.errstate(all="ignore"), _naming_file(network):
        last = _convert(needed, graph, tensors, stored)
    editor = GraphEditor(graph)
    if is_backbone:
        named = {blob.name: Symbol(editor, tensor) for blob, tensor in tensors.items()}
        outputs = {top: named[top] for layer in ends for top in layer.tops if top in named}
        return _with_configured_head(Symbol(editor, IMAGE), outputs, named, config, preprocessing)
    (head,), (batch, _, classes) = ends, graph.shapes[last.inputs[1]]
    require(batch == 1, f"{network} turns one image into a batch of {batch} before '{head.name}'.")
    add_outputs(graph, last.name)
    return Model(
        network.stem,
        graph,
        preprocessing,
        config.labels(classes, background=heads.background_of(head)),
        box_unit="pixel" if head.kind == "rcnnoutput" else "fraction",
        batches=takes_any_batch(Symbol(editor, IMAGE), [Symbol(editor, last.name)]),
        aliases={blob.name: tensor for blob, tensor in tensors.items()},
    )


def _with_configured_head(
    image: Symbol, outputs: dict[str, Symbol], named: dict[str, Symbol], config: Config, pixels: Preprocessing
) -> Model:
    from detect.formats.heads import attach_head, choose_head, headless
    from detect.heads.head import Backbone, InputFormat

    backbone = Backbone(image, outputs, named, fixed_size=pixels.size)
    if not config.head:
        return headless(backbone, config)
    backbone, head = choose_head(backbone, config)
    return attach_head(backbone, replace(head, input=InputFormat("bgr", pixels.mean, pixels.scale)), config)


@contextmanager
def _naming_file(network: Path) -> Iterator[None]:
    try:
        yield
    except ModelError as error:
        message = f"{network}, {error.location}: {error}" if error.location else f"{network} {error}."
        raise ModelError(message) from None


def _convert(needed: list[Layer], graph: Graph, tensors: dict[Blob, str], stored: Weights | None) -> Node:
    """Append every layer, noting each blob's tensor, and return the last node."""
    flat: set[str] = set()  # (batch, channels, 1, 1) here, (batch, channels) in Caffe
    flattened: dict[str, str] = {}
    for layer in needed:
        if layer.kind == "input":
            continue
        with locating_errors(layer.name, layer.block.line):
            require(layer.kind in _CONVERTERS, f"has type '{layer.type}', which is not supported")
            require(layer.bottoms and layer.tops, "needs a bottom and a top")
            for bottom in layer.bottoms:
                require(bottom in tensors, f"reads '{bottom.name}', which detect does not compute")
            inputs = [tensors[bottom] for bottom in layer.bottoms]
            if layer.kind not in layers.PER_CHANNEL:
                for name in sorted(flat.intersection(inputs) - flattened.keys()):
                    flattened[name] = _flattened(graph, name)
                inputs = [flattened.get(name, name) for name in inputs]
            node_name = unused_name(graph, layer.name or layer.tops[0])
            builder = LayerBuilder(graph, layer, node_name, inputs, stored)
            made = _CONVERTERS[layer.kind](builder)
            layer.block.refuse_unread(_WITHOUT_EFFECT)
            outputs = [made] if isinstance(made, str) else made
            if layer.kind == "innerproduct" or inputs[0] in flat:
                flat.update(outputs)
            tensors.update(zip((Blob(top, layer) for top in layer.tops), outputs, strict=False))
            if layer is needed[-1] and heads.regions_of(layer):
                heads.add_region_nms(builder, outputs[0])
    tensors.update({blob: flattened.get(name, name) for blob, name in tensors.items()})
    return graph.nodes[-1]


def _flattened(graph: Graph, tensor: str) -> str:
    return graph.add(unused_name(graph, f"{tensor}/flat"), Reshape((0, graph.shapes[tensor][1])), tensor)


def _implied_rcnn_output(every_layer: list[Layer]) -> list[Layer]:
    """py-faster-rcnn's prototxts stop at scores and box offsets, and leave the last stage to a script."""
    proposals = list(filter(heads.is_proposal, every_layer))
    ends = sorted(last_layers(every_layer), key=lambda layer: layer.kind)
    if len(proposals) != 1 or [end.kind for end in ends] != ["innerproduct", "softmax"]:
        return []
    tops = [Blob(top, layer) for layer in (*proposals, *ends) for top in layer.tops[:1]]
    bottoms = tops + proposals[0].bottoms[2:]
    return [Layer("detections", "RCNNOutput", Block(ends[1].block.line), ["detections"], bottoms)]


def _chosen_head(every_layer: list[Layer], output: str | None) -> Layer:
    found = list(filter(heads.is_head, every_layer))
    require(
        found,
        "has no detection head: a DetectionOutput layer, or Faster R-CNN's proposals, scores and offsets. "
        "It may be a classifier, or the network for training instead of the one to deploy. "
        "A config's [head] can describe a head that a script decodes",
    )
    found = last_layers(found) if output is None else found
    names = ", ".join(f"'{layer.name}'" for layer in found)
    if output is None:
        require(len(found) == 1, f"has the heads {names}: choose one with `output` in a config")
        return found[0]
    named = [layer for layer in found if output in (layer.name, *layer.tops)]
    require(named, f"has no head called '{output}'. Its heads are {names}")
    return named[-1]


def _inputs(needed: list[Layer]) -> tuple[Blob, Blob | None]:
    """The image, and Faster R-CNN's im_info."""
    for layer in needed:
        require(
            layer.bottoms or layer.kind == "input",
            f"takes its data from '{layer.name}' of type '{layer.type}' on line {layer.block.line}. "
            "Give the deploy prototxt, which declares an input",
        )
    inputs = dict.fromkeys(blob for layer in needed for blob in layer.bottoms if blob.maker.kind == "input")
    takes_info = [layer for layer in needed if heads.is_proposal(layer) or layer.kind == "rcnnoutput"]
    infos = [blob for layer in takes_info for blob in layer.bottoms[2:] if blob in inputs]
    info = infos[0] if infos else None
    images = [blob for blob in inputs if blob != info]
    require(len(images) == 1, f"needs one image as its input, but has {len(images)}")
    return images[0], info


def _stated_input(image: Blob) -> tuple[Pair | None, Channels, Triple | None, Triple | None]:
    """The size, channels, mean and scale, as far as the prototxt gives them."""
    block = image.maker.block
    shapes = block.block("input_param").blocks("shape")
    index = min(image.maker.tops.index(image.name), len(shapes) - 1)  # one shape may serve every top
    shape = shapes[index].integers("dim") if shapes else []
    require(
        not shape or (len(shape) == 4 and shape[1] in (1, 3)),
        f"is {show(tuple(shape))}, which is not an image of 1 or 3 channels",
    )
    size = (shape[2], shape[3]) if shape else None
    mean = scale = None
    transform = block.block("transform_param")
    if "mean_file" not in transform:
        if values := transform.numbers("mean_value"):
            require(len(values) in (1, 3), "needs one mean_value or three")
            mean = values[0], values[len(values) // 2], values[-1]
        if "scale" in transform:
            scale = (transform.number("scale"),) * 3
    return size, "gray" if shape and shape[1] == 1 else "bgr", mean, scale
