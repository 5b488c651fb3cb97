"""Finds a dense head's last convolutions, and what the file does with each of their channels.

The nodes after them are run in NumPy on made-up values for a few cells. So it does not matter how an exporter
spelled, named or ordered those nodes and their outputs.
"""

from collections import defaultdict
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from itertools import groupby, permutations
from math import prod
from typing import Literal, NamedTuple

import numpy as np

from detect.arrays import Array
from detect.graph.algebra import Reduce
from detect.graph.editor import Symbol, upstream
from detect.graph.elementwise import Activate, Affine, Binary, Softmax
from detect.graph.grid import MAX_LEVELS
from detect.graph.movement import Concat, Constant, Reshape
from detect.graph.op import Op
from detect.graph.spatial import Conv
from detect.graph.tracing import MAX_TRACED, MOVEMENT, Mismatch, expect, fold

MAX_NODES = 2048
"""After the last convolutions."""
MAX_CHANNELS = 1 << 14

type Use = Literal["unused", "raw", "sigmoid", "softmax", "decoded", "mixed"]
"""What reaches the outputs of a channel: nothing, its value, a probability, or something computed from it."""
_USES: tuple[Use, ...] = ("unused", "raw", "sigmoid", "softmax", "decoded")


def sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


def softmax(x: Array, axis: int) -> Array:
    powers = np.exp(x - x.max(axis, keepdims=True))
    return np.asarray(powers / powers.sum(axis, keepdims=True))


_CURVES: dict[str, Callable[[Array], Array]] = {"sigmoid": sigmoid, "exp": np.exp, "tanh": np.tanh}


class Part(NamedTuple):
    """The same run of channels in a map of each level, the finest first."""

    maps: tuple[Symbol, ...]
    start: int
    stop: int
    """Within each anchor's share of the channels."""
    use: Use = "raw"

    @property
    def width(self) -> int:
        return self.stop - self.start


class Wanted(NamedTuple):
    uses: tuple[Use, ...]
    widths: Container[int] = range(1, MAX_CHANNELS)


class Probe(NamedTuple):
    """One cell's made-up values, and what the file computes from them."""

    level: int
    row: int
    column: int
    given: dict[Symbol, Array]
    """Each map's channels."""
    decoded: dict[Symbol, tuple[Array, Array]]
    """For each map, the outputs that are decoded from it: a channel that each comes from, and its value."""


@dataclass(frozen=True)
class HeadMaps:
    branches: dict[tuple[Symbol, ...], tuple[Use, ...]]
    """Maps that have the same job at each level, with the use of each channel."""
    probes: Sequence[Probe]

    @property
    def level_count(self) -> int:
        return len(next(iter(self.branches)))

    @property
    def is_raw(self) -> bool:
        """Whether the file leaves all decoding to its user."""
        return not any("decoded" in uses for uses in self.branches.values())

    def match(self, *wanted: Wanted) -> tuple[Part, ...]:
        """The runs of channels with one use, if they are just these. Of two that fit, the narrower goes first."""
        parts = [part for maps, uses in self.branches.items() for part in _parts(maps, uses)]
        expect(len(parts) == len(wanted))
        for order in permutations(sorted(parts, key=lambda part: part.width)):
            pairs = zip(order, wanted, strict=True)
            if all(part.use in want.uses and part.width in want.widths for part, want in pairs):
                return order
        raise Mismatch


def _parts(maps: tuple[Symbol, ...], uses: tuple[Use, ...]) -> list[Part]:
    parts: list[Part] = []
    for use, run in groupby(uses):
        start = parts[-1].stop if parts else 0
        parts.append(Part(maps, start, start + len(list(run)), use))
    if len(parts) > 2:
        return [Part(maps, 0, len(uses), "mixed")]
    return [part for part in parts if part.use != "unused"] or parts


def find_head_maps(image: Symbol, predictions: Sequence[Symbol]) -> HeadMaps:
    """Raises Mismatch unless the predictions follow, cell by cell, from maps that are alike at each level."""
    by_size = defaultdict(list)
    for tensor in _last_convolutions(predictions):
        expect(tensor.shape[0] == image.shape[0] and tensor.shape[1] < MAX_CHANNELS)
        by_size[tensor.shape[2:]].append(tensor)
    levels = [by_size[size] for size in sorted(by_size, key=prod, reverse=True)]
    expect(0 < len(levels) <= MAX_LEVELS)
    probes, uses = _probe(levels, predictions)
    for level in levels:
        level.sort(key=lambda tensor: uses[tensor])
    expect(len({tuple(uses[tensor] for tensor in level) for level in levels}) == 1)
    return HeadMaps({maps: uses[maps[0]] for maps in zip(*levels, strict=True)}, probes)


def _last_convolutions(predictions: Sequence[Symbol]) -> list[Symbol]:
    tensors = upstream(predictions, _is_decoding)
    expect(len(tensors) <= MAX_NODES and sum(prod(tensor.shape) for tensor in tensors) <= MAX_TRACED)
    # YOLOv7's pose head joins two convolutions, and only then splits their channels among the anchors.
    splits = [tensor.inputs[0] for tensor in tensors if isinstance(tensor.op, Reshape) and tensor.ndim == 5]
    joined = {t for t in splits if isinstance(t.op, Concat) and not any(map(_is_decoding, t.inputs))}

    def enters(tensor: Symbol) -> bool:
        return tensor not in joined and _is_decoding(tensor)

    maps = [tensor for tensor in upstream(predictions, enters) if not enters(tensor)]
    expect(all(isinstance(tensor.op, Conv | Affine | Concat) and tensor.ndim == 4 for tensor in maps))
    return maps


def _is_decoding(tensor: Symbol) -> bool:
    """Whether it can be part of what comes after the last convolutions."""
    for _ in range(4):
        if isinstance(tensor.op, Affine):
            tensor = tensor.inputs[0]
    match op := tensor.op:
        case Activate(activation):
            return activation.name in _CURVES or activation.is_piecewise_linear
        case Conv(weights, bias, (1, 1), (0, 0, 0, 0)) if weights.shape == (1, weights.size, 1, 1):
            # The mean of a distribution over bins. Training or quantising may have nudged the bins' numbers.
            is_mean = np.allclose(weights.ravel(), np.arange(weights.size), atol=0.1) and not bias.any()
            return is_mean and weights.size > 1
    return isinstance(op, (*MOVEMENT, Binary, Constant, Reduce, Softmax))


def _probe(
    levels: Sequence[Sequence[Symbol]], predictions: Sequence[Symbol]
) -> tuple[list[Probe], dict[Symbol, tuple[Use, ...]]]:
    """Numbers the probed values, and follows both them and their numbers to the outputs."""
    values = {tensor: np.zeros(tensor.shape, np.float32) for level in levels for tensor in level}
    numbers = {tensor: np.zeros(tensor.shape, np.int32) for tensor in values}
    probes, count = [], 1
    for index, level in enumerate(levels):
        height, width = level[0].shape[2:]
        for row, column in dict.fromkeys([(0, 0), (height // 3, width - 1), (height - 1, width // 2)]):
            for tensor in level:
                own = np.arange(count, count := count + tensor.shape[1])
                numbers[tensor][0, :, row, column] = own
                values[tensor][0, :, row, column] = 2 * np.sin(own**2 * 0.7)
            given = {tensor: values[tensor][0, :, row, column].copy() for tensor in level}
            probes.append(Probe(index, row, column, given, {}))
    landed = _run(predictions, numbers, _follow)
    results = _run(predictions, values, _compute)
    sources = np.concatenate([array[array > 0] for array in landed])
    outputs = np.concatenate([result[array > 0] for result, array in zip(results, landed, strict=True)])

    ranks = {tensor: np.zeros(tensor.shape[1], int) for tensor in values}
    for probe in probes:
        for tensor, raw in probe.given.items():
            first = numbers[tensor][0, 0, probe.row, probe.column]
            is_own = (first <= sources) & (sources < first + len(raw))
            channels, made = sources[is_own] - first, outputs[is_own]
            forms = [
                np.isclose(made, form[channels], 1e-5, 0) for form in (raw, sigmoid(raw), softmax(raw, 0))
            ]
            rank = np.select(forms, [1, 2, 3], _USES.index("decoded"))
            np.maximum.at(ranks[tensor], channels, rank)
            is_decoded = rank == _USES.index("decoded")
            probe.decoded[tensor] = channels[is_decoded], made[is_decoded]
    return probes, {tensor: _uses(rank) for tensor, rank in ranks.items()}


def _uses(ranks: Array) -> tuple[Use, ...]:
    uses = [_USES[rank] for rank in ranks]
    # A decoded value is traced to just one of the channels that it comes from.
    return tuple("decoded" if use == "unused" and "decoded" in uses else use for use in uses)


def _run(ends: Sequence[Symbol], given: dict[Symbol, Array], step: Callable[..., Array]) -> list[Array]:
    values = dict(given)
    with np.errstate(all="ignore"):
        for tensor in upstream(ends, lambda tensor: tensor not in given):
            if tensor not in given:
                values[tensor] = step(tensor.op, *(values[source] for source in tensor.inputs))
    return [values[end] for end in ends]


def _compute(op: Op, *inputs: Array) -> Array:
    match op, inputs:
        case Constant(value), _:
            return value
        case Activate(activation), [x] if activation.is_piecewise_linear:
            return np.clip(np.where(x < 0, x * activation.slope, x), activation.low, activation.high)
        case Activate(activation), [x]:
            return _CURVES[activation.name](x)
        case Affine(scale, shift), [x]:
            return np.asarray(x * scale[:, None, None] + shift[:, None, None])
        case Softmax(axis), [x]:
            return softmax(x, axis)
        case Conv(), [x]:
            return np.asarray((x * np.arange(x.shape[1], dtype=x.dtype)[:, None, None]).sum(1, keepdims=True))
    return fold(op, *inputs)


def _follow(op: Op, *inputs: Array) -> Array:
    """For each result, the number of one value that it comes from, or 0."""
    match op:
        case Constant(value):
            return np.zeros(value.shape, np.int32)
        case Binary():
            larger, smaller = sorted(inputs, key=np.size, reverse=True)
            return np.where(larger > 0, larger, smaller)
        case Conv():
            return inputs[0][:, :1]
        case Reduce(axis=axis):
            return inputs[0].take([0], axis)
    return fold(op, *inputs) if isinstance(op, MOVEMENT) else inputs[0]
