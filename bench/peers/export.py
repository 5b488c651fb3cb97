"""Cuts a model's graph into the networks that a CPU peer runs and the head that follows them."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx

from bench.peers.heads import DistanceHead, Head, RcnnHead, SsdHead, YoloHead
from bench.peers.lowering import lowered
from bench.peers.runtimes import NetworkFile, Runtime
from bench.peers.to_ncnn import write_ncnn
from bench.peers.to_onnx import write_onnx
from detect.arrays import Array
from detect.graph.graph import Graph, Node
from detect.graph.grid import DecodeGrid
from detect.graph.nms import Nms
from detect.graph.op import Shape
from detect.graph.rcnn import DecodeAnchors
from detect.graph.yolo import Region
from tests import reference


def exported(stages: Sequence[Graph], runtime: Runtime, folder: Path) -> list[NetworkFile]:
    """The stages in the runtime's format. Each format is written once."""
    files = []
    for index, graph in enumerate(stages):
        path = folder / f"stage{index}{runtime.suffix}"
        if not path.exists():
            (write_onnx if runtime.suffix == ".onnx" else write_ncnn)(graph, path)
        files.append(NetworkFile(path, graph.read_inputs(), graph.outputs))
    return files


def with_fixed_shapes(source: Path, image: Shape, folder: Path) -> tuple[NetworkFile, list[Shape]]:
    """A copy of a published file, which peers run faster once they know its inputs' shapes."""
    model = onnx.load(source)
    weights = {tensor.name for tensor in model.graph.initializer}
    inputs = [entry for entry in model.graph.input if entry.name not in weights]
    for side, size in zip(inputs[0].type.tensor_type.shape.dim, image, strict=True):
        side.dim_value = size
    onnx.save(model, folder / source.name)
    names = [entry.name for entry in inputs], [entry.name for entry in model.graph.output]
    extras = [tuple(side.dim_value for side in entry.type.tensor_type.shape.dim) for entry in inputs[1:]]
    return NetworkFile(folder / source.name, *names), extras


def split(graph: Graph, scores: str, info: Array) -> tuple[list[Graph], Head]:
    """`scores` names the tensor that the model's NMS ranks by."""

    def nodes(*kinds: str) -> list[Node]:
        return [node for node in graph.nodes if node.op.kind in kinds]

    if regions := [(node.op, node.inputs) for node in graph.nodes if isinstance(node.op, Region)]:
        head = YoloHead([(op, op.anchor_space(*(graph.shapes[n] for n in names))) for op, names in regions])
        return [lowered(graph, [names[0] for _, names in regions])], head
    for node in nodes("decode_boxes"):
        offsets, priors = node.inputs
        values = reference.run(graph.rebuilt(outputs=[priors]).pruned(), {})[priors]
        return [lowered(graph, [offsets, scores])], SsdHead(values.reshape(2, -1, 4))
    for node in nodes("decode_grid"):
        assert isinstance(node.op, DecodeGrid) and (node.op.coding, node.op.offset) == ("distances", 0.5)
        distances, *maps = node.inputs
        cells = [
            (x + 0.5, y + 0.5, stride)
            for name, stride in zip(maps, node.op.levels.strides, strict=True)
            for y, x in np.ndindex(graph.shapes[name][2:])
        ]
        return [lowered(graph, [distances, scores])], DistanceHead(np.array(cells, np.float32))
    anchors, nms, pooling, last, _ = nodes("decode_anchors", "nms", "roi_pool", "roi_align", "decode_rois")
    assert isinstance(anchors.op, DecodeAnchors) and isinstance(nms.op, Nms)
    first = lowered(graph, [*anchors.inputs[:2], pooling.inputs[0]])
    return [first, lowered(graph, last.inputs[1:3], pooling.inputs)], RcnnHead(anchors.op, nms.op, info)
