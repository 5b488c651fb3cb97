"""Geometry. Boxes are corners in the last axis, and every function broadcasts."""

import torch
from torch import Tensor


def area(boxes: Tensor) -> Tensor:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def corners(centre: Tensor, size: Tensor) -> Tensor:
    return torch.cat(torch.broadcast_tensors(centre - size / 2, centre + size / 2), -1)


def iou(a: Tensor, b: Tensor) -> Tensor:
    width, height = (a[..., i + 2].minimum(b[..., i + 2]) - a[..., i].maximum(b[..., i]) for i in (0, 1))
    shared = width.relu() * height.relu()
    return shared / (area(a) + area(b) - shared + 1e-6)


def distance_iou(a: Tensor, b: Tensor) -> Tensor:
    """IoU less the squared distance between centres, over the enclosing box's squared diagonal."""
    apart = ((a - b)[..., :2] + (a - b)[..., 2:]) / 2
    diagonal = a[..., 2:].maximum(b[..., 2:]) - a[..., :2].minimum(b[..., :2])
    return iou(a, b) - apart.square().sum(-1) / (diagonal.square().sum(-1) + 1e-6)


def moved(priors: Tensor, offsets: Tensor, inclusive: bool = False) -> Tensor:
    """Applies centre and log-size offsets. Faster R-CNN counts both edges of a box in its size."""
    size = priors[..., 2:] - priors[..., :2] + inclusive
    return corners(
        priors[..., :2] + size * (0.5 + offsets[..., :2]), size * offsets[..., 2:].clamp(max=6).exp()
    )


def cells(features: Tensor) -> Tensor:
    """The (x, y) of each cell of a square map, row by row: (cells, 1, 2)."""
    steps = torch.arange(features.shape[-1], device=features.device).float()
    return torch.stack(torch.meshgrid(steps, steps, indexing="xy"), -1).view(-1, 1, 2)


def bilinear_weights(positions: Tensor, size: int) -> Tensor:
    """Resampling as a matrix, since a product is much faster on a GPU than a gather and its gradient."""
    return (1 - (positions[..., None] - torch.arange(size, device=positions.device)).abs()).relu()


def roi_align(features: Tensor, rois: Tensor, bins: int) -> Tensor:
    """Aligned, with 2×2 samples a bin. `rois` is (N, R, 4) in cells; the result is (N, R, C·bins·bins)."""
    size = features.shape[-1]
    samples = (torch.arange(2 * bins, device=rois.device) + 0.5) / (2 * bins)
    positions = rois[..., :2, None].lerp(rois[..., 2:, None], samples) - 0.5
    weights = bilinear_weights(positions.clamp(0, size - 1), size).unflatten(-2, (bins, 2)).mean(-2)
    across, down = weights.to(features.dtype).unbind(2)
    weights = down[:, :, :, None, :, None] * across[:, :, None, :, None, :]
    pooled = weights.flatten(4).flatten(1, 3) @ features.flatten(2).mT
    return pooled.unflatten(1, (-1, bins * bins)).mT.flatten(2)


def survivors(
    boxes: Tensor, threshold: float, groups: Tensor | None = None, inclusive: bool = False
) -> Tensor:
    """Greedy NMS of (N, R, 4) boxes that are sorted best first, as a mask."""
    boxes = torch.cat([boxes[..., :2], boxes[..., 2:] + inclusive], -1)
    beats = (iou(boxes[:, :, None], boxes[:, None]) > threshold).triu(1)
    if groups is not None:
        beats &= groups[:, :, None] == groups[:, None]
    kept = torch.ones_like(beats[:, 0])
    while not torch.equal(kept, update := ~(beats & kept[..., None]).any(1)):
        kept = update
    return kept
