"""The three heads, which decode as the engine does, and the whole detector."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from training.boxes import cells, corners, moved, roi_align, survivors
from training.network import COARSE, FINE, SIZE, Backbone, Conv, Neck

CLASSES = 20


class Guesses(NamedTuple):
    """What every head comes down to. A score is sigmoid(objectness) × softmax(classes)."""

    boxes: Tensor  # (N, guesses, 4), corners in pixels
    objectness: Tensor  # (N, guesses)
    classes: Tensor  # (N, guesses, classes)


def from_softmax(boxes: Tensor, logits: Tensor) -> Guesses:
    """A softmax whose first class is the background is the same product."""
    return Guesses(boxes, logits[..., 1:].logsumexp(-1) - logits[..., 0], logits[..., 1:])


def joined(levels: list[Guesses]) -> Guesses:
    return Guesses(*(torch.cat(field, 1) for field in zip(*levels, strict=True)))


def predictor(inputs: int, bias: list[float], size: int = 1) -> Conv:
    layer = Conv(inputs, len(bias), size, norm=False, relu=False)
    nn.init.normal_(layer.conv.weight, std=0.002)
    layer.conv.bias.data = torch.tensor(bias, dtype=torch.float32)
    return layer


def per_prior(features: Tensor, width: int) -> Tensor:
    return features.float().permute(0, 2, 3, 1).reshape(len(features), -1, width)


class Reorg(nn.Module):
    """Darknet's order, at stride 2."""

    def forward(self, x: Tensor) -> Tensor:
        count, channels, height, width = x.shape
        x = x.reshape(count, channels // 4, height, 2, width, 2).permute(0, 3, 5, 1, 2, 4)
        return x.reshape(count, 4 * channels, height // 2, width // 2)


class Yolo(nn.Module):
    ANCHORS = (((1.5, 2.5), (3.5, 6.5), (6.5, 4.0)), ((3.5, 7.0), (7.5, 4.5), (9.5, 10.0)))  # in cells
    NMS = 0.45

    def __init__(self):
        super().__init__()
        bias = [0, 0, 0, 0, -6, *[0] * CLASSES] * 3
        self.passthrough, self.reorg = Conv(FINE, 32), Reorg()
        self.fine = nn.Sequential(Conv(FINE, 192), predictor(192, bias))
        self.coarse = nn.Sequential(Conv(128 + COARSE, 256), predictor(256, bias))
        self.anchors = nn.Buffer(torch.tensor(self.ANCHORS), persistent=False)

    def maps(self, fine: Tensor, coarse: Tensor) -> list[Tensor]:
        return [self.fine(fine), self.coarse(torch.cat([self.reorg(self.passthrough(fine)), coarse], 1))]

    def forward(self, fine: Tensor, coarse: Tensor) -> Guesses:
        levels = []
        for features, anchors in zip(self.maps(fine, coarse), self.anchors, strict=True):
            raw = per_prior(features, 5 + CLASSES)
            place, size = raw[..., :4].unflatten(1, (-1, len(anchors))).chunk(2, -1)
            boxes = corners(cells(features) + place.sigmoid(), anchors * size.clamp(max=6).exp())
            levels.append(Guesses(boxes.flatten(1, 2) * SIZE / features.shape[-1], raw[..., 4], raw[..., 5:]))
        return joined(levels)


class Ssd(nn.Module):
    MIN_SIZES = (56, 160, 300)  # each with aspect ratios 1, 2 and 1/2
    VARIANCE = 0.2
    NMS = 0.45

    def __init__(self):
        super().__init__()
        self.extra = nn.Sequential(Conv(COARSE, 64), Conv(64, 128, 3, 2))
        widths = (FINE, COARSE, 128)
        self.offsets = nn.ModuleList(predictor(width, [0] * 12, 3) for width in widths)
        self.scores = nn.ModuleList(predictor(width, [9, *[0] * CLASSES] * 3) for width in widths)
        self.shapes = nn.Buffer(torch.tensor([[1, 1], [2, 0.5], [0.5, 2]]).sqrt(), persistent=False)

    def maps(self, fine: Tensor, coarse: Tensor) -> list[tuple[Tensor, Tensor]]:
        levels = enumerate([fine, coarse, self.extra(coarse)])
        return [(self.offsets[level](x), self.scores[level](x)) for level, x in levels]

    def forward(self, fine: Tensor, coarse: Tensor) -> Guesses:
        levels = []
        for (offsets, scores), size in zip(self.maps(fine, coarse), self.MIN_SIZES, strict=True):
            priors = corners((cells(offsets) + 0.5) * SIZE / offsets.shape[-1], size * self.shapes)
            boxes = moved(priors.flatten(0, 1), per_prior(offsets, 4) * self.VARIANCE)
            levels.append(from_softmax(boxes, per_prior(scores, 1 + CLASSES)))
        return joined(levels)


class Rcnn(nn.Module):
    STRIDE, RATIOS, SCALES = 16, (0.5, 2), (3, 7, 15)
    CANDIDATES, PROPOSAL_NMS, PROPOSALS = 600, 0.7, 100
    BINS, DEVIATION, NMS = 5, 0.1, 0.4

    def __init__(self):
        super().__init__()
        shapes = torch.tensor([[23, 12], [11, 22]])  # py-faster-rcnn's rounding of RATIOS
        sizes = (shapes[:, None] * torch.tensor(self.SCALES)[:, None]).flatten(0, 1)
        self.anchors = nn.Buffer(corners(torch.tensor(7.5), sizes - 1), persistent=False)
        self.rpn = Conv(FINE, 128)
        self.rpn_offsets = predictor(128, [0] * 4 * len(sizes))
        self.rpn_scores = predictor(128, [6] * len(sizes) + [0] * len(sizes))
        self.thin = Conv(FINE, 64)
        self.hidden1, self.hidden2 = nn.Linear(64 * self.BINS**2, 256), nn.Linear(256, 256)
        self.offsets, self.scores = nn.Linear(256, 4), nn.Linear(256, 1 + CLASSES)

    def maps(self, fine: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        hidden = self.rpn(fine)
        return self.rpn_offsets(hidden), self.rpn_scores(hidden), self.thin(fine)

    def forward(self, fine: Tensor, objects: Tensor | None) -> tuple[Guesses, Tensor, Guesses]:
        """The first stage's guesses, the regions chosen from them, and the second stage's guesses."""
        offsets, scores, features = self.maps(fine)
        anchors = (cells(fine).repeat(1, 1, 2) * self.STRIDE + self.anchors).flatten(0, 1)
        logits = torch.cat([per_prior(half, 1) for half in scores.chunk(2, 1)], -1)
        first = from_softmax(moved(anchors, per_prior(offsets, 4), inclusive=True), logits)
        boxes, objectness = first.boxes.detach().clamp(0, SIZE - 1), first.objectness.detach()
        rois = self.best(boxes, objectness) if objects is None else self.sample(boxes, objectness, objects)

        hidden = F.relu(
            self.hidden2(F.relu(self.hidden1(roi_align(features, rois / self.STRIDE, self.BINS))))
        )
        refined = moved(rois, self.offsets(hidden).float() * self.DEVIATION, inclusive=True)
        return first, rois, from_softmax(refined, self.scores(hidden).float())

    def best(self, boxes: Tensor, objectness: Tensor) -> Tensor:
        boxes = boxes.take_along_dim(objectness.topk(self.CANDIDATES).indices[..., None], 1)
        kept, order = (
            survivors(boxes, self.PROPOSAL_NMS, inclusive=True).byte().sort(descending=True, stable=True)
        )
        return (boxes.take_along_dim(order[..., None], 1) * kept[..., None])[:, : self.PROPOSALS]

    def sample(self, boxes: Tensor, objectness: Tensor, objects: Tensor) -> Tensor:
        """For training: a lottery weighted by score, which is far cheaper than NMS, and jittered true boxes."""
        luck = torch.empty_like(objectness).exponential_().log()
        drawn = boxes.take_along_dim((0.7 * objectness - luck).topk(112).indices[..., None], 1)
        objects = objects[:, :8].repeat(1, 2, 1)
        return torch.cat([drawn, moved(objects, 0.15 * torch.randn_like(objects)).clamp(0, SIZE - 1)], 1)


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.backbone, self.neck = Backbone(), Neck()
        self.yolo, self.ssd, self.rcnn = Yolo(), Ssd(), Rcnn()

    @torch.no_grad()
    def forward(self, inputs: Tensor) -> dict[str, Guesses]:
        fine, coarse = self.neck(*self.backbone(inputs))
        _, _, rcnn = self.rcnn(fine, None)
        rcnn.boxes.clamp_(0, SIZE - 1)  # Faster R-CNN clips before its NMS, the others after
        return {"yolo": self.yolo(fine, coarse), "ssd": self.ssd(fine, coarse), "rcnn": rcnn}
