"""The YOLO head."""

from typing import Literal

from detect.graph.graph import Graph
from detect.graph.movement import Slice
from detect.graph.nms import Nms
from detect.graph.op import Op, Pair, Shape, feature_map, require

ClassActivation = Literal["softmax", "sigmoid", "linear"]


class Region(Op):
    """Darknet's region and yolo layers: a map becomes rows of (cx, cy, w, h, objectness, class scores).

    Boxes are fractions of the image; rows run over map rows, columns and anchors. Anchors count cells,
    or pixels when the network's image is given as a second input.
    """

    shape_only_inputs = (1,)

    anchors: tuple[tuple[float, float], ...]
    """(width, height) pairs."""
    class_activation: ClassActivation = "softmax"
    """How classes become probabilities. `linear` is `new_coords=1`: every entry has had its sigmoid."""
    scale_xy: float = 1.0
    threshold: float = 0.0
    """Scores that are not above it become 0."""
    min_objectness: float = 0.0
    """Scores become 0 where objectness is below it; `classfix=-1` means 0.5."""

    def shape(self, *inputs: Shape) -> Shape:
        batch, channels, rows, columns = feature_map(inputs[0])
        count = len(self.anchors)
        require(
            count and channels % count == 0 and channels // count > 5,
            f"needs {count} anchors × (5 + classes) channels, but gets {channels}",
        )
        return batch, rows * columns * count, channels // count

    def anchor_space(self, *inputs: Shape) -> Pair:
        """The whole image's height and width, in the anchors' unit."""
        return feature_map(inputs[-1])[2:]


def add_region_head(graph: Graph, name: str, rows: str, nms: Nms) -> str:
    """Append the Nms called `name` to the rows of one Region, or of several joined on axis 1."""
    boxes = graph.add(f"{name}/boxes", Slice(2, 0, 4), rows)
    return graph.add(name, nms, boxes, graph.add(f"{name}/scores", Slice(2, 5), rows))
