"""Which guess answers for which object, and what its errors cost."""

import torch
import torch.nn.functional as F
from torch import Tensor

from training.boxes import distance_iou, iou
from training.heads import Guesses

GUESSES_PER_OBJECT = 10


def dense_loss(guesses: Guesses, boxes: Tensor, classes: Tensor) -> Tensor:
    """Task-aligned assignment (Feng et al. 2021): an object goes to the guesses that already suit it best."""
    with torch.no_grad():
        overlap = iou(boxes[:, :, None], guesses.boxes[:, None])
        scores = guesses.objectness.sigmoid()[..., None] * guesses.classes.softmax(-1)
        merit = overlap**6 * scores.mT.take_along_dim(classes[..., None], 1).sqrt()
        merit, chosen = merit.topk(GUESSES_PER_OBJECT)
        quality = merit / (merit[..., :1] + 1e-20) * overlap.gather(2, chosen).amax(2, keepdim=True)
        quality, owner = torch.zeros_like(overlap).scatter_(2, chosen, quality).max(1)
    return matched_loss(guesses, boxes, classes, owner, quality, quality)


def second_stage_loss(guesses: Guesses, rois: Tensor, boxes: Tensor, classes: Tensor) -> Tensor:
    """A region answers for the object that it overlaps most, and scores higher the better it ends up."""
    with torch.no_grad():
        overlap, owner = iou(boxes[:, :, None], rois[:, None]).max(1)
        refined = iou(guesses.boxes, boxes.take_along_dim(owner[..., None], 1))
        quality = ((refined - 0.4) / 0.5).clamp(0, 1)
    return matched_loss(guesses, boxes, classes, owner, quality, overlap * (overlap > 0.4))


def matched_loss(
    guesses: Guesses, boxes: Tensor, classes: Tensor, owner: Tensor, quality: Tensor, weight: Tensor
) -> Tensor:
    presence = F.binary_cross_entropy_with_logits(guesses.objectness, quality, reduction="none")
    chances = guesses.classes.log_softmax(-1)
    naming = -0.95 * chances.gather(2, classes.gather(1, owner)[..., None])[..., 0] - 0.05 * chances.mean(-1)
    placing = 1 - distance_iou(guesses.boxes, boxes.take_along_dim(owner[..., None], 1))
    return (0.7 * presence + weight * (naming + 4 * placing)).sum() / weight.sum().clamp(min=1)
