"""PicoDet, with or without Paddle's post-processing."""

from detect.graph.grid import ClassScores
from detect.heads import nanodet
from detect.heads.grid import Decoding, family_head
from detect.heads.head import IMAGENET_INPUT, Backbone, Head
from detect.heads.maps import Wanted


def recognise(backbone: Backbone) -> Head:
    maps = backbone.head_maps
    if len(maps.branches) == 1:  # its first version has NanoDet's head
        backbone.presume(maps.level_count == 4 and len(backbone.predictions.tensors) > 1)
        decoding = nanodet.decoding(backbone, offset=0.5)
    else:  # the second scores by the geometric mean of a class and an alignment
        boxes, alignment, classes = maps.match(
            Wanted(("raw", "decoded"), nanodet.BOX_WIDTHS), Wanted(("unused",), [1]), Wanted(("decoded",))
        )
        decoding = Decoding(
            "distances", boxes, classes, alignment, ClassScores(powers=(0.5, 0.5)), offset=0.5
        )
    return family_head(backbone, "PicoDet", decoding, IMAGENET_INPUT, nanodet.NMS)
