"""What every reader produces."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from detect.checksums import crc32
from detect.graph.graph import Graph, Node
from detect.graph.nms import nms_nodes
from detect.graph.preprocessing import Preprocessing


@dataclass(frozen=True)
class Model:
    """A graph from the input `IMAGE`, at batch 1, to the outputs that `add_outputs` names."""

    name: str
    graph: Graph
    preprocessing: Preprocessing
    labels: tuple[str, ...]
    box_unit: Literal["fraction", "pixel"] = "fraction"
    """Whether boxes come out as fractions of the network's image, or in its pixels."""
    batches: bool = True
    """Whether the graph also runs with a larger batch."""
    has_weights: bool = True
    """False when only the network was read, and zeros stand in for the weights."""
    has_head: bool = True
    """False when its outputs are not understood. It can then be timed, and finds nothing."""
    files: tuple[Path, ...] = ()
    """Every file that it was read from."""
    aliases: Mapping[str, str] = field(default_factory=dict)
    """Other names that users know tensors by, such as Caffe's blob names."""
    assumptions: tuple[str, ...] = ()
    """What was assumed or corrected in reading it, a line each, for the user to see."""

    @property
    def nms(self) -> Node:
        """The node that chooses the detections. Its inputs are every candidate's boxes and scores."""
        return nms_nodes(self.graph)[-1]

    def fingerprint(self) -> str:
        """Changes whenever the content of one of its files does."""
        return f"{self.name}-{crc32(self.files)}"
