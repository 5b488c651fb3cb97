"""Detections and mAP straight from PyTorch, for choosing settings and for checking the engine."""

import torch
from torch import Tensor

from detect.detections import Detections
from detect.evaluation.dataset import Label
from detect.evaluation.metrics import voc07_average_precisions
from training.boxes import survivors
from training.heads import CLASSES, Network
from training.network import SIZE
from training.photos import Photos, normalise


def detect_with_each_head(network: Network, pixels: Tensor) -> dict[str, list[Detections]]:
    found = {"yolo": [], "ssd": [], "rcnn": []}
    for batch in pixels.split(32):
        for head, guesses in network(normalise(batch).contiguous(memory_format=torch.channels_last)).items():
            scores = guesses.objectness.sigmoid()[..., None] * guesses.classes.softmax(-1)
            scores, index = scores.flatten(1).topk(600)
            boxes, classes = guesses.boxes.take_along_dim(index[..., None] // CLASSES, 1), index % CLASSES
            kept = survivors(boxes, getattr(network, head).NMS, classes, inclusive=head == "rcnn")
            fields = (
                x.cpu().numpy() for x in (boxes.clamp(0, SIZE), scores, classes, kept & (scores > 0.005))
            )
            found[head] += [Detections(*row, names=())[mask] for *row, mask in zip(*fields, strict=True)]
    return found


def validate(network: Network, photos: Photos) -> dict[str, float]:
    """Each head's VOC07 mAP."""
    rows = zip(photos.classes.tolist(), photos.boxes.tolist(), photos.difficult.tolist(), strict=True)
    truth = [[Label(*label) for label in zip(*row, strict=True) if any(label[1])] for row in rows]
    return {
        head: round(100 * sum(filter(None, voc07_average_precisions(truth, found, CLASSES))) / CLASSES, 1)
        for head, found in detect_with_each_head(network, photos.pixels).items()
    }
