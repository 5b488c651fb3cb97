"""Pooling, upsampling and reorg."""

from detect.graph.spatial import GlobalPool, Pool, Reorg, Upsample
from detect.runtime.step import Step, rule
from detect.runtime.structs import window_struct
from detect.runtime.tensor import Tensor


@rule(Pool, "channels_last")
def pool(op: Pool, step: Step, y: Tensor, x: Tensor) -> None:
    window = window_struct(op.kernel, op.stride, op.pads)
    grid = step.vector_grid(y.pixels, y.shape[1])
    step.launch(
        "pool", grid, y, step.channels_last(x), window, op.mode == "average", op.count_pads, *op.pads[2:]
    )


@rule(GlobalPool, "channels_last")
def global_pool(op: GlobalPool, step: Step, y: Tensor, x: Tensor) -> None:
    rows, columns = x.shape[2:]
    if not step.traits.is_cpu and rows > 1 and columns > 1:
        # Rows first, or a handful of items would each walk the whole map.
        lines = step.feature_map((*x.shape[:3], 1))
        pool(Pool(op.mode, (1, columns), (1, 1)), step, lines, x)
        x = lines
    pool(Pool(op.mode, (rows, x.shape[3]), (1, 1)), step, y, x)


@rule(Upsample, "channels_last")
def upsample(op: Upsample, step: Step, y: Tensor, x: Tensor) -> None:
    step.launch(
        "upsample_nearest", step.vector_grid(y.pixels, y.shape[1]), y, step.channels_last(x), *op.factor
    )


@rule(Reorg, "like_input")
def reorg(op: Reorg, step: Step, y: Tensor, x: Tensor) -> None:
    fold = 1 if op.space_to_depth else op.stride**2
    depth = x.shape[1] // fold
    if x.is_contiguous and y.is_contiguous:
        # In this layout it is a plain change in the order of axes.
        rows, columns = y.shape[2:] if op.space_to_depth else x.shape[2:]
        view = x.reshaped((x.shape[0], depth, rows, op.stride, columns, op.stride))
        target = y.reshaped((x.shape[0], op.stride, op.stride, depth, rows, columns))
        assert view and target
        step.copy(view.transposed((0, 3, 5, 1, 2, 4)), target)
        return
    step.launch("reorg", step.grid(y.count // depth, depth), y, x, op.stride, fold)
