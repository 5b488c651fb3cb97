"""A graph at one input size, as a list of launches."""

from collections.abc import Collection, Mapping

import pyopencl as cl

from detect.graph.graph import Graph, Node
from detect.runtime.buffers import BufferPool
from detect.runtime.launcher import BoundLaunch, Launcher
from detect.runtime.layout import fixed_tensors, half_tensors, lay_out
from detect.runtime.resources import Resources
from detect.runtime.sequences import joined
from detect.runtime.step import Copy, Step
from detect.runtime.tensor import Storage, Tensor
from detect.timing import OpTiming


class Plan:
    """`inputs` and `outputs` are where values go in and come out; outputs are contiguous."""

    def __init__(
        self,
        graph: Graph,
        inputs: Mapping[str, Tensor],
        resources: Resources,
        pool: BufferPool,
        launcher: Launcher,
        *,
        half_outputs: bool = False,
        borrowed_outputs: bool = False,
    ) -> None:
        self.inputs = inputs
        self.feeders: list[BoundLaunch] = []
        """Launches that fill an input, kept here for whoever made them."""
        self.info = b""
        """What was last written to the IMAGE_INFO input."""
        self._launcher = launcher
        halves = half_tensors(graph) if resources.half else set()
        tensors, steps = lay_out(
            graph, resources, inputs, halves | set(graph.outputs if half_outputs else ())
        )
        fixed = fixed_tensors(graph)
        self.outputs: dict[str, Tensor] = {}
        for name in graph.outputs:
            output = tensors[name]
            own = next((step for step in steps if step.node.name == name and name not in fixed), None)
            others = [launch for step in steps if step is not own for launch in step.launches]
            # The caller's memory has no slack, which other kernels may count on.
            is_used = borrowed_outputs and any(output.storage in launch.storages for launch in others)
            is_taken = any(
                output.storage is other.storage for other in (*inputs.values(), *self.outputs.values())
            )
            if own is None or is_used or is_taken or not _fills_storage(output, half_outputs):
                if own is None:
                    steps.append(own := Step(Node(f"{name} (copy)", Copy(), (name,)), resources))
                output = own.copy(output, Tensor.new(output.shape, half=half_outputs))
            output.storage.shared, output.storage.borrowed = False, borrowed_outputs
            self.outputs[name] = output
        for name in fixed:
            tensors[name].storage.shared = False

        steps.sort(key=lambda step: step.node.name not in fixed)
        rows = [_timing_row(step, tensors, fixed) for step in steps]
        launches = [(launch, row) for step, row in zip(steps, rows, strict=True) for launch in step.launches]
        resources.finish()
        pool.assign(
            [launch for launch, _ in launches], [inputs[name].storage for name in graph.read_inputs()]
        )
        self.half = resources.half or any(
            tensor.half for tensor in (*inputs.values(), *self.outputs.values())
        )
        self.launches = launches
        """As the rules made them. They own the memory that they use."""
        if resources.device.runs_sequences and not launcher.profiling:
            launches = list(joined(launches, resources.device))
        self._all = launcher.bind(launches, self.half)
        self._has_run = False
        self._launches = [bound for bound in self._all if not bound.row.once]
        self._borrowed = [(bound.kernel, *use) for bound in self._launches for use in bound.borrowed]

    def enqueue(self, buffers: Mapping[Storage, cl.Buffer] | None = None) -> None:
        """`buffers` supplies the borrowed inputs and outputs."""
        if buffers:
            for kernel, index, storage in self._borrowed:
                kernel.set_arg(index, buffers[storage])
        if self._has_run:
            self._launcher.enqueue(self._launches)
        else:
            self._launcher.enqueue_first(self._all)
            self._has_run = True


def _fills_storage(tensor: Tensor, half: bool) -> bool:
    return tensor.is_contiguous and tensor.half == half and tensor.nbytes == tensor.storage.size


def _timing_row(step: Step, tensors: Mapping[str, Tensor], fixed: Collection[str]) -> OpTiming:
    node = step.node
    output = tensors.get(node.name) or tensors[node.inputs[0]]
    return OpTiming(
        name=node.parts[0][0],
        op=node.parts[0][1],
        parts=node.parts,
        shape=output.shape,
        kernel="+".join(dict.fromkeys(launch.kernel for launch in step.launches)),
        once=node.name in fixed,
        flops=node.op.flops(*(tensors[name].shape for name in node.inputs)),
        bytes=output.nbytes + sum(tensors[name].nbytes for name in node.reads),
    )
