"""NumPy arrays for results, in memory that an earlier result gave up where there is some.

The system clears fresh pages at their first use, which can take a quarter of an op that is bound by memory.
"""

import weakref
from collections import deque
from math import prod

import numpy as np

from detect.arrays import Array
from detect.graph.op import Shape

_RECYCLED_BYTES = range(1 << 22, 1 << 28)
"""Below this the C library recycles memory itself; above it, a spare would be too much to hold on to."""

_spare: deque[Array] = deque(maxlen=1)


def result_array(shape: Shape, dtype: type[np.generic]) -> Array:
    """Like `np.empty`."""
    size = prod(shape) * np.dtype(dtype).itemsize
    if size not in _RECYCLED_BYTES:
        return np.empty(shape, dtype)
    try:
        memory = _spare.pop()
    except IndexError:
        memory = None
    if memory is None or not size <= memory.size <= 2 * size:
        memory = np.empty(size, np.uint8)
    # Every view of the result refers to this array, and to nothing behind it, so it is the last to go.
    loan = np.frombuffer(memory.data[:size], dtype)
    weakref.finalize(loan, _spare.append, memory)
    return loan.reshape(shape)
