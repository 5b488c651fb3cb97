"""One open OpenCL device: what it is like, its programs and its memory."""

import os
import warnings
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
import pyopencl as cl

from detect.arrays import Array
from detect.errors import DeviceError, DeviceMemoryError
from detect.runtime import pocl
from detect.runtime.sources import kernel_files, program_source

SLACK = 256
"""Bytes after each buffer's last value, so that a vector load may start at any value."""

_OUT_OF_MEMORY = (cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE, cl.status_code.OUT_OF_HOST_MEMORY)

# Some drivers write to the build log even when all is well.
warnings.filterwarnings("ignore", category=cl.CompilerWarning)


@dataclass(frozen=True)
class Traits:
    """All that launch rules know about a device. Tests replace fields, to stand in for other devices."""

    is_cpu: bool
    """Work-groups of one item with long loops, in place of many light items."""
    width: int
    """Floats in a kernel's `vec`."""
    compute_units: int
    max_group: int
    local_memory: int
    memory: int
    max_buffer: int
    nvidia_capability: tuple[int, int] | None = None

    @classmethod
    def of(cls, device: cl.Device) -> "Traits":
        is_cpu = bool(device.type & cl.device_type.CPU) and not device.type & cl.device_type.GPU
        is_nvidia = "cl_nv_device_attribute_query" in device.extensions
        return cls(
            is_cpu,
            min(max(device.native_vector_width_float, 4), 16) if is_cpu else 4,
            device.max_compute_units,
            min(device.max_work_group_size, *device.max_work_item_sizes[:2]),
            device.local_mem_size,
            device.global_mem_size,
            device.max_mem_alloc_size,
            (device.compute_capability_major_nv, device.compute_capability_minor_nv) if is_nvidia else None,
        )


class Program(NamedTuple):
    """Which build a kernel comes from. The default is the one that most kernels share."""

    file: str | None = None
    defines: tuple[tuple[str, int], ...] = ()

    @classmethod
    def of(cls, file: str, options: Mapping[str, int]) -> "Program":
        return cls(file, tuple((name.upper(), value) for name, value in options.items()))


class Device:
    def __init__(self, context: cl.Context, handle: cl.Device, traits: Traits | None = None) -> None:
        self._is_pocl = handle.platform.name == pocl.PLATFORM
        if self._is_pocl:
            pocl.prepare(handle)
        self.context = context
        self.handle = handle
        self.traits = traits or Traits.of(handle)
        self.name = handle.name.strip()
        self.runs_sequences = self.traits.is_cpu and self._is_pocl
        """Whether a kernel may be handed the addresses of buffers in a table."""
        self.launched: set[tuple[object, ...]] = set()
        """Kernels that have run. Drivers may put off compiling until then."""
        self._programs: dict[tuple[Program, bool], Future[cl.Program]] = {}
        # Not every driver survives building two programs at once, whatever the standard says.
        self._builders = ThreadPoolExecutor(
            os.cpu_count() if self.traits.nvidia_capability else 1, "detect-build"
        )

    def queue(self, *, profiling: bool = False) -> cl.CommandQueue:
        if profiling:
            return cl.CommandQueue(self.context, self.handle, cl.command_queue_properties.PROFILING_ENABLE)
        return cl.CommandQueue(self.context, self.handle)

    def program_of(self, kernel: str, program: Program) -> Program:
        """The build that holds a kernel on this device."""
        return program if program.file or self._is_pocl else Program(kernel_files()[kernel])

    def build_ahead(self, half: bool) -> None:
        """Start on PoCL's shared program, which takes 45 ms even from its cache."""
        if self._is_pocl:
            self.build(Program(), half)

    def build(self, program: Program, half: bool) -> Future[cl.Program]:
        """On other threads, once. `half` lets tensors hold float16; without it that choice is compiled away."""
        if (program, half) not in self._programs:
            self._programs[program, half] = self._builders.submit(self._compile, program, half)
        return self._programs[program, half]

    def _compile(self, program: Program, half: bool) -> cl.Program:
        traits = self.traits
        defines = {
            "CPU": traits.is_cpu,
            "WIDTH": traits.width,
            "HALF": half,
            "SEQUENCES": self.runs_sequences,
            **dict(program.defines),
        }
        options = [
            "-w",
            "-cl-denorms-are-zero",
            *(f"-D{name}={value:d}" for name, value in defines.items()),
        ]
        if self.handle.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
            options.append("-cl-fp32-correctly-rounded-divide-sqrt")
        with self.errors():
            built = cl.Program(self.context, program_source(program.file))
            built.build(options)
        return built

    def allocate(self, size: int) -> cl.Buffer:
        if self.traits.is_cpu:
            return self.upload(self.host_array((size,), np.dtype(np.uint8)))
        return cl.Buffer(self.context, cl.mem_flags.READ_WRITE, size + SLACK)

    def host_array(self, shape: tuple[int, ...], dtype: np.dtype[np.generic]) -> Array:
        """Zeros, aligned and with slack, that `upload` takes without a copy on a CPU.

        NumPy asks for huge pages, which PoCL's own allocator does not.
        """
        size = int(np.prod(shape)) * dtype.itemsize
        raw = np.zeros(size + 2 * SLACK, np.uint8)
        start = -raw.ctypes.data % SLACK
        return raw[start : start + size].view(dtype).reshape(shape)

    def upload(self, array: Array) -> cl.Buffer:
        """A buffer with the values of an array from `host_array`, which it takes over."""
        assert array.base is not None
        start = array.ctypes.data - array.base.ctypes.data
        source = cl.mem_flags.USE_HOST_PTR if self.traits.is_cpu else cl.mem_flags.COPY_HOST_PTR
        padded = array.base[start : start + array.nbytes + SLACK]
        return cl.Buffer(self.context, cl.mem_flags.READ_WRITE | source, hostbuf=padded)

    def borrow(self, array: Array, *, writable: bool = False) -> cl.Buffer:
        """A contiguous array's own memory, as a buffer on a CPU device."""
        access = cl.mem_flags.READ_WRITE if writable else cl.mem_flags.READ_ONLY
        return cl.Buffer(self.context, access | cl.mem_flags.USE_HOST_PTR, hostbuf=array)

    def require_room(self, sizes: list[int]) -> None:
        """Refuse, before anything is allocated, buffers that cannot fit."""
        for needed, limit, what in (
            (sum(sizes), self.traits.memory, "memory"),
            (max(sizes, default=0) + SLACK, self.traits.max_buffer, "one buffer"),
        ):
            if needed > limit:
                raise self._too_big(
                    f"This needs {needed / 2**20:,.0f} MiB of {what}, of {limit / 2**20:,.0f} MiB"
                )

    @contextmanager
    def errors(self) -> Iterator[None]:
        """Turn the driver's errors into ours."""
        try:
            yield
        except MemoryError:
            raise self._too_big("Memory ran out") from None
        except cl.Error as error:
            if error.code in _OUT_OF_MEMORY:
                raise self._too_big("Memory ran out") from None
            raise DeviceError(f"OpenCL failed on {self.name}: {error}") from error

    def _too_big(self, problem: str) -> DeviceMemoryError:
        return DeviceMemoryError(
            f"{problem} on {self.name}. Try a smaller --batch, --imgsz or model, --half, or another --device."
        )


@cache
def open_device(handle: cl.Device, context: cl.Context | None = None) -> Device:
    """One Device per process and context, so that its programs are built once."""
    try:
        return Device(context or cl.Context([handle]), handle)
    except cl.Error as error:
        raise DeviceError(
            f"{handle.name.strip()} cannot be opened ({error}). Try another --device."
        ) from None
