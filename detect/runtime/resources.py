"""What the plans of one network share: packed weights and other constants."""

import os
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from detect.arrays import Array
from detect.graph.op import Shape
from detect.runtime.device import Device
from detect.runtime.tensor import Storage, Tensor

_THREADED_BYTES = 1 << 18  # from here on, filling is NumPy's work, which other threads can do meanwhile
_MAX_THREADS = 8


class Resources:
    def __init__(self, device: Device, half: bool, tensor_cores: bool) -> None:
        self.device = device
        self.half = half
        self.tensor_cores = tensor_cores
        self._constants: dict[Hashable, Tensor] = {}
        self._filling: list[tuple[Storage, Array, Future[object]]] = []
        self._threads: ThreadPoolExecutor | None = None

    def constant(
        self, key: Hashable, shape: Shape, dtype: type[np.generic], fill: Callable[[Array], object]
    ) -> Tensor:
        """The tensor under this key, made by calling `fill` on zeros. A large one is ready after `finish`."""
        if key not in self._constants:
            array = self.device.host_array(shape, np.dtype(dtype))
            storage = Storage(array.nbytes, shared=False)
            if array.nbytes < _THREADED_BYTES:
                fill(array)
                storage.allocation = self.device.upload(array)
            else:
                self._threads = self._threads or ThreadPoolExecutor(min(os.cpu_count() or 1, _MAX_THREADS))
                self._filling.append((storage, array, self._threads.submit(fill, array)))
            self._constants[key] = Tensor(storage, shape, Tensor.new(shape).strides, half=dtype is np.float16)
        return self._constants[key]

    def finish(self) -> None:
        while self._filling:
            storage, array, filled = self._filling.pop(0)
            filled.result()
            storage.allocation = self.device.upload(array)
        self._threads = None

    def clear(self) -> None:
        self._constants.clear()
        self._filling.clear()

    @property
    def overflow(self) -> Storage:
        """One int, which kernels set when a value is too large for float16."""
        return self.constant("overflow", (1,), np.int32, lambda _: None).storage
