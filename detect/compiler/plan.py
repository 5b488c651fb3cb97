"""A graph at one input size becomes a plan: launches, and the memory that they use, as plain data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from detect.compiler.emitter import Emitter, Launch
from detect.compiler.layout import fixed_tensors, is_same_view, lay_out
from detect.compiler.target import Target
from detect.compiler.tensor import SLACK, Storage, Tensor
from detect.graph.graph import Graph, Node
from detect.graph.op import DType, round_up
from detect.timing import OpTiming


class Step(NamedTuple):
    """The launches of one node, and its row in the timing table."""

    node: str
    launches: list[Launch]
    row: OpTiming


@dataclass
class Plan:
    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]
    """Each is contiguous, and all lie in `results`, so that one transfer brings them."""
    results: Storage
    steps: list[Step]
    slots: list[list[Storage]]
    """Storages that take turns in one buffer."""
    thresholds: dict[str, Storage]
    """The Thresholds struct of each node that has one."""
    half: bool
    """Whether any tensor may be float16."""
    resize: Step | None = None
    """For photos: one launch for each place in the batch."""

    @property
    def storages(self) -> list[Storage]:
        steps = [*self.steps, self.resize] if self.resize else self.steps
        launches = (launch for step in steps for launch in step.launches)
        return list(dict.fromkeys(storage for launch in launches for storage in launch.storages))


def compile_plan(
    graph: Graph, target: Target, given: Mapping[str, Tensor], output_type: DType = "float32"
) -> Plan:
    """`given` has the inputs whose values are read, at the sizes to compile for."""
    inputs = {name: Tensor.new(shape) for name, shape in graph.inputs.items()} | dict(given)
    graph = graph.rebuilt(inputs={name: inputs[name].shape for name in graph.inputs})
    results, outputs = _place_outputs(graph, output_type)
    tensors, emitters = lay_out(graph, target, inputs, outputs)
    fixed = fixed_tensors(graph)
    steps = [
        Step(node.name, emitter.launches, _timing_row(node, emitter, tensors, node.name in fixed))
        for node, emitter in zip(graph.nodes, emitters, strict=True)
        if emitter.launches
    ]
    steps.sort(key=lambda step: not step.row.once)
    for name, output in outputs.items():
        if not is_same_view(tensors[name], output):
            emitter = Emitter(f"{name} (copy)", target)
            emitter.copy(tensors[name], output)
            steps.append(memory_step(emitter, "copy", output))
    for name in (*inputs, *fixed):
        if tensors[name].storage.kind == "shared":
            tensors[name].storage.kind = "private"
    slots = _share_memory([launch for step in steps for launch in step.launches])
    thresholds = {emitter.name: emitter.thresholds for emitter in emitters if emitter.thresholds}
    half = target.half or any(tensor.half for tensor in (*inputs.values(), *outputs.values()))
    return Plan(inputs, outputs, results, steps, slots, thresholds, half)


def memory_step(emitter: Emitter, kind: str, output: Tensor) -> Step:
    """For launches that are no node's, and only move values."""
    name, kernel = emitter.name, emitter.launches[0].kernel
    row = OpTiming(name, kind, ((name, kind),), output.shape, kernel, bytes=2 * output.nbytes)
    return Step(name, emitter.launches, row)


def _place_outputs(graph: Graph, float_type: DType) -> tuple[Storage, dict[str, Tensor]]:
    results, outputs = Storage(0, "argument"), {}
    for name in graph.outputs:
        dtype: DType = "int32" if graph.dtypes[name] == "int32" else float_type
        output = Tensor.new(graph.shapes[name], dtype=dtype)
        start = round_up(results.size, SLACK)
        outputs[name] = replace(output, storage=results, offset=start // output.itemsize)
        results.size = start + output.nbytes
    return results, outputs


def _timing_row(node: Node, emitter: Emitter, tensors: Mapping[str, Tensor], once: bool) -> OpTiming:
    return OpTiming(
        name=node.parts[0][0],
        op=node.parts[0][1],
        parts=node.parts,
        shape=tensors[node.name].shape,
        kernel="+".join(dict.fromkeys(launch.kernel for launch in emitter.launches)),
        once=once,
        flops=node.op.flops(*(tensors[name].shape for name in node.inputs)),
        bytes=sum(tensors[name].nbytes for name in (*node.outputs, *node.reads)),
    )


def slot_size(slot: list[Storage]) -> int:
    return max(storage.size for storage in slot)


def _share_memory(launches: Sequence[Launch]) -> list[list[Storage]]:
    """Groups of storages whose lifetimes do not overlap."""
    last_use = {storage: index for index, launch in enumerate(launches) for storage in launch.storages}
    slot_of: dict[Storage, list[Storage]] = {}
    slots: list[list[Storage]] = []
    free: list[list[Storage]] = []
    for index, launch in enumerate(launches):
        used = [storage for storage in dict.fromkeys(launch.storages) if storage.kind == "shared"]
        for storage in used:
            if storage in slot_of:
                continue
            if not free:
                slots.append([])
                free.append(slots[-1])
            # The latest to be freed is likeliest to be in a cache still; failing a fit, the largest grows least.
            fitting = [i for i, slot in enumerate(free) if not slot or slot_size(slot) >= storage.size]
            choice = fitting[-1] if fitting else max(range(len(free)), key=lambda i: slot_size(free[i]))
            slot_of[storage] = free.pop(choice)
            slot_of[storage].append(storage)
        free += [slot_of[storage] for storage in used if last_use[storage] == index]
    return slots
