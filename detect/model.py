"""What every reader produces."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from detect.arrays import Array
from detect.checksums import crc32
from detect.errors import ModelError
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
    """False when its outputs are not understood. It can then only be timed."""
    files: tuple[Path, ...] = ()
    """Every file that it was read from."""
    aliases: Mapping[str, str] = field(default_factory=dict)
    """Other names that users know tensors by, such as Caffe's blob names."""
    assumptions: tuple[str, ...] = ()
    """What was assumed or corrected in reading it, a line each, for the user to see."""
    is_verified: bool = True
    """False if only the user's word says that its head suits its network."""

    @property
    def nms(self) -> Node:
        """The node that chooses the detections. Its inputs are every candidate's boxes and scores."""
        return nms_nodes(self.graph)[-1]

    def check_fit(self, corners: Array, scores: Array) -> None:
        """Refuse a photo's detections if they show that the head is not this network's."""
        if self.is_verified or not len(scores):
            return
        if scores.max() > 1.001:  # float16 and quantised sigmoids overshoot
            problem = f"a confidence of {scores.max():.4g}"
        elif (corners[:, 2:] < corners[:, :2]).any(1).mean() > 0.5:
            problem = "boxes that mostly end before they start"
        else:
            return
        raise ModelError(
            f"The head that was chosen for {self.name} does not fit it: it gives {problem}. "
            "Give the model's own file to -m, to have it recognised or its outputs listed."
        )

    def fingerprint(self) -> str:
        """Changes whenever the content of one of its files does."""
        return f"{self.name}-{crc32(self.files)}"
