"""The Darknet reader: a cfg file and its weights become a Model."""

from pathlib import Path

from detect.errors import ModelError
from detect.formats.config import Channels, Config
from detect.formats.darknet.builder import Builder
from detect.formats.darknet.cfg import read_sections
from detect.formats.darknet.layers import LAYERS
from detect.formats.darknet.weights import Weights
from detect.graph.graph import Graph
from detect.graph.movement import Concat
from detect.graph.nms import add_outputs
from detect.graph.preprocessing import IMAGE, Fit
from detect.graph.yolo import add_region_head
from detect.model import Model

_CHANNELS: dict[str, Channels] = {"1": "gray", "3": "rgb"}


def read(network: Path, weights: Path | None, config: Config) -> Model:
    net, *sections = read_sections(network)
    size = config.size or (net.integer("height"), net.integer("width"))
    channels = net.choice("channels", "3", _CHANNELS)
    fit: Fit = "letterbox" if net.flag("letter_box") else "stretch"
    preprocessing = config.preprocessing(size, channels, scale=(1 / 255, 1 / 255, 1 / 255), fit=fit)
    graph = Graph({IMAGE: (1, 1 if channels == "gray" else 3, *preprocessing.size)})
    builder, aliases = Builder(graph, Weights(weights), net), {}
    for section in sections:
        if section.kind not in LAYERS:
            section.refuse(f"{f'[{section.kind[:40]}]'!r} layers are not supported.")
        builder.section = section
        output = LAYERS[section.kind](builder)
        section.refuse_unread()
        if output != builder.name:
            aliases[builder.name] = output
        builder.outputs.append(output)
    if config.is_timed and builder.outputs and not builder.heads:
        builder.weights.check(network)
        graph = graph.rebuilt(outputs=builder.outputs[-1:])
        return Model(network.stem, graph, preprocessing, (), has_head=False)
    heads = _chosen_heads(builder, config.output, network)
    # Darknet pools every head's boxes, and suppresses them by the last head's rule.
    classes, nms = builder.heads[heads[-1]]
    rows = graph.add("candidates", Concat(1), *heads) if len(heads) > 1 else heads[0]
    add_outputs(graph, add_region_head(graph, "nms", rows, nms))
    builder.weights.check(network)
    return Model(network.stem, graph, preprocessing, config.labels(classes), aliases=aliases)


def _chosen_heads(builder: Builder, output: str | None, network: Path) -> list[str]:
    heads = {name: classes for name, (classes, _) in builder.heads.items()}
    if not heads:
        raise ModelError(f"{network} has no [region] or [yolo] layer, so it does not detect objects.")
    if output is not None:
        if output not in heads:
            raise ModelError(f"{network} has no head called {output!r}. Its heads are {', '.join(heads)}.")
        return [output]
    if len(set(heads.values())) > 1:
        counts = ", ".join(f"{name} has {classes}" for name, classes in heads.items())
        raise ModelError(f"The heads of {network} disagree on the number of classes: {counts}.")
    return list(heads)
