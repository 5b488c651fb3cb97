"""The OpenCL library that pyopencl loaded, for the two calls that are too slow through pyopencl."""

import ctypes
import sys

from pyopencl import _cl

_NAME = "OpenCL" if sys.platform == "win32" else _cl.__file__

enqueue_without_event = ctypes.PyDLL(_NAME).clEnqueueNDRangeKernel
"""pyopencl makes an event for every launch, which doubles its cost on NVIDIA's driver."""


def load_drivers() -> None:
    """Lets other threads run meanwhile, as pyopencl's get_platforms does not."""
    ctypes.CDLL(_NAME).clGetPlatformIDs(0, None, ctypes.byref(ctypes.c_uint()))
