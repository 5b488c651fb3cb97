"""Arguments as the structs that kernels declare."""

import struct
from typing import get_args

import numpy as np

from detect.graph.elementwise import Activation, ActivationName
from detect.graph.op import Pair
from detect.graph.spatial import Pads


def pack(*fields: int | float) -> bytes:
    """A struct of 32-bit fields: ints for ints and bools, floats for floats."""
    return b"".join(
        np.float32(value).tobytes() if isinstance(value, float) else struct.pack("i", value)
        for value in fields
    )


def activation_struct(activation: Activation) -> bytes:
    curve = max(get_args(ActivationName).index(activation.name) - 3, 0)
    return pack(curve, float(activation.slope), float(activation.low), float(activation.high))


def window_struct(kernel: Pair, stride: Pair, pads: Pads, dilation: Pair = (1, 1)) -> bytes:
    return pack(*kernel, *stride, *pads[:2], *dilation)
