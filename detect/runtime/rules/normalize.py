"""Normalize and LRN."""

from detect.graph.normalize import Lrn, Normalize
from detect.runtime.step import Step, rule
from detect.runtime.tensor import Tensor


@rule(Normalize, "channels_last")
def normalize(op: Normalize, step: Step, y: Tensor, x: Tensor) -> None:
    x, pixels = step.channels_last(x), x.pixels
    batch, channels, rows, columns = x.shape
    sums = step.scratch(pixels).storage
    step.launch("cell_squares", step.grid(pixels), sums, x)
    if op.across_spatial:
        step.launch("gather_squares", step.grid(batch * rows), sums, batch * rows, columns, 1)
        step.launch("gather_squares", step.grid(batch), sums, batch, rows, columns)
    cells, scale = rows * columns if op.across_spatial else 1, step.table("scale", op.scale)
    step.launch(
        "normalize_cells", step.vector_grid(pixels, channels), y, x, sums, cells, scale, float(op.eps)
    )


@rule(Lrn, "channels_last")
def lrn(op: Lrn, step: Step, y: Tensor, x: Tensor) -> None:
    alpha = op.alpha / op.size ** (2 if op.within_channel else 1)
    settings = op.size // 2, op.within_channel, float(alpha), float(op.beta), float(op.bias)
    step.launch("lrn", step.vector_grid(y.pixels, y.shape[1]), y, step.channels_last(x), *settings)
