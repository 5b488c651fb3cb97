"""Reductions and resampling."""

from typing import get_args

import numpy as np

from detect.graph.algebra import Reduce, Reduction
from detect.graph.resample import Resample
from detect.runtime.rules.elementwise import innermost_first
from detect.runtime.step import Step, rule
from detect.runtime.tensor import Tensor


@rule(Reduce, "like_input")
def reduce(op: Reduce, step: Step, y: Tensor, x: Tensor) -> None:
    x = step.owned(x)
    y_rest, x_rest, lines = _other_axes(y, x, op.axis)
    length, stride = x.shape[op.axis], x.strides[op.axis]
    grid = (step.grid if stride == 1 else step.vector_grid)(lines, y_rest.shape[0])
    mode = get_args(Reduction).index(op.mode)
    step.launch("reduce", grid, y_rest, x_rest, mode, length, stride, lines, step.resources.overflow)


@rule(Resample, "like_input")
def resample(op: Resample, step: Step, y: Tensor, x: Tensor) -> None:
    y_rest, x_rest, lines = _other_axes(y, x, op.axis)
    length, tap_count = op.taps.shape
    fills = np.where((missing := 1 - op.weights.sum(1)) != 0, op.fill, 0) * missing
    tables = (
        step.table("taps", op.taps, np.int32),
        step.table("weights", op.weights),
        step.table("fills", fills),
    )
    step.launch(
        "resample",
        step.vector_grid(lines * length, y_rest.shape[0]),
        y_rest,
        x_rest,
        *(table.storage for table in tables),
        *(tap_count, length, y.strides[op.axis], x.strides[op.axis], lines, step.resources.overflow),
    )


def _other_axes(y: Tensor, x: Tensor, axis: int) -> tuple[Tensor, Tensor, int]:
    """Both tensors without `axis`, and the number of runs along what is then the innermost one."""
    y, x = innermost_first([tensor.sliced(axis % len(y.shape), range(1)) for tensor in (y, x)])
    return y, x, y.count // y.shape[0]
