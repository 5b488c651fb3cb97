"""The GPU benchmark: python -m bench.gpu."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from bench import commands, jobs, ops
from bench.cli import main
from bench.harness import Contender, Harness, Row, Trial
from bench.inputs import BUILT_IN, TRANSFORMERS, Inputs
from bench.models import Case, Task
from bench.peers.lowering import lowered
from bench.peers.runtimes import OPENCV_OPENCL
from bench.work import imported

_TORCH = "bench.peers.torch_pipeline"


def _against_pytorch(task: Task) -> Trial:
    setup = partial(
        imported, _TORCH, "detect_with", lowered(task.graph, task.candidates), task.info, task.job
    )
    return task.trial([Contender("PyTorch", setup, "torch", task.inputs.peers)], half=True)


def _against_pytorch_unchecked(task: Task) -> Trial:
    """On seeded weights, float16's rounding changes which queries a transformer picks, and so its boxes."""
    return replace(_against_pytorch(task), difference=Trial.difference)


def _against_opencv(task: Task) -> Trial:
    return task.trial([task.peer(OPENCV_OPENCL)])


def _against_torchvision(make: Callable[[], ops.Call], inputs: Inputs, scratch: Path) -> Trial:
    call = make()
    setup = partial(imported, _TORCH, "run_op", call.op, call.arrays)
    return call.trial([Contender("PyTorch", setup, "torch", inputs.peers)], inputs.device, on_device=True)


def rows(inputs: Inputs) -> Iterator[Row]:
    def model(case: Case, trial: Callable[[Task], Trial], target: float, precision: str = "half") -> Row:
        name = f"{case.name} {precision}"
        return Row(
            f"Host array to boxes, {precision}",
            name,
            lambda scratch: trial(Task(case, inputs, scratch)),
            target,
        )

    def op(name: str, make: Callable[[], ops.Call]) -> Row:
        return Row("Single ops, data on the device", name, partial(_against_torchvision, make, inputs), 2)

    for name in ("yolov2", *BUILT_IN, "yolov8n", "yolo11n"):
        size = (416, 416) if name == "yolov2" else None
        yield model(Case(name, size), _against_pytorch, 2)
        if name not in BUILT_IN:
            yield model(Case(name, size, batch=16), _against_pytorch, 1.6)
    for name in TRANSFORMERS:
        yield model(Case(name, presized=True), _against_pytorch_unchecked, 1.5)
    yield jobs.tiling_row(inputs, 2)
    for kind in ("roi_align", "roi_pool"):
        yield op(f"{kind} 1000 on 256x200x272", partial(ops.roi, kind, ops.LARGE_MAP, 1000, 54))
    yield op("nms 6000", partial(ops.nms, 6000))
    yield from commands.many_rows(inputs, "builtin-yolo", [commands.CODECS], 0.8, (20_000, 400, 900))
    yield from commands.many_rows(inputs, "yolo11n", [commands.ULTRALYTICS], 2, (1000, 48, 300))
    # Last, as OpenCV is slow to compile.
    yield model(Case("yolov2", (416, 416)), _against_opencv, 4, "float32")


if __name__ == "__main__":
    main("gpu", rows, Harness(rounds=6, turn_seconds=0.1, keep_workers=True))
