"""Ops that cut a fixed-size patch out of a feature map for each region of interest.

Both take the map and rows of (batch, x1, y1, x2, y2). A row gives zeros if its batch is absent, or if a
scaled coordinate is NaN or beyond 2²⁰.
"""

from typing import Literal

from detect.graph.op import DType, Op, Pair, Shape, feature_map, require, show

MAX_BINS = 1024
MAX_SAMPLING_RATIO = 64


class RoiOp(Op):
    precisions = ("as_output", "full")

    output_size: Pair
    spatial_scale: float = 1.0

    def shape(self, *inputs: Shape) -> Shape:
        source, rois = inputs
        require(
            len(rois) == 2 and rois[1] == 5, f"needs rows of (batch, x1, y1, x2, y2), but gets {show(rois)}"
        )
        require(
            all(0 < bins <= MAX_BINS for bins in self.output_size),
            f"needs an output size of 1 to {MAX_BINS} a side",
        )
        require(self.spatial_scale > 0, "needs a positive spatial scale")
        return rois[0], feature_map(source)[1], *self.output_size


class RoisOnMap(Op):
    """A model's kept boxes become rows for the ops here, in a map's cells. Unused slots get batch -1.

    Takes the (batch, slots, 4) corners, their count per image, the image info, the map and the image.
    """

    shape_only_inputs = (3, 4)

    fractions: bool
    """Whether the corners are fractions of the image, and not pixels before zooming."""

    def shape(self, *inputs: Shape) -> Shape:
        batch, slots, _ = inputs[0]
        return batch * slots, 5

    def dtype(self, *inputs: DType) -> DType:
        return "float32"

    def scales(self, map: Shape, image: Shape) -> tuple[float, float]:
        """Across and down."""
        height, width = (1, 1) if self.fractions else image[2:]
        return map[3] / width, map[2] / height


class RoiPool(RoiOp):
    """The maximum of the whole cells in each bin; 0 where there are none."""

    convention: Literal["caffe", "acl"] = "caffe"
    """Caffe rounds both corners and includes the last; `acl` rounds the first corner and the size."""


class RoiAlign(RoiOp):
    """The mean of a grid of bilinear samples in each bin."""

    sampling_ratio: int = -1
    """Samples along each side of a bin; if not positive, about one per cell."""
    aligned: bool = False
    """Shifts boxes by half a cell: ONNX's `half_pixel`."""
    convention: Literal["torchvision", "acl"] = "torchvision"

    def shape(self, *inputs: Shape) -> Shape:
        require(self.sampling_ratio <= MAX_SAMPLING_RATIO, f"has a sampling ratio above {MAX_SAMPLING_RATIO}")
        require(not (self.aligned and self.convention == "acl"), "cannot be aligned in the acl convention")
        return super().shape(*inputs)
