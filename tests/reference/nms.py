import numpy as np

from detect.graph.nms import Nms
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


@compute.register
def _(op: Nms, boxes, scores):
    result = np.zeros(op.shape(boxes.shape, scores.shape), np.float32)
    result[..., 5] = -1
    if op.box_format == "cxcywh":
        boxes = np.concatenate([boxes[..., :2] - boxes[..., 2:] / 2, boxes[..., :2] + boxes[..., 2:] / 2], -1)
    for image, image_scores in enumerate(scores):
        rows = []
        for label in range(scores.shape[2]) if op.classes is None else op.classes:
            corners = boxes[image, :, label] if boxes.ndim == 4 else boxes[image]
            wanted = image_scores[:, label] > np.float32(op.confidence)
            if op.best_class_only:
                wanted &= image_scores.argmax(1) == label
            kept = suppress_class(op, corners, image_scores[:, label], np.flatnonzero(wanted))
            rows += [(*corners[i], image_scores[i, label], label, i, 0) for i in kept]
        rows = sorted(rows, key=lambda row: (-row[4], row[6], row[5]))[: op.max_kept]
        result[image, : len(rows)] = np.reshape(rows, (-1, 8))
    return result
