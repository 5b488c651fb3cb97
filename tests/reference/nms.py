import numpy as np

from detect.graph.nms import GatherDetections, GatherKept, Nms, TopK
from tests.reference.dispatch import compute


def overlaps(op, box, others):
    def area(low, high):
        return np.maximum(high - low + op.inclusive, 0).prod(-1)

    shared = area(np.maximum(box[:2], others[:, :2]), np.minimum(box[2:], others[:, 2:]))
    with np.errstate(invalid="ignore", divide="ignore"):
        iou = shared / (area(box[:2], box[2:]) + area(others[:, :2], others[:, 2:]) - shared)
        if op.diou_beta is None:
            return iou
        distance = (((box[:2] + box[2:] - others[:, :2] - others[:, 2:]) / 2) ** 2).sum(-1)
        diagonal = ((np.maximum(box[2:], others[:, 2:]) - np.minimum(box[:2], others[:, :2])) ** 2).sum(-1)
        return iou - (distance / diagonal) ** op.diou_beta


def suppress_class(op, boxes, scores, candidates):
    kept, threshold = [], np.float32(op.iou)
    for index in sorted(candidates, key=lambda i: -scores[i])[: op.top_k]:
        if not (overlaps(op, boxes[index], boxes[kept]) > threshold).any():
            kept.append(index)
            threshold *= np.float32(op.eta if threshold > 0.5 else 1)
    return kept


def corners_by_class(box_format, boxes, classes):
    if box_format == "cxcywh":
        boxes = np.concatenate([boxes[..., :2] - boxes[..., 2:] / 2, boxes[..., :2] + boxes[..., 2:] / 2], -1)
    return boxes if boxes.ndim == 4 else np.repeat(boxes[:, :, None], classes, 2)


@compute.register
def _(op: Nms, boxes, scores):
    result = np.full(op.shape(boxes.shape, scores.shape), -1)
    boxes = corners_by_class(op.box_format, boxes, scores.shape[2])
    for image, image_scores in enumerate(scores):
        pairs = []
        for label in range(scores.shape[2]) if op.classes is None else op.classes:
            wanted = image_scores[:, label] > np.float32(op.confidence)
            if op.best_class_only:
                wanted &= image_scores.argmax(1) == label
            kept = suppress_class(op, boxes[image, :, label], image_scores[:, label], np.flatnonzero(wanted))
            pairs += [(index, label) for index in (np.flatnonzero(wanted) if op.agnostic else kept)]
        pairs = sorted(pairs, key=lambda pair: (-image_scores[pair], pair))
        if op.agnostic and pairs:
            at = tuple(np.transpose(pairs))
            pairs = [
                pairs[i] for i in suppress_class(op, boxes[image][at], image_scores[at], range(len(pairs)))
            ]
        pairs = pairs[: op.max_kept]
        result[image, : len(pairs)] = np.reshape(pairs, (-1, 2))
    return result, (result[..., 0] >= 0).sum(1)


@compute.register
def _(op: TopK, scores):
    best = np.argsort(-scores, axis=1, kind="stable")[:, : op.k]
    return np.concatenate([best, 0 * best], 2), np.full(len(scores), op.k)


def gathered(kept, source, by_class=False):
    rows = source[np.arange(len(kept))[:, None], *kept.transpose(2, 0, 1)[: 1 + by_class]]
    rows[kept[..., 0] < 0] = 0
    return rows


@compute.register
def _(op: GatherKept, kept, source):
    return gathered(kept, source)


@compute.register
def _(op: GatherDetections, kept, boxes, scores):
    corners = corners_by_class(op.box_format, boxes, scores.shape[2])
    return gathered(kept, corners, by_class=True), gathered(kept, scores, by_class=True)
