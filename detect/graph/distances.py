"""The anchor-free head of Ultralytics' models."""

from detect.graph.op import Op, Shape, feature_map, require, show

MAX_LEVELS = 8


class DecodeDistances(Op):
    """Distances from each cell's centre to a box's left, top, right and bottom become corners in pixels.

    Takes (batch, cells, 4·bins), and then the maps whose cells those are, row by row. With more than one
    bin, a distance is the mean bin under their softmax. Distances count cells.
    """

    shape_only_inputs = tuple(range(1, 1 + MAX_LEVELS))

    strides: tuple[float, ...]
    """Pixels from cell to cell, for each map."""

    def shape(self, *inputs: Shape) -> Shape:
        distances, *maps = inputs
        require(
            0 < len(maps) == len(self.strides) <= MAX_LEVELS, f"needs 1 to {MAX_LEVELS} maps with strides"
        )
        cells = sum(rows * columns for _, _, rows, columns in map(feature_map, maps))
        require(
            len(distances) == 3 and distances[1] == cells and distances[2] % 4 == 0,
            f"needs distances to four sides for {cells} cells, but gets {show(distances)}",
        )
        return distances[0], cells, 4
