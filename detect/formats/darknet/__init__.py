"""The Darknet reader: a cfg file and its weights become a Model."""

from pathlib import Path

from detect.errors import ModelError
from detect.formats.config import Channels, Config
from detect.formats.darknet.builder import GraphBuilder, Head, SectionBuilder
from detect.formats.darknet.cfg import Section, read_sections
from detect.formats.darknet.layers import LAYERS
from detect.formats.darknet.weights import Deviation, Weights, training_deviation
from detect.graph.graph import Graph
from detect.graph.movement import Concat
from detect.graph.nms import add_outputs
from detect.graph.preprocessing import IMAGE, Fit, Preprocessing
from detect.graph.yolo import add_region_head
from detect.model import Model

_CHANNELS: dict[str, Channels] = {"1": "gray", "3": "rgb"}


def read(
    network: Path, weights: Path | None, config: Config, *, deviation: Deviation = training_deviation
) -> Model:
    """`deviation` is for comparing with implementations that have another batch norm epsilon."""
    net, *sections = read_sections(network)
    preprocessing = _preprocessing(net, config)
    image = (1, 1 if preprocessing.channels == "gray" else 3, *preprocessing.size)
    built = GraphBuilder(Graph({IMAGE: image}), Weights(weights, deviation))
    aliases = {}
    for index, section in enumerate(sections):
        if section.kind not in LAYERS:
            header = f"[{section.kind[:40]}]"
            section.refuse(f"{header!r} layers are not supported.")
        name = f"{'conv' if section.kind == 'convolutional' else section.kind}_{index}"
        output = LAYERS[section.kind](SectionBuilder(built, section, name))
        section.refuse_unread()
        built.outputs.append(output)
        if output != name:
            aliases[name] = output
    classes = _join_heads(built.graph, _chosen_heads(built.heads, config.output, network))
    built.weights.check(network)
    return Model(network.stem, built.graph, preprocessing, config.labels(classes), aliases=aliases)


def _preprocessing(net: Section, config: Config) -> Preprocessing:
    size = config.size or (net.integer("height"), net.integer("width"))
    channels = net.choice("channels", "3", _CHANNELS)
    fit: Fit = "letterbox" if net.flag("letter_box") else "stretch"
    return config.preprocessing(size, channels, scale=(1 / 255, 1 / 255, 1 / 255), fit=fit)


def _chosen_heads(heads: dict[str, Head], output: str | None, network: Path) -> dict[str, Head]:
    if not heads:
        raise ModelError(f"{network} has no [region] or [yolo] layer, so it does not detect objects.")
    if output is not None:
        if output not in heads:
            raise ModelError(f"{network} has no head called {output!r}. Its heads are {', '.join(heads)}.")
        return {output: heads[output]}
    if len({head.classes for head in heads.values()}) > 1:
        counts = ", ".join(f"{name} has {head.classes}" for name, head in heads.items())
        raise ModelError(f"The heads of {network} disagree on the number of classes: {counts}.")
    return heads


def _join_heads(graph: Graph, heads: dict[str, Head]) -> int:
    """Pool every head's boxes and suppress them by the last head's rule. Returns the number of classes."""
    name, last = list(heads.items())[-1]
    rows = graph.add("candidates", Concat(1), *heads) if len(heads) > 1 else name
    add_outputs(graph, add_region_head(graph, "nms", rows, last.nms))
    return last.classes
