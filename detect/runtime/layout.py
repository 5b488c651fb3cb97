"""Where each tensor lives, so that slicing, reshaping and concatenating cost nothing."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

import numpy as np

from detect.graph.graph import Graph, Node
from detect.graph.movement import Concat, Constant, Reshape, Slice, Transpose
from detect.graph.roi import RoiOp
from detect.graph.spatial import Conv
from detect.runtime.resources import Resources
from detect.runtime.step import RULES, Step
from detect.runtime.tensor import CHANNELS_LAST, Tensor

_VIEWS = (Slice, Transpose, Reshape)


def half_tensors(graph: Graph) -> set[str]:
    """The feature maps on their way to a convolution. What only a head reads stays float32."""
    chosen: set[str] = set()
    for node in reversed(graph.nodes):
        layout = RULES[type(node.op)].layout if type(node.op) in RULES else "like_input"
        if isinstance(node.op, Conv) or (node.name in chosen and layout == "channels_last"):
            chosen.add(node.inputs[0])
        elif node.name in chosen and layout == "like_input":
            # Not the boxes that an ROI op reads beside its map.
            chosen.update(node.reads[:1] if isinstance(node.op, RoiOp) else node.reads)
    return chosen - set(graph.outputs)


def lay_out(
    graph: Graph, resources: Resources, inputs: Mapping[str, Tensor], halves: Collection[str]
) -> tuple[dict[str, Tensor], list[Step]]:
    """Every tensor, and the step that makes each node's.

    A first pass finds the layout that each tensor would have on its own. Working back from every Concat then
    gives its parts a place inside it. The last pass uses those places, and copies whatever did not get one.
    """
    natural = _Pass(graph, resources, inputs, halves, {}, launch=False)
    places: dict[str, Tensor] = {}
    makers = {node.name: node for node in graph.nodes}

    def offer(name: str, place: Tensor) -> None:
        node = makers.get(name)
        if node is None or name in places or name in graph.outputs or (place.half and name not in halves):
            return
        if isinstance(node.op, Transpose):
            offer(node.inputs[0], place.transposed(np.argsort(node.op.order).tolist()))
        elif isinstance(node.op, Reshape):
            if view := place.reshaped(graph.shapes[node.inputs[0]]):
                offer(node.inputs[0], view)
        elif _can_write(node, place, natural.tensors[name]):
            places[name] = place

    for node in reversed(graph.nodes):
        if isinstance(node.op, Concat):
            whole = places.setdefault(node.name, natural.tensors[node.name])
            for name, slot in _slots(graph, node, whole):
                # A part made once would be overwritten by whatever else shares the Concat's buffer.
                if (name in natural.fixed) == (node.name in natural.fixed):
                    offer(name, slot)
    final = _Pass(graph, resources, inputs, halves, places, launch=True)
    return final.tensors, final.steps


def fixed_tensors(graph: Graph) -> set[str]:
    """Those that depend on no input's values."""
    fixed: set[str] = set()
    for node in graph.nodes:
        if fixed.issuperset(node.reads):
            fixed.add(node.name)
    return fixed


def _can_write(node: Node, place: Tensor, natural: Tensor) -> bool:
    if isinstance(node.op, Slice | Constant):
        return False
    match RULES[type(node.op)].layout if type(node.op) in RULES else "like_input":
        case "channels_last":
            return place.is_innermost(1)
        case "rows":
            return place.is_innermost(-1)
        case "contiguous":
            return place.is_contiguous
        case _:
            return place.is_innermost(natural.order[-1])


def _slots(graph: Graph, node: Node, whole: Tensor) -> Iterator[tuple[str, Tensor]]:
    assert isinstance(node.op, Concat)
    axis, start = node.op.axis % len(whole.shape), 0
    for name in node.inputs:
        stop = start + graph.shapes[name][axis]
        yield name, whole.sliced(axis, range(start, stop))
        start = stop


def _same_values(a: Tensor, b: Tensor) -> bool:
    return a.storage is b.storage and a.offset == b.offset and a.broadcast(a.shape) == b.broadcast(b.shape)


class _Pass:
    """Goes through the graph once, giving each node its tensor and its step."""

    def __init__(
        self,
        graph: Graph,
        resources: Resources,
        inputs: Mapping[str, Tensor],
        halves: Collection[str],
        places: Mapping[str, Tensor],
        *,
        launch: bool,
    ) -> None:
        self.graph = graph
        self.fixed = fixed_tensors(graph)
        self.tensors = dict(inputs)
        self.steps = [Step(node, resources) for node in graph.nodes]
        for step in self.steps:
            node = step.node
            sources = [self.tensors[name] for name in node.inputs]
            if isinstance(node.op, Constant):
                self.tensors[node.name] = step.table("value", node.op.value)
            elif isinstance(node.op, _VIEWS):
                self.tensors[node.name] = self._view(step, sources[0])
            else:
                output = places.get(node.name) or self._fresh(step, sources, node.name in halves)
                self.tensors[node.name] = output
                if launch:
                    self._launch(step, output, sources)

    def _view(self, step: Step, source: Tensor) -> Tensor:
        op, shape = step.node.op, self.graph.shapes[step.node.name]
        if isinstance(op, Slice):
            return source.sliced(op.axis % len(shape), op.indices(source.shape))
        if isinstance(op, Transpose):
            return source.transposed(op.order)
        return source.reshaped(shape) or replace(
            step.contiguous(source), shape=shape, strides=Tensor.new(shape).strides
        )

    def _fresh(self, step: Step, sources: list[Tensor], half: bool) -> Tensor:
        op, shape = step.node.op, self.graph.shapes[step.node.name]
        layout = RULES[type(op)].layout if type(op) in RULES else "like_input"
        if layout in ("rows", "contiguous"):
            return Tensor.new(shape, half=half and step.node.name in self.graph.outputs)
        models = [source for source in sources if len(source.shape) == len(shape)]
        order = max(models, key=lambda source: source.count).order if models else None
        if layout == "channels_last" or order == CHANNELS_LAST:
            return step.feature_map(shape, half=half)
        return Tensor.new(shape, order, half=half)

    def _launch(self, step: Step, output: Tensor, sources: list[Tensor]) -> None:
        node = step.node
        if not isinstance(node.op, Concat):
            RULES[type(node.op)].launch(node.op, step, output, *sources)
            return
        for source, (_, slot) in zip(sources, _slots(self.graph, node, output), strict=True):
            if not _same_values(source, slot):
                step.copy(source, slot)
