"""Where each tensor lives and in what type, so that slicing, reshaping and concatenating cost nothing."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from detect.compiler.emitter import Emitter
from detect.compiler.rules import RULES
from detect.compiler.target import Target
from detect.compiler.tensor import CHANNELS_LAST, Tensor
from detect.graph.graph import Graph, Node
from detect.graph.movement import Concat, Constant, Identity, Reshape, Slice, Transpose
from detect.graph.op import DType


def storage_types(graph: Graph, half: bool) -> dict[str, DType]:
    """Under `half`, float16 for each tensor that an op wants so, unless another needs float32."""
    wishes: dict[str, set[str]] = {name: set() for name in graph.shapes}
    for node in reversed(graph.nodes if half else ()):
        precisions = node.op.precisions
        for index, name in enumerate(node.reads):
            wish = precisions[min(index, len(precisions) - 1)]
            wishes[name] |= wishes[node.name] if wish == "as_output" else {wish}
    halves = {name for name, wish in wishes.items() if "half" in wish and "full" not in wish}
    return graph.dtypes | dict.fromkeys(halves, "float16")


def fixed_tensors(graph: Graph) -> set[str]:
    """Those that depend on no input's values."""
    fixed: set[str] = set()
    for node in graph.nodes:
        if fixed.issuperset(node.reads):
            fixed.update(node.outputs)
    return fixed


def lay_out(
    graph: Graph, target: Target, inputs: Mapping[str, Tensor], outputs: Mapping[str, Tensor]
) -> tuple[dict[str, Tensor], list[Emitter]]:
    """Every tensor, and each node's launches.

    A first pass finds the layout that each tensor would have on its own. Working back from the outputs and
    from every Concat then gives their parts a place inside them. The last pass uses those places, and copies
    whatever did not get one.
    """
    dtypes = storage_types(graph, target.half) | {name: output.dtype for name, output in outputs.items()}
    natural = _Pass(graph, target, inputs, dtypes, {}, emits=False).tensors
    fixed = fixed_tensors(graph)
    places: dict[str, Tensor] = {}
    producers = {name: node for node in graph.nodes for name in node.outputs}

    def offer(name: str, place: Tensor) -> None:
        node = producers.get(name)
        if node is None or name in places or (place.half and dtypes[name] != "float16"):
            return
        if isinstance(node.op, Transpose):
            offer(node.inputs[0], place.transposed(np.argsort(node.op.order).tolist()))
        elif isinstance(node.op, Reshape | Identity):
            if view := place.reshaped(graph.shapes[node.inputs[0]]):
                offer(node.inputs[0], view)
        elif _can_write(node, place, natural[name]):
            places[name] = place

    # A tensor that is made once must not lie where something else is written in each run.
    for name, output in outputs.items():
        if name not in fixed:
            offer(name, output)
    for node in reversed(graph.nodes):
        if isinstance(node.op, Concat):
            whole = places.setdefault(node.name, natural[node.name])
            for name, slot in _slots(graph, node, whole):
                if (name in fixed) == (node.name in fixed):
                    offer(name, slot)
    final = _Pass(graph, target, inputs, dtypes, places, emits=True)
    return final.tensors, final.emitters


def is_same_view(a: Tensor, b: Tensor) -> bool:
    return a.storage is b.storage and a.offset == b.offset and a.broadcast(a.shape) == b.broadcast(b.shape)


def _layout_of(node: Node) -> str:
    return "like_input" if isinstance(node.op, Concat) else RULES[type(node.op)].layout


def _can_write(node: Node, place: Tensor, natural: Tensor) -> bool:
    if isinstance(node.op, Slice | Constant):
        return False
    innermost = {"channels_last": 1, "rows": -1, "like_input": natural.order[-1]}
    return place.is_innermost(innermost[_layout_of(node)])


def _slots(graph: Graph, node: Node, whole: Tensor) -> Iterator[tuple[str, Tensor]]:
    assert isinstance(node.op, Concat)
    axis, start = node.op.axis % len(whole.shape), 0
    for name in node.inputs:
        stop = start + graph.shapes[name][axis]
        yield name, whole.sliced(axis, range(start, stop))
        start = stop


class _Pass:
    """Goes through the graph once, giving each node its tensors and, if it `emits`, its launches."""

    def __init__(
        self,
        graph: Graph,
        target: Target,
        inputs: Mapping[str, Tensor],
        dtypes: Mapping[str, DType],
        places: Mapping[str, Tensor],
        *,
        emits: bool,
    ) -> None:
        self.graph, self.dtypes = graph, dtypes
        self.tensors = dict(inputs)
        self.emitters = [Emitter(node.name, target) for node in graph.nodes]
        for node, emitter in zip(graph.nodes, self.emitters, strict=True):
            sources = [self.tensors[name] for name in node.inputs]
            if view := self._view(node, emitter, sources):
                self.tensors[node.name] = view
                continue
            outputs = [
                places.get(name) or self._allocate(name, node, emitter, sources) for name in node.outputs
            ]
            self.tensors.update(zip(node.outputs, outputs, strict=True))
            if emits:
                self._emit(node, emitter, outputs, sources)

    def _view(self, node: Node, emitter: Emitter, sources: list[Tensor]) -> Tensor | None:
        shape = self.graph.shapes[node.name]
        match node.op:
            case Constant(value):
                return emitter.table("value", value)
            case Slice(axis) as op:
                return sources[0].sliced(axis % len(shape), op.indices(sources[0].shape))
            case Transpose(order):
                return sources[0].transposed(order)
            case Identity():
                return sources[0]
            case Reshape():
                strides = Tensor.new(shape).strides
                return sources[0].reshaped(shape) or replace(
                    emitter.contiguous(sources[0]), shape=shape, strides=strides
                )
        return None

    def _allocate(self, name: str, node: Node, emitter: Emitter, sources: list[Tensor]) -> Tensor:
        shape, dtype, layout = self.graph.shapes[name], self.dtypes[name], _layout_of(node)
        if layout == "rows":  # such kernels do not check float16's range
            return Tensor.new(shape, dtype=self.graph.dtypes[name])
        models = [source for source in sources if len(source.shape) == len(shape)]
        order = max(models, key=lambda source: source.count).order if models else None
        if layout == "channels_last" or order == CHANNELS_LAST:
            return emitter.feature_map(shape, dtype)
        return Tensor.new(shape, order, dtype)

    def _emit(self, node: Node, emitter: Emitter, outputs: list[Tensor], sources: list[Tensor]) -> None:
        if not isinstance(node.op, Concat):
            RULES[type(node.op)].emit(node.op, emitter, *outputs, *sources)
            return
        for source, (_, slot) in zip(sources, _slots(self.graph, node, outputs[0]), strict=True):
            if not is_same_view(source, slot):
                emitter.copy(source, slot)
