"""The anchor-free head."""

from itertools import accumulate

import numpy as np

from detect.graph.distances import DecodeDistances
from detect.runtime.step import Step, rule
from detect.runtime.structs import pack
from detect.runtime.tensor import Tensor


@rule(DecodeDistances, "rows")
def decode_distances(op: DecodeDistances, step: Step, y: Tensor, x: Tensor, *maps: Tensor) -> None:
    ends = accumulate(level.shape[2] * level.shape[3] for level in maps)
    levels = b"".join(
        pack(end, level.shape[3], float(stride))
        for end, level, stride in zip(ends, maps, op.strides, strict=True)
    )
    table = step.table(levels, np.frombuffer(levels, np.int32), np.int32)
    x = step.owned(x) if x.is_innermost(2) else step.contiguous(x)
    step.launch("decode_distances", step.grid(y.shape[0] * y.shape[1], 4), y, x, table.storage)
