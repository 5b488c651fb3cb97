"""The launches that turn photos into a network's input. See kernels/nn/resize.cl."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from detect.arrays import Array
from detect.compiler.emitter import Emitter
from detect.compiler.plan import Plan, compile_plan, memory_step
from detect.compiler.structs import RESIZE
from detect.compiler.target import Target
from detect.compiler.tensor import Storage, Tensor
from detect.graph.graph import Graph
from detect.graph.op import Pair
from detect.graph.preprocessing import IMAGE, IMAGE_INFO, Preprocessing

_ONE = 1 << 32  # in the kernel's fixed-point positions


class Rectangle(NamedTuple):
    top: int
    left: int
    size: Pair


def compile_for_photos(graph: Graph, target: Target, batch: int, canvas: Pair) -> Plan:
    emitter = Emitter("resize", target)
    images = emitter.feature_map((batch, graph.inputs[IMAGE][1], *canvas), target.float_type)
    plan = compile_plan(graph, target, {IMAGE: images, IMAGE_INFO: Tensor.new((batch, 5))})
    plan.results.kind = "private"
    for index in range(batch):
        photo, params = Storage(0, "argument"), bytes(RESIZE.dtype.itemsize)
        image = images.sliced(0, range(index, index + 1))
        emitter.launch("resize", emitter.grid(*canvas), photo, params, image, target.overflow)
    plan.resize = memory_step(emitter, "resize", images)
    return plan


@lru_cache(1024)
def resize_struct(model: Preprocessing, part: Rectangle, width: int, is_rgb: bool, row_pairs: bool) -> bytes:
    """For a part of a photo that is `width` pixels wide."""
    place, (rows, columns) = model.place(*part.size), part.size
    row_start, row_step = _sampling(place.zoom or place.height / rows)
    column_start, column_step = _sampling(place.zoom or place.width / columns)
    return RESIZE(
        **place._asdict(),
        row_start=row_start,
        row_step=row_step,
        column_start=column_start,
        column_step=column_step,
        offset=3 * (part.top * width + part.left),
        pitch=3 * width,
        rows=rows,
        columns=columns,
        row_pairs=row_pairs,
        swaps_red_and_blue=is_rgb == (model.channels == "bgr"),
        gray=model.channels == "gray",
        fill=model.fill,
        mean=model.mean,
        scale=model.scale,
    )


def sampled_rows(model: Preprocessing, size: Pair) -> Array | None:
    """The two rows that each row of the input reads, where that is under half of the photo."""
    place, rows = model.place(*size), size[0]
    if rows <= 4 * place.height:
        return None
    start, step = _sampling(place.zoom or place.height / rows)
    upper = np.clip((start + np.arange(place.height) * step) // _ONE, 0, rows - 2)
    return np.column_stack([upper, upper + 1]).ravel()


def _sampling(zoom: float) -> tuple[int, int]:
    """The first sample's position, and the step to the next."""
    step = round(_ONE / zoom)
    return (step - _ONE) // 2, step
