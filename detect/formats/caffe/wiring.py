"""A prototxt's layers as they run at test time, wired to one another. No weights."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from detect.errors import ModelError
from detect.formats.caffe.prototxt import Block
from detect.graph.op import require

MAX_LAYERS = 4096

_NUMBERED_TYPES = {
    "3": "CONCAT",
    "4": "CONVOLUTION",
    "6": "DROPOUT",
    "8": "FLATTEN",
    "14": "INNER_PRODUCT",
    "15": "LRN",
    "17": "POOLING",
    "18": "RELU",
    "19": "SIGMOID",
    "20": "SOFTMAX",
    "22": "SPLIT",
    "23": "TANH",
    "25": "ELTWISE",
}
_PHASES = {"TRAIN": "train", "TEST": "test"}


class Blob(NamedTuple):
    """One version of a blob: a layer that works in place makes a new one of the same name."""

    name: str
    maker: "Layer"


@dataclass(eq=False)
class Layer:
    name: str
    type: str
    block: Block
    tops: list[str]
    bottoms: list[Blob] = field(default_factory=list)

    @property
    def kind(self) -> str:
        """The type, spelled alike for old (INNER_PRODUCT) and new (InnerProduct) layers."""
        return _NUMBERED_TYPES.get(self.type, self.type).replace("_", "").lower()


@contextmanager
def locating_errors(name: str, line: int) -> Iterator[None]:
    """Say which layer and line a problem is about."""
    try:
        yield
    except ModelError as error:
        message = str(error) if error.location else f"Layer '{name}' {error}."
        raise ModelError(message, f"line {line}") from None


def read_layers(net: Block) -> list[Layer]:
    """In running order. The inputs that are declared outside any layer come first, as Input layers."""
    blocks = net.blocks("layer") + net.blocks("layers")
    require(blocks, "has no layers, so it does not describe a network")
    require(len(blocks) <= MAX_LAYERS, f"has {len(blocks)} layers; the limit is {MAX_LAYERS}")
    layers = _declared_inputs(net)
    newest = {layer.name: Blob(layer.name, layer) for layer in layers}
    for block in blocks:
        name = block.text("name", "")
        with locating_errors(name, block.line):
            if not _runs_at_test_time(block):
                continue
            layer = Layer(name, block.text("type"), block, block.texts("top"))
            for bottom in block.texts("bottom"):
                require(bottom in newest, f"reads '{bottom}', which no earlier layer makes")
                layer.bottoms.append(newest[bottom])
        newest.update((top, Blob(top, layer)) for top in layer.tops)
        layers.append(layer)
    return layers


def needed_for(ends: list[Layer], layers: list[Layer]) -> list[Layer]:
    needed = set(ends)
    for layer in reversed(layers):
        if layer in needed:
            needed.update(bottom.maker for bottom in layer.bottoms)
    return [layer for layer in layers if layer in needed]


def last_layers(layers: list[Layer]) -> list[Layer]:
    """Those whose results nothing reads."""
    read = {bottom.maker for layer in layers for bottom in layer.bottoms}
    return [layer for layer in layers if layer not in read]


def _declared_inputs(net: Block) -> list[Layer]:
    shapes, sizes = net.blocks("input_shape"), net.texts("input_dim")
    layers = []
    for index, name in enumerate(net.texts("input")):
        shape = shapes[index] if index < len(shapes) else Block(net.line)
        for size in sizes[4 * index : 4 * index + 4]:
            shape.append("dim", size, net.line)
        block, parameters = Block(shape.line), Block(shape.line)
        parameters.append("shape", shape, shape.line)
        block.append("input_param", parameters, shape.line)
        layers.append(Layer(name, "Input", block, [name]))
    return layers


def _runs_at_test_time(layer: Block) -> bool:
    if included := layer.blocks("include"):
        return any(map(_matches, included))
    return not any(map(_matches, layer.blocks("exclude")))


def _matches(rule: Block) -> bool:
    """The state is TEST, level 0, with no stages."""
    return (
        ("phase" not in rule or rule.choice("phase", _PHASES) == "test")
        and rule.integer("min_level", 0) <= 0 <= rule.integer("max_level", 0)
        and "stage" not in rule
    )
