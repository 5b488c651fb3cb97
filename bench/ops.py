"""Rows that time one of detect.ops."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from bench import ours
from bench.checks import arrays_differ
from bench.harness import OURS, Contender, Row, Trial
from bench.inputs import Inputs
from bench.peers import single_ops
from bench.peers.export import exported
from bench.peers.runtimes import CPU_RUNTIMES, NCNN, ONNX_RUNTIME, OPENCV, OPENVINO, NetworkFile, Runtime
from bench.work import Work
from detect.arrays import Array
from detect.graph.graph import Graph
from detect.graph.nms import Nms
from detect.graph.op import Op, Pair, Shape
from detect.graph.roi import RoiAlign, RoiOp, RoiPool
from detect.graph.spatial import Reorg
from detect.graph.ssd import PriorBox, prior_sides
from detect.graph.yolo import Region

ANCHORS = ((0.6, 0.7), (1.9, 2.1), (3.3, 5.5), (7.9, 3.5), (9.8, 9.2))
MIN_SIZE, MAX_SIZE, RATIO, CELL = 30.0, 60.0, 2.0, 8
LARGE_MAP = (1, 256, 200, 272)


@dataclass(frozen=True)
class Call:
    """One op on its data."""

    op: Op
    arrays: Sequence[Array]
    arguments: Sequence[Any]
    """What the function in detect.ops takes after the arrays."""
    shapes: Sequence[Shape] = ()
    """Of the op's inputs in a graph, if not the arrays'."""

    def graph(self) -> Graph:
        shapes = self.shapes or [array.shape for array in self.arrays]
        graph = Graph({f"in{index}": shape for index, shape in enumerate(shapes)}, ("out0",))
        graph.add("out0", self.op, *graph.inputs)
        return graph

    def trial(self, peers: Sequence[Contender], device: str, on_device: bool = False) -> Trial:
        setup = partial(ours.run_op, self.op.kind, self.arrays, self.arguments, device, on_device)
        moved = 4 * prod(self.graph().shapes["out0"]) + sum(array.nbytes for array in self.arrays)
        if isinstance(self.op, Nms):  # memory is not what bounds it
            moved = 0
        return Trial([Contender(OURS, setup, "detect"), *peers], arrays_differ, bytes=moved)


def _noise(shape: Shape) -> Array:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def _boxes(count: int, sides: Pair, within: Pair) -> Array:
    rng = np.random.default_rng(1)
    sizes = rng.uniform(*sides, (count, 2))
    low = rng.random((count, 2)) * (within[::-1] - sizes - 1)
    return np.hstack([low, low + sizes]).astype(np.float32)


def reorg(shape: Shape) -> Call:
    return Call(Reorg(2), [_noise(shape)], [2])


def region(shape: Shape) -> Call:
    return Call(Region(ANCHORS), [_noise(shape)], [ANCHORS])


def prior_box(rows: int, columns: int) -> Call:
    sizes, image = ([MIN_SIZE], [MAX_SIZE], [RATIO]), (CELL * rows, CELL * columns)
    op = PriorBox(prior_sides(*sizes, flip=True))
    return Call(op, [], [(rows, columns), image, *sizes], [(1, 1, rows, columns), (1, 1, *image)])


def roi(kind: str, shape: Shape, count: int, longest: int) -> Call:
    rois = np.pad(_boxes(count, (4, longest), (shape[2], shape[3])), ((0, 0), (1, 0)))
    if kind == "roi_pool":
        return Call(RoiPool((7, 7)), [_noise(shape), rois], [7])
    return Call(RoiAlign((7, 7), sampling_ratio=2), [_noise(shape), rois], [7, 1.0, 2])


def nms(count: int) -> Call:
    scores = np.random.default_rng(2).permutation(np.linspace(0.01, 1, count, dtype=np.float32))
    arrays = [_boxes(count, (16, 216), (1000, 1000)), scores]
    return Call(Nms(0.7, max_kept=count), arrays, [0.7], [(1, count, 4), (1, count, 1)])


def _own_layer(runtime: Runtime, op: Op) -> str | None:
    """The layer, in ncnn's or Caffe's words, for an op that the runtime has but does not get by export."""
    if runtime is NCNN:
        match op:
            case PriorBox():
                return (
                    f"PriorBox|-23300=1,{MIN_SIZE} -23301=1,{MAX_SIZE} -23302=1,{RATIO} 9=-233 10=-233 13=0.5"
                )
            case RoiPool((rows, columns)):
                return f"ROIPooling|0={columns} 1={rows} 2=1.0"
            case RoiAlign((rows, columns)):
                return f"ROIAlign|0={columns} 1={rows} 2=1.0 3={op.sampling_ratio} 5=1"
    if runtime is OPENCV:
        match op:
            case PriorBox():
                sizes = (
                    f"min_size: {MIN_SIZE} max_size: {MAX_SIZE} aspect_ratio: {RATIO} flip: true clip: false"
                )
                variances = " ".join(f"variance: {variance}" for variance in op.variances)
                return f"PriorBox|prior_box_param {{ {sizes} {variances} }}"
            case RoiPool((rows, columns)):
                return f"ROIPooling|roi_pooling_param {{ pooled_h: {rows} pooled_w: {columns} }}"
    return None


def _write_layer(runtime: Runtime, layer: str, scratch: Path) -> NetworkFile:
    kind, settings = layer.split("|")
    if runtime is NCNN:
        path = scratch / "layer.param"
        inputs = "Input in0 0 1 in0\nInput in1 0 1 in1"
        path.write_text(f"7767517\n3 3\n{inputs}\n{kind} out0 2 1 in0 in1 out0 {settings}\n")
        path.with_suffix(".bin").touch()
    else:
        path = scratch / "layer.prototxt"
        ends = 'name: "out0" bottom: "in0" bottom: "in1" top: "out0"'
        path.write_text(f'input: "in0" input: "in1" layer {{ type: "{kind}" {ends} {settings} }}')
    return NetworkFile(path, ["in0", "in1"], ["out0"])


def _peer_setup(runtime: Runtime, call: Call, scratch: Path) -> Callable[[], Work]:
    graph, op = call.graph(), call.op
    if runtime is OPENCV and isinstance(op, Nms):
        return partial(single_ops.opencv_nms, op.iou, *call.arrays)
    if layer := _own_layer(runtime, op):
        file = _write_layer(runtime, layer, scratch)
        if runtime is NCNN and isinstance(op, RoiOp):
            return partial(single_ops.ncnn_rois, file.path, *call.arrays)
    else:
        (file,) = exported([graph], runtime, scratch)
    arrays = call.arrays or [np.zeros(shape, np.float32) for shape in call.shapes]
    shaped = [array.reshape(shape) for array, shape in zip(arrays, graph.inputs.values(), strict=True)]
    return partial(single_ops.run_file, runtime, file, shaped)


def _against_cpu_peers(make: Callable[[], Call], inputs: Inputs, scratch: Path) -> Trial:
    call = make()
    peers = [inputs.peer(runtime, partial(_peer_setup, runtime, call, scratch)) for runtime in CPU_RUNTIMES]
    return call.trial(peers, inputs.device)


def rows(inputs: Inputs) -> Iterator[Row]:
    def row(name: str, make: Callable[..., Call], *arguments: Any, **rest: Any) -> Row:
        trial = partial(_against_cpu_peers, partial(make, *arguments), inputs)
        return Row("Single ops, NumPy in and out", name, trial, **rest)

    for kind, target in (("roi_align", 5), ("roi_pool", 1.5)):
        against = dict.fromkeys([ONNX_RUNTIME.name, OPENVINO.name], target)
        yield row(f"{kind} 1000 on 256x200x272", roi, kind, LARGE_MAP, 1000, 28, against=against)
        yield row(f"{kind} 16 on 64x32x32", roi, kind, (1, 64, 32, 32), 16, 16)
    for count in (6000, 100):
        yield row(f"nms {count}", nms, count)
    for shape in ((1, 64, 26, 26), (8, 64, 46, 80)):
        yield row(f"reorg {'x'.join(map(str, shape))}", reorg, shape)
    for shape in ((1, 425, 13, 13), (8, 425, 23, 40)):
        yield row(f"region {'x'.join(map(str, shape))}", region, shape)
    for size in ((38, 38), (90, 160)):
        yield row(f"prior_box {'x'.join(map(str, size))}", prior_box, *size)
