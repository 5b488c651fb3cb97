"""Rows that take a model from uint8 arrays to boxes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from bench import ours
from bench.checks import boxes_differ
from bench.harness import OURS, Contender, Row, Trial
from bench.inputs import BUILT_IN, FAMILIES, TRANSFORMERS, Inputs
from bench.peers import pipeline
from bench.peers.export import exported, split, with_fixed_shapes
from bench.peers.heads import Head, ultralytics_head
from bench.peers.runtimes import CPU_RUNTIMES, OPENCV, NetworkFile, Runtime
from bench.work import Work
from detect.graph.graph import Graph
from detect.graph.nms import Nms
from detect.graph.op import Pair
from detect.graph.preprocessing import IMAGE, IMAGE_INFO
from detect.graph.thresholds import Thresholds, with_thresholds


@dataclass(frozen=True)
class Case:
    model: str
    size: Pair | None = None
    """(height, width), if not the model's own."""
    batch: int = 1
    crowded: bool = False
    """Many objects, and a confidence threshold of 0.001."""
    presized: bool = False
    """The photo needs no resizing, whose rounding by peers would change this model's boxes on seeded weights."""

    @property
    def name(self) -> str:
        words = [self.model]
        if self.size:
            words.append("x".join(map(str, dict.fromkeys(self.size[::-1]))))
        if self.batch > 1:
            words.append(f"batch {self.batch}")
        if self.crowded:
            words.append("crowded")
        return " ".join(words)


class Task:
    """A case with its model loaded: what each contender is made from."""

    def __init__(self, case: Case, inputs: Inputs, scratch: Path) -> None:
        self.case, self.inputs, self.scratch = case, inputs, scratch
        self.model = model = inputs.model(case.model, case.size)
        self.conf = 0.001 if case.crowded else 0.25
        graph = with_thresholds(model.graph, Thresholds(self.conf, max_det=300))
        photos = inputs.photos(case.batch, case.crowded, model.preprocessing if case.presized else None)
        nms = replace(model, graph=graph).nms.op
        assert isinstance(nms, Nms)
        self.job = pipeline.Job(photos, model.preprocessing, nms, model.box_unit == "fraction")
        self.info = np.array([self.job.place.info(photos[0].shape[:2])] * case.batch, np.float32)
        shapes = {IMAGE: self.job.blank_input().shape, IMAGE_INFO: self.info.shape}
        self.graph = graph.rebuilt(inputs={name: shapes[name] for name in graph.inputs})
        self.candidates = model.nms.inputs[:2]
        """The tensors of boxes and of scores that NMS chooses from."""

    def trial(self, peers: Sequence[Contender], **options: Any) -> Trial:
        options |= {"conf": self.conf, "device": self.inputs.device}
        setup = partial(ours.detect_with, self.model, self.job.photos, **options)
        flops = sum(n.op.flops(*(self.graph.shapes[name] for name in n.inputs)) for n in self.graph.nodes)
        return Trial([Contender(OURS, setup, "detect"), *peers], boxes_differ, flops)

    def peer(self, runtime: Runtime) -> Contender:
        return self.inputs.peer(runtime, partial(self._export, runtime))

    def _export(self, runtime: Runtime) -> Callable[[], Work]:
        source = self.model.files[0]
        if source.suffix == runtime.suffix and self.case.size is None and self.case.batch == 1:
            files = [NetworkFile(source, ["images"], ["output0"])]
            return partial(pipeline.detect_with, runtime, files, ultralytics_head, self.job)
        stages, head = self._split
        return partial(pipeline.detect_with, runtime, exported(stages, runtime, self.scratch), head, self.job)

    @cached_property
    def _split(self) -> tuple[list[Graph], Head]:
        return split(self.graph, self.candidates[1], self.info)


def against_cpu_peers(
    case: Case, inputs: Inputs, scratch: Path, runtimes: Sequence[Runtime] = CPU_RUNTIMES
) -> Trial:
    task = Task(case, inputs, scratch)
    return task.trial([task.peer(runtime) for runtime in runtimes])


def _against_the_file_alone(name: str, inputs: Inputs, scratch: Path) -> Trial:
    """The tests compare these families' boxes, so the peers are spared decoding them."""
    task = Task(Case(name), inputs, scratch)
    file, extras = with_fixed_shapes(inputs.file(name), task.graph.inputs[IMAGE], scratch)
    peers = [
        Contender(
            one.name, partial(pipeline.network_alone, one, file, extras, task.job), one.module, inputs.peers
        )
        for one in CPU_RUNTIMES
        if one.suffix == ".onnx"
    ]
    return replace(task.trial(peers), difference=Trial.difference)


def rows(inputs: Inputs) -> Iterator[Row]:
    def row(group: str, case: Case, target: float | None = None, **rest: Any) -> Row:
        return Row(group, case.name, partial(against_cpu_peers, case, inputs), target, **rest)

    heavy = partial(row, "Networks of mostly 3×3 convolutions")
    yield heavy(Case("yolov2", (416, 416)), 2, most_bytes=1.3e9, quick=True)
    yield heavy(Case("yolov3-tiny"), 1.5, quick=True)
    for name in ("yolov2-tiny", "yolov3", "yolov4-tiny"):
        yield heavy(Case(name, (416, 416)), 1.5)
    yield heavy(Case("yolov4", (416, 416), presized=True), 1.5)
    yield heavy(Case("faster-rcnn-zf", presized=True), 1.5)
    for name in ("ssd300", *BUILT_IN):
        yield heavy(Case(name), 1.5)

    light = partial(row, "Light networks")
    yield light(Case("yolo-fastest"), 0.9, mean_target=1.1, quick=True)
    yield light(Case("mobilenet-ssd"), 0.9, mean_target=1.1, against={OPENCV.name: 1.5}, quick=True)
    yield light(Case("yolov8n"), 1, mean_target=1.1, quick=True)
    yield light(Case("yolo11n"), 1)

    for names, target in ((FAMILIES, 1.2), (TRANSFORMERS, 1)):
        for name in names:
            trial = partial(_against_the_file_alone, name, inputs)
            yield Row("ONNX families, against the network alone", name, trial, target)

    for case in (
        Case("yolov2", (224, 224)),
        Case("yolov2", (352, 608)),
        Case("yolov3-tiny", (224, 224)),
        Case("yolov3-tiny", (736, 1280)),
        Case("yolov3-tiny", batch=8),
        Case("yolov3-tiny", crowded=True),
        Case("yolo-fastest", (224, 224)),
        Case("yolo-fastest", (1280, 1280)),
        Case("yolo-fastest", batch=8),
        Case("yolo-fastest", crowded=True),
        Case("mobilenet-ssd", (360, 640)),
        Case("mobilenet-ssd", batch=8),
        Case("mobilenet-ssd", crowded=True),
        Case("yolo11n-dynamic", (224, 224)),
        Case("yolo11n-dynamic", (736, 1280)),
        Case("yolov8n", crowded=True),
        Case("builtin-yolo", (736, 1280)),
        Case("builtin-yolo", batch=8),
        Case("builtin-ssd", crowded=True),
    ):
        yield row("Other sizes, batches and crowds", case)
