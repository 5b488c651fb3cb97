"""detect's side of each row. These functions run in its worker, the only process that touches OpenCL."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bench.work import Checked, Work
from detect import Detector, ops
from detect.arrays import Array, Pixels
from detect.model import Model
from detect.runtime.discovery import choose_device


def detect_with(model: Model, photos: Sequence[Pixels], **options: Any) -> Work:
    detector = Detector(model, batch=len(photos), **options)

    def work() -> list[Array]:
        results = [detector(photos[0])] if len(photos) == 1 else detector.map(photos)
        return [np.column_stack([found.xyxy, found.confidence, found.class_id]) for found in results]

    return work


def run_op(
    name: str, arrays: Sequence[Array], arguments: Sequence[Any], device: str, on_device: bool
) -> Work:
    function = getattr(ops, name)
    if not on_device:
        return lambda: function(*arrays, *arguments, device=device)
    handle = choose_device(device).handle

    import pyopencl.array
    import pyopencl.tools

    from detect.runtime.device import open_device

    queue = open_device(handle).queue()
    pool = pyopencl.tools.MemoryPool(pyopencl.tools.ImmediateAllocator(queue))  # PyTorch pools its memory too
    operands = [pyopencl.array.to_device(queue, array, pool) for array in arrays]

    def work() -> Any:
        result = function(*operands, *arguments)
        queue.finish()
        return result

    return Checked(work, lambda: work().get())
