"""A prototxt and its weights become a Model."""

import re
from contextlib import nullcontext
from pathlib import Path

import numpy as np

from detect.errors import ModelError
from detect.formats.caffe import heads, layers
from detect.formats.caffe.network import (
    Blob,
    Layer,
    blaming,
    last_layers,
    needed_for,
    quoted_names,
    read_layers,
)
from detect.formats.caffe.prototxt import Block, parse
from detect.formats.caffe.step import Step, unused_name
from detect.formats.caffe.weights import Weights, open_weights
from detect.formats.config import Config
from detect.formats.files import read_text
from detect.graph.graph import Graph
from detect.graph.movement import Reshape
from detect.graph.nms import add_outputs
from detect.graph.op import require, show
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
    # Damaged weights may overflow, which the checks on their results report.
    with open_weights(weights) if weights else nullcontext() as stored, np.errstate(all="ignore"):
        try:
            return _model(network.stem, read_layers(parse(text)), stored, config)
        except ModelError as error:
            problem = str(error)
            if problem.startswith("line "):
                raise ModelError(f"{network}, {problem}") from None
            if problem[0].islower():
                raise ModelError(f"{network} {problem}.") from None
            raise


def _model(name: str, every_layer: list[Layer], stored: Weights | None, config: Config) -> Model:
    every_layer = every_layer + _implied_rcnn_output(every_layer)
    head = _chosen_head(every_layer, config.output)
    needed = needed_for(head, every_layer)
    image, info = _inputs(needed)
    with blaming(image.name, image.maker.block.line):
        preprocessing = _preprocessing(image, config, "zoom" if info else "stretch")
    graph = Graph({IMAGE: (1, 1 if preprocessing.channels == "gray" else 3, *preprocessing.size)})
    tensors = {image: IMAGE}
    if info:
        graph = Graph(graph.inputs | {IMAGE_INFO: (1, 5)})
        tensors[info] = IMAGE_INFO
    nms = _convert(needed, graph, tensors, stored)
    batch, _, classes = graph.shapes[graph.nodes[-1].inputs[1]]
    add_outputs(graph, nms)
    require(batch == 1, f"turns one image into a batch of {batch} before '{head.name}'")
    return Model(
        name,
        graph,
        preprocessing,
        config.labels(classes, background=heads.background_of(head)),
        box_unit="pixel" if head.kind == "rcnnoutput" else "fraction",
        batches=_runs_in_batches(graph),
        aliases={blob.name: tensor for blob, tensor in tensors.items()},
    )


def _convert(needed: list[Layer], graph: Graph, tensors: dict[Blob, str], stored: Weights | None) -> str:
    """Append every layer, noting each blob's tensor, and return the last node."""
    flat: set[str] = set()  # (batch, channels, 1, 1) here, (batch, channels) in Caffe
    flattened: dict[str, str] = {}
    for layer in needed:
        if layer.kind == "input":
            continue
        with blaming(layer.name, layer.block.line):
            require(layer.kind in _CONVERTERS, f"has type '{layer.type}', which is not supported")
            require(layer.bottoms and layer.tops, "needs a bottom and a top")
            for bottom in layer.bottoms:
                require(bottom in tensors, f"reads '{bottom.name}', which detect does not compute")
            inputs = [tensors[bottom] for bottom in layer.bottoms]
            if layer.kind not in layers.PER_CHANNEL:
                for name in sorted(flat.intersection(inputs) - flattened.keys()):
                    flattened[name] = _flattened(graph, name)
                inputs = [flattened.get(name, name) for name in inputs]
            step = Step(graph, layer, unused_name(graph, layer.name or layer.tops[0]), inputs, stored)
            made = _CONVERTERS[layer.kind](step)
            for key, line in layer.block.unread(_WITHOUT_EFFECT):
                raise ModelError(f"has '{key}' on line {line}, which is not supported")
            outputs = [made] if isinstance(made, str) else made
            if layer.kind == "innerproduct" or inputs[0] in flat:
                flat.update(outputs)
            tensors.update(zip((Blob(top, layer) for top in layer.tops), outputs, strict=False))
            if layer is needed[-1] and heads.regions_of(layer):
                heads.add_region_nms(step, outputs[0])
    tensors.update({blob: flattened.get(name, name) for blob, name in tensors.items()})
    return graph.nodes[-1].name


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
        "It may be a classifier, or the network for training instead of the one to deploy",
    )
    if output is None:
        found = last_layers(found)
        require(len(found) == 1, f"has the heads {quoted_names(found)}: choose one with `output` in a config")
        return found[0]
    named = [layer for layer in found if output in (layer.name, *layer.tops)]
    require(named, f"has no head called '{output}'. Its heads are {quoted_names(found)}")
    return named[-1]


def _inputs(needed: list[Layer]) -> tuple[Blob, Blob | None]:
    """The image, and Faster R-CNN's im_info."""
    for layer in needed:
        require(
            layer.bottoms or layer.kind == "input",
            f"takes its data from '{layer.name}' of type '{layer.type}' on line {layer.block.line}. "
            "Give the deploy prototxt, which declares an input",
        )
    read = dict.fromkeys(blob for layer in needed for blob in layer.bottoms if blob.maker.kind == "input")
    takes_info = (layer for layer in needed if heads.is_proposal(layer) or layer.kind == "rcnnoutput")
    info = next((blob for layer in takes_info for blob in layer.bottoms[2:] if blob in read), None)
    images = [blob for blob in read if blob != info]
    require(len(images) == 1, f"needs one image as its input, but has {len(images)}")
    return images[0], info


def _preprocessing(image: Blob, config: Config, fit: Fit) -> Preprocessing:
    block = image.maker.block
    shapes = block.block("input_param").blocks("shape")
    shape = shapes[min(image.maker.tops.index(image.name), len(shapes) - 1)].integers("dim") if shapes else []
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
    if (config.input.fit or fit) == "zoom":
        size = RCNN_SIZE
    return config.preprocessing(size, "gray" if shape[1:2] == [1] else "bgr", mean, scale, fit)


def _runs_in_batches(graph: Graph) -> bool:
    """A Reshape may have a batch of 1 written into it."""
    try:
        pair = graph.rebuilt(inputs={name: (2, *shape[1:]) for name, shape in graph.inputs.items()})
    except ModelError:
        return False
    return pair.shapes[pair.outputs[0]][0] == 2
