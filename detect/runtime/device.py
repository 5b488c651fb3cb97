"""One open OpenCL device: what it is like, its programs and its memory."""

import warnings
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from math import prod
from threading import Lock

import numpy as np
import pyopencl as cl
from numpy.typing import DTypeLike

from detect.arrays import Array
from detect.compiler.emitter import Program
from detect.compiler.target import Traits
from detect.compiler.tensor import SLACK
from detect.cores import core_count
from detect.errors import DeviceError, DeviceMemoryError
from detect.graph.op import Shape
from detect.runtime.discovery import POCL, kind_of
from detect.runtime.programs import kernel_files, program_source

_OUT_OF_MEMORY = (cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE, cl.status_code.OUT_OF_HOST_MEMORY)

# Some drivers write to the build log even when all is well.
warnings.filterwarnings("ignore", category=cl.CompilerWarning)


def traits_of(device: cl.Device) -> Traits:
    # Mesa's llvmpipe emulates a GPU, and silently ends an item's loops after 65,535 turns in all.
    is_cpu = kind_of(device) == "cpu" and not device.name.startswith("llvmpipe")
    capability = None
    if "cl_nv_device_attribute_query" in device.extensions:
        capability = device.compute_capability_major_nv, device.compute_capability_minor_nv
    return Traits(
        is_cpu=is_cpu,
        width=min(max(device.native_vector_width_float, 4), 16) if is_cpu else 4,
        compute_units=device.max_compute_units,
        max_group=min(device.max_work_group_size, *device.max_work_item_sizes[:2]),
        local_memory=device.local_mem_size,
        memory=device.global_mem_size,
        max_buffer=device.max_mem_alloc_size,
        nvidia_capability=capability,
    )


class Device:
    def __init__(self, context: cl.Context, handle: cl.Device, traits: Traits | None = None) -> None:
        self.context = context
        self.handle = handle
        self.traits = traits or traits_of(handle)
        self.name = handle.name.strip()
        self._is_pocl = handle.platform.name == POCL
        self.is_native = self.traits.is_cpu and self._is_pocl
        """Whether kernels are the CPU's own code: Clang's builtins work, and so do the host's addresses."""
        self.launched: set[tuple[object, ...]] = set()
        """Kernels that have run. Drivers may put off compiling until then."""
        self._programs: dict[tuple[Program, bool], Future[cl.Program]] = {}
        self._lock = Lock()
        # Not every driver survives building two programs at once, whatever the standard says.
        builders = core_count() if self.traits.nvidia_capability else 1
        self._builders = ThreadPoolExecutor(builders, "detect-build")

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
        with self._lock:
            if (program, half) not in self._programs:
                self._programs[program, half] = self._builders.submit(self._compile, program, half)
            return self._programs[program, half]

    def group_limit(self, kernel: cl.Kernel) -> int:
        """The most items that a work-group of this kernel may have."""
        if self.traits.nvidia_capability:  # its driver answers 256 for every kernel, and runs larger groups
            return self.traits.max_group
        return int(kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, self.handle))

    def _compile(self, program: Program, half: bool) -> cl.Program:
        traits = self.traits
        defines = {
            "CPU": traits.is_cpu,
            "WIDTH": traits.width,
            "HALF": half,
            "FAST_DIVIDE": not traits.is_cpu and kind_of(self.handle) != "cpu",
            "NATIVE": self.is_native,
            **dict(program.defines),
        }
        options = ["-w", "-cl-denorms-are-zero", *(f"-D{name}={value:d}" for name, value in defines.items())]
        if self.handle.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
            options.append("-cl-fp32-correctly-rounded-divide-sqrt")
        with self.errors():
            built = cl.Program(self.context, program_source(program.file))
            built.build(options)
        return built

    def allocate(self, size: int) -> cl.Buffer:
        if self.traits.is_cpu:
            return self.upload(self.host_array((size,)))
        return cl.Buffer(self.context, cl.mem_flags.READ_WRITE, size + SLACK)

    def host_array(self, shape: Shape, dtype: DTypeLike = np.uint8, *, zeroed: bool = True) -> Array:
        """An array, aligned and with slack, that `upload` takes without a copy on a CPU.

        NumPy asks for huge pages, which PoCL's own allocator does not.
        """
        size = prod(shape) * np.dtype(dtype).itemsize
        raw = (np.zeros if zeroed else np.empty)(size + 2 * SLACK, np.uint8)
        start = -raw.ctypes.data % SLACK
        return raw[start : start + size].view(dtype).reshape(shape)

    def upload(self, array: Array) -> cl.Buffer:
        """A buffer with the values of an array from `host_array`, which the host may not change after this."""
        assert array.base is not None
        start = array.ctypes.data - array.base.ctypes.data
        source = cl.mem_flags.USE_HOST_PTR if self.traits.is_cpu else cl.mem_flags.COPY_HOST_PTR
        padded = array.base[start : start + array.nbytes + SLACK]
        return cl.Buffer(self.context, cl.mem_flags.READ_WRITE | source, hostbuf=padded)

    def borrow(self, array: Array) -> cl.Buffer:
        """A buffer to read a contiguous array from. A driver may take the values now, or as it needs them."""
        source = cl.mem_flags.USE_HOST_PTR if self.traits.is_cpu else cl.mem_flags.COPY_HOST_PTR
        return cl.Buffer(self.context, cl.mem_flags.READ_ONLY | source, hostbuf=array)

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
