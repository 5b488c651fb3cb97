"""A graph made ready on a device. Packed weights and buffers belong to it; plans are cheap."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyopencl as cl
from pyopencl.tools import ImmediateAllocator, MemoryPool

import detect.runtime.rules  # noqa: F401  (registers them)
from detect.arrays import Array
from detect.errors import DeviceError, ModelError
from detect.graph.graph import Graph
from detect.graph.op import Shape
from detect.graph.passes import optimised
from detect.graph.spatial import Conv
from detect.runtime.buffers import BufferPool
from detect.runtime.device import Device
from detect.runtime.launcher import Launcher, Progress
from detect.runtime.plan import Plan
from detect.runtime.resources import Resources
from detect.runtime.results import result_array
from detect.runtime.tensor import Storage, Tensor
from detect.timing import Timing

if TYPE_CHECKING:
    import pyopencl.array

_PLANS_KEPT = 8


class Executor:
    def __init__(
        self,
        graph: Graph,
        device: Device,
        *,
        half: bool = False,
        queue: cl.CommandQueue | None = None,
        timing: Timing | None = None,
        progress: Progress | None = None,
        tensor_cores: bool | None = None,
    ) -> None:
        """`half` stores feature maps and weights as float16, on a GPU. Ops are timed if the queue profiles."""
        self.graph = optimised(graph)
        self.device = device
        half = half and not device.traits.is_cpu
        self.resources = Resources(
            device, half, half and has_tensor_cores(device) if tensor_cores is None else tensor_cores
        )
        self.launcher = Launcher(device, queue or device.queue(), timing or Timing(), progress)
        self._pool = BufferPool(device)
        self._plans: dict[Hashable, Plan] = {}
        item = 2 if self.resources.half else 4
        device.require_room(
            [node.op.weights.size * item for node in self.graph.nodes if isinstance(node.op, Conv)]
        )

    def plan(self, key: Hashable, inputs: Callable[[], dict[str, Tensor]], **options: bool) -> Plan:
        """The plan kept under this key, made for these inputs if there is none."""
        plan = self._plans.pop(key, None)
        if plan is None:
            tensors = {name: Tensor.new(shape) for name, shape in self.graph.inputs.items()} | inputs()
            for tensor in tensors.values():
                tensor.storage.shared = False
            graph = self.graph.rebuilt(inputs={name: tensors[name].shape for name in self.graph.inputs})
            plan = Plan(graph, tensors, self.resources, self._pool, self.launcher, **options)
            if len(self._plans) == _PLANS_KEPT:
                self._finish()
                del self._plans[next(iter(self._plans))]
        self._plans[key] = plan
        return plan

    @contextmanager
    def running(self) -> Iterator[None]:
        """Around anything that launches. A run cut short, as by Ctrl-C, leaves nothing behind for the next."""
        try:
            with self.device.errors():
                yield
        except BaseException:
            self._finish()
            self._plans.clear()
            self.resources.clear()  # some hold counts that only a whole run puts back
            self._pool = BufferPool(self.device)
            raise

    def run(self, arrays: Mapping[str, Array], *, half_outputs: bool = False) -> dict[str, Array]:
        """The outputs for NumPy inputs in graph order (NCHW). On a CPU neither is copied."""
        device, queue = self.device, self.launcher.queue
        arrays = {name: _as_floats(array) for name, array in arrays.items()}
        with self.running():
            plan = self._array_plan(arrays, half_outputs)
            dtype = np.float16 if half_outputs else np.float32
            results = {name: result_array(tensor.shape, dtype) for name, tensor in plan.outputs.items()}
            flags = cl.mem_flags
            source = flags.USE_HOST_PTR if device.traits.is_cpu else flags.COPY_HOST_PTR
            buffers = {
                plan.inputs[name].storage: cl.Buffer(device.context, flags.READ_ONLY | source, hostbuf=array)
                for name, array in arrays.items()
            }
            for name, result in results.items():
                buffers[plan.outputs[name].storage] = (
                    device.borrow(result, writable=True)
                    if device.traits.is_cpu
                    else device.allocate(result.nbytes)
                )
            plan.enqueue(buffers)
            for name, result in results.items():
                cl.enqueue_copy(queue, result, buffers[plan.outputs[name].storage])
            self.launcher.account()
            self.check_overflow()
        return results

    def run_on_device(
        self, arrays: Mapping[str, "pyopencl.array.Array"], *, half_outputs: bool = False
    ) -> dict[str, "pyopencl.array.Array"]:
        """The same for C-contiguous pyopencl arrays with no offset. It does not wait."""
        from pyopencl.array import Array as DeviceArray

        queue = self.launcher.queue
        with self.running():
            plan = self._array_plan(arrays, half_outputs)
            dtype = np.float16 if half_outputs else np.float32
            allocator = next((array.allocator for array in arrays.values()), None) or self._result_pool
            if events := [e for array in arrays.values() for e in array.events if e.command_queue != queue]:
                cl.enqueue_barrier(queue, wait_for=events)
            buffers: dict[Storage, Any] = {
                output.storage: allocator(output.nbytes) for output in plan.outputs.values()
            }
            buffers.update((plan.inputs[name].storage, array.base_data) for name, array in arrays.items())
            plan.enqueue(buffers)
        # Wrapping takes tens of microseconds, which the device now spends working.
        return {
            name: DeviceArray(queue, output.shape, dtype, allocator=allocator, data=buffers[output.storage])
            for name, output in plan.outputs.items()
        }

    def check_overflow(self, flag: Array | None = None) -> None:
        """Raise, while `running`, if a value did not fit float16. `flag` is the one that says so, if already read."""
        if not self.resources.half:
            return
        if flag is None:
            flag = np.zeros(1, np.int32)
            cl.enqueue_copy(self.launcher.queue, flag, self.resources.overflow.buffer)
        if flag[0]:
            raise ModelError("This model's values are too large for float16. Run it without --half.")

    def _finish(self) -> None:
        """Before any memory is let go: a CPU's buffers are NumPy's, which the driver cannot keep alive."""
        with suppress(cl.Error):
            self.launcher.queue.finish()

    def __del__(self) -> None:
        if self.__dict__.get("_plans"):
            self._finish()

    @cached_property
    def _result_pool(self) -> MemoryPool:
        """A GPU driver takes longer to allocate a large result than an op takes to fill it."""
        return MemoryPool(ImmediateAllocator(self.launcher.queue))

    def _array_plan(self, arrays: Mapping[str, Any], half_outputs: bool) -> Plan:
        forms = tuple((name, array.shape, array.dtype == np.float16) for name, array in arrays.items())
        return self.plan(
            (forms, half_outputs),
            lambda: {name: _borrowed(shape, half) for name, shape, half in forms},
            half_outputs=half_outputs,
            borrowed_outputs=True,
        )


@cache
def has_tensor_cores(device: Device) -> bool:
    """By compute capability, and confirmed by a product of small integers, which float16 holds exactly."""
    if (device.traits.nvidia_capability or (0, 0)) < (8, 0):
        return False
    x, weights = (np.arange(2 * 64 * 64, dtype=np.float32) ** 2 % 7 - 3).reshape(2, 64, 64)
    graph = Graph({"x": (64, 64, 1, 1)}, ("y",))
    graph.add("y", Conv(weights[..., None, None], np.zeros(64, np.float32)), "x")
    try:
        product = Executor(graph, device, half=True, tensor_cores=True).run({"x": x[..., None, None]})["y"]
    except DeviceError:
        return False
    return np.array_equal(product[..., 0, 0], np.einsum("nc,fc->nf", x, weights))


def _as_floats(array: Array) -> Array:
    return np.require(array, np.float16 if array.dtype == np.float16 else np.float32, ["C", "A"])


def _borrowed(shape: Shape, half: bool) -> Tensor:
    tensor = Tensor.new(shape, half=half)
    tensor.storage.borrowed = True
    return tensor
