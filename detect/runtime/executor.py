"""A graph on a device: it compiles and binds a plan for each input size, and keeps the latest."""

import logging
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache, cached_property
from threading import RLock
from typing import TYPE_CHECKING, Any

import numpy as np
import pyopencl as cl
from cachetools import LRUCache
from pyopencl.tools import ImmediateAllocator, MemoryPool

from detect.arrays import Array
from detect.compiler.plan import Plan, compile_plan
from detect.compiler.structs import thresholds_struct
from detect.compiler.target import Target
from detect.compiler.tensor import SLACK, Storage, Tensor
from detect.errors import DeviceError, ModelError
from detect.graph.graph import Graph
from detect.graph.nms import Nms, TopK, nms_nodes
from detect.graph.op import DType
from detect.graph.passes import optimised
from detect.graph.spatial import Conv
from detect.graph.thresholds import Thresholds, with_thresholds
from detect.runtime.binding import BoundPlan, Memory
from detect.runtime.device import Device
from detect.runtime.discovery import is_forked, refuse_if_forked
from detect.runtime.launcher import Launcher, Progress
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
        if tensor_cores is None:
            tensor_cores = half and has_tensor_cores(device)
        self.target = Target(device.traits, half, tensor_cores)
        self.launcher = Launcher(device, queue or device.queue(), timing or Timing(), progress)
        self.plans: LRUCache[Hashable, BoundPlan] = LRUCache(_PLANS_KEPT)
        self._memory = Memory(device, self.target)
        self._lock = RLock()
        weights = [node.op.weights for node in self.graph.nodes if isinstance(node.op, Conv)]
        device.require_room([array.size * (2 if half else 4) for array in weights])

    @contextmanager
    def running(self) -> Iterator[None]:
        """Around anything that launches. A run cut short, as by Ctrl-C, leaves nothing behind for the next."""
        refuse_if_forked()
        with self._lock:
            try:
                with self.device.errors():
                    yield
            except BaseException:
                self.finish()
                self.plans.clear()
                self._memory = Memory(self.device, self.target)  # only a whole run resets some counters
                raise

    def plan(
        self, key: Hashable, compile_for: Callable[[Graph, Target], Plan], thresholds: Thresholds | None
    ) -> BoundPlan:
        """The plan kept under this key, which `compile_for` makes if there is none."""
        key = key, thresholds and (thresholds.max_det, thresholds.agnostic)
        if (bound := self.plans.get(key)) is None:
            graph = with_thresholds(self.graph, thresholds) if thresholds else self.graph
            self.finish()
            while bound is None or bound.refused_groups:
                bound = BoundPlan(compile_for(graph, self.target), self._memory, self.launcher)
                self.target.group_limits |= bound.refused_groups
            self.plans[key] = bound
        return bound

    def set_thresholds(self, bound: BoundPlan, thresholds: Thresholds | None) -> list[cl.Event]:
        """For the next run. Decoders take the confidence too, and skip the boxes that cannot reach it.

        Letting go of the transfers waits for them.
        """
        if thresholds is None or thresholds == self._memory.thresholds:
            return []
        self._memory.thresholds = thresholds
        final = nms_nodes(self.graph)[-1]
        choosers = {node.name for node in self.graph.nodes if isinstance(node.op, Nms | TopK)}
        op = thresholds.applied_to(final)
        values = thresholds_struct(op.confidence, op.iou, op.classes, self.graph.shapes[final.inputs[1]][2])
        queue = self.launcher.queue
        return [
            cl.enqueue_copy(queue, bound.buffers[storage], values[: storage.size], is_blocking=False)
            for name, storage in bound.plan.thresholds.items()
            if name == final.name or name not in choosers
        ]

    def run(
        self,
        arrays: Mapping[str, Array],
        thresholds: Thresholds | None = None,
        output_type: DType = "float32",
    ) -> dict[str, Array]:
        """The outputs for NumPy inputs in graph order (NCHW). On a CPU neither is copied."""
        device = self.device
        arrays = {name: np.require(array, _float_type(array), ["C", "A"]) for name, array in arrays.items()}
        with self.running():
            bound = self._array_plan(arrays, thresholds, output_type)
            plan = bound.plan
            results = device.host_array((plan.results.size,), zeroed=False)
            buffers = {plan.inputs[name].storage: device.borrow(array) for name, array in arrays.items()}
            is_cpu = device.traits.is_cpu
            buffers[plan.results] = device.upload(results) if is_cpu else device.allocate(results.size)
            self.set_thresholds(bound, thresholds)
            bound.enqueue(buffers)
            cl.enqueue_copy(self.launcher.queue, results, buffers[plan.results])
            self.launcher.account()
            if self.target.half and (flag := bound.buffers.get(self.target.overflow)):
                overflow = np.zeros(1, np.int32)
                cl.enqueue_copy(self.launcher.queue, overflow, flag)
                check_overflow(overflow)
        return bound.outputs_in(results)

    def run_on_device(
        self, arrays: Mapping[str, "pyopencl.array.Array"], output_type: DType = "float32"
    ) -> dict[str, "pyopencl.array.Array"]:
        """The same for C-contiguous pyopencl arrays with no offset. It does not wait."""
        from pyopencl.array import Array as DeviceArray

        queue = self.launcher.queue
        with self.running():
            bound = self._array_plan(arrays, None, output_type)
            plan = bound.plan
            allocator = next((array.allocator for array in arrays.values()), None) or self._result_pool
            if events := [e for array in arrays.values() for e in array.events if e.command_queue != queue]:
                cl.enqueue_barrier(queue, wait_for=events)
            buffers: dict[Storage, Any] = {
                plan.inputs[name].storage: array.base_data for name, array in arrays.items()
            }
            results = buffers[plan.results] = allocator(plan.results.size + SLACK)
            bound.enqueue(buffers)
        # Wrapping takes tens of microseconds, which the device now spends working.
        return {
            name: DeviceArray(
                queue, y.shape, y.dtype, allocator=allocator, data=results, offset=y.offset * y.itemsize
            )
            for name, y in plan.outputs.items()
        }

    def finish(self) -> None:
        """Before any memory is let go: a CPU's buffers are NumPy's, which the driver cannot keep alive."""
        with suppress(cl.Error):
            self.launcher.queue.finish()

    def __del__(self) -> None:
        if self.__dict__.get("plans") and not is_forked():
            self.finish()

    @cached_property
    def _result_pool(self) -> MemoryPool:
        """A GPU driver takes longer to allocate a large result than an op takes to fill it."""
        return MemoryPool(ImmediateAllocator(self.launcher.queue))

    def _array_plan(
        self, arrays: Mapping[str, Any], thresholds: Thresholds | None, output_type: DType
    ) -> BoundPlan:
        forms = tuple((name, array.shape, _float_type(array)) for name, array in arrays.items())

        def compile_for(graph: Graph, target: Target) -> Plan:
            inputs = {name: Tensor.new(shape, dtype=dtype) for name, shape, dtype in forms}
            for tensor in inputs.values():
                tensor.storage.kind, tensor.storage.has_slack = "argument", False
            return compile_plan(graph, target, inputs, output_type)

        return self.plan((forms, output_type), compile_for, thresholds)


def check_overflow(flag: Array) -> None:
    """Call it while `running`, so that the flag is cleared."""
    if flag.any():
        raise ModelError("This model's values are too large for float16. Run it without --half.")


@cache
def has_tensor_cores(device: Device) -> bool:
    """By compute capability, and confirmed by a product of small integers, which float16 holds exactly."""
    if (device.traits.nvidia_capability or (0, 0)) < (8, 0):
        return False
    x, weights = (np.arange(2 * 64 * 64, dtype=np.float32) ** 2 % 7 - 3).reshape(2, 64, 64)
    graph = Graph({"x": (64, 64, 1, 1)}, ("y",))
    graph.add("y", Conv(weights[..., None, None], np.zeros(64, np.float32)), "x")
    with suppress(DeviceError):
        product = Executor(graph, device, half=True, tensor_cores=True).run({"x": x[..., None, None]})["y"]
        if np.array_equal(product[..., 0, 0], np.einsum("nc,fc->nf", x, weights)):
            return True
    logging.getLogger("detect").warning(
        "The tensor cores of %s failed their check, so --half runs without them, and slower. A newer driver may help.",
        device.name,
    )
    return False


def _float_type(array: Any) -> DType:
    return "float16" if array.dtype == np.float16 else "float32"
