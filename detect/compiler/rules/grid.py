"""Decoding dense heads."""

from itertools import accumulate

from detect.compiler import structs
from detect.compiler.emitter import Argument, Emitter, Rule
from detect.compiler.tensor import Tensor
from detect.graph.grid import ClassScores, DecodeGrid, DecodeKeypoints, Levels


def decode_grid(op: DecodeGrid, emitter: Emitter, y: Tensor, x: Tensor, *maps: Tensor) -> None:
    arguments = y, _adjacent(emitter, x), *_tables(emitter, op.levels, maps), float(op.offset)
    rows = y.shape[0] * y.shape[1]
    if op.coding == "distances":
        emitter.launch("decode_distances", emitter.grid(rows, 4), *arguments)
    else:
        emitter.launch("decode_centres", emitter.grid(rows), *arguments, structs.GRID_CODINGS[op.coding])


def decode_keypoints(
    op: DecodeKeypoints, emitter: Emitter, y: Tensor, kept: Tensor, x: Tensor, *maps: Tensor
) -> None:
    coding = op.coding
    settings = coding.values, float(coding.offset), float(coding.gain), coding.unit == "anchor"
    grid = emitter.grid(y.shape[0] * y.shape[1], y.shape[2] // 3)
    emitter.launch("decode_keypoints", grid, y, kept, x, *_tables(emitter, op.levels, maps), *settings)


def class_scores(
    op: ClassScores, emitter: Emitter, y: Tensor, x: Tensor, objectness: Tensor | None = None
) -> None:
    x = _adjacent(emitter, x)
    settings = objectness is not None, structs.CLASS_ACTIVATIONS[op.activation], *map(float, op.powers)
    thresholds = emitter.adjustable(structs.thresholds_struct(0))
    grid = emitter.vector_grid(y.shape[0] * y.shape[1], y.shape[2])
    emitter.launch("class_scores", grid, y, x, objectness or x, *settings, thresholds)


def _adjacent(emitter: Emitter, rows: Tensor) -> Tensor:
    return emitter.with_slack(rows) if rows.is_innermost(2) else emitter.contiguous(rows)


def _tables(emitter: Emitter, levels: Levels, maps: tuple[Tensor, ...]) -> tuple[Argument, ...]:
    ends = accumulate(level.shape[2] * level.shape[3] for level in maps)
    packed = b"".join(
        structs.LEVEL(end=end, columns=level.shape[3], stride=stride)
        for end, level, stride in zip(ends, maps, levels.strides, strict=True)
    )
    anchors = emitter.table("anchors", levels.anchors)
    return emitter.table(packed, packed, "int32").storage, anchors.storage, levels.anchor_count


RULES = {
    DecodeGrid: Rule(decode_grid, "rows"),
    DecodeKeypoints: Rule(decode_keypoints, "rows"),
    ClassScores: Rule(class_scores, "rows"),
}
