"""What the CPU peers do after the network, as a careful user would: threshold, then decode, then suppress."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import log
from typing import Protocol

import cv2
import numpy as np

from detect.arrays import Array
from detect.graph.nms import Nms
from detect.graph.op import Pair
from detect.graph.rcnn import DecodeAnchors, DecodeRois
from detect.graph.yolo import Region
from tests.reference.dispatch import compute

Candidates = tuple[Array, Array, Array]
"""Corners, scores and classes."""


class Head(Protocol):
    def __call__(self, outputs: Sequence[Array], conf: float) -> Candidates:
        """The candidates in one photo's share of the network's outputs."""


def suppressed(nms: Nms, corners: Array, scores: Array, classes: Array) -> Array:
    """Rows of (x1, y1, x2, y2, score, class), best first."""
    boxes = np.concatenate([corners[:, :2], corners[:, 2:] - corners[:, :2] + nms.inclusive], 1, dtype=float)
    kept = [np.zeros(0, int)]
    # Class by class: NMSBoxesBatched compares boxes across classes too, and is slower in crowds.
    for label in set(classes.tolist()):
        (members,) = (classes == label).nonzero()
        found = cv2.dnn.NMSBoxes(boxes[members], scores[members], 0, nms.iou, top_k=nms.top_k or 0)
        kept.append(members[np.asarray(found, int)])
    best = np.concatenate(kept)
    best = best[np.argsort(-scores[best], kind="stable")[: nms.max_kept]]
    return np.column_stack([corners[best], scores[best], classes[best]])


def _sigmoid(x: Array) -> Array:
    return 1 / (1 + np.exp(-x))


def _softmax(x: Array) -> Array:
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def _corners(centres: Array, sizes: Array) -> Array:
    return np.concatenate([centres - sizes / 2, centres + sizes / 2], -1)


def _above(values: Array, threshold: float) -> tuple[Array, ...]:
    return np.unravel_index(np.flatnonzero(values > threshold), values.shape)  # quicker than nonzero


@dataclass(frozen=True)
class YoloHead:
    regions: Sequence[tuple[Region, Pair]]
    """Each with its anchor space."""

    def __call__(self, outputs: Sequence[Array], conf: float) -> Candidates:
        levels = []
        for (op, space), output in zip(self.regions, outputs, strict=True):
            maps = output.reshape(len(op.anchors), -1, *output.shape[1:])
            anchor, row, column = _above(maps[:, 4], log(conf / (1 - conf)))
            raw = maps[anchor, :, row, column]
            activated = _sigmoid(raw)
            scores = activated[:, 4:5] * (
                _softmax(raw[:, 5:]) if op.class_activation == "softmax" else activated[:, 5:]
            )
            within = op.scale_xy * activated[:, :2] - (op.scale_xy - 1) / 2
            centres = (np.column_stack([column, row]) + within) / output.shape[:0:-1]
            sizes = np.exp(raw[:, 2:4]) * np.take(op.anchors, anchor, 0) / space[::-1]
            box, label = _above(scores, conf)
            levels.append((_corners(centres, sizes)[box], scores[box, label], label))
        corners, scores, classes = map(np.concatenate, zip(*levels, strict=True))
        return corners, scores, classes


@dataclass(frozen=True)
class SsdHead:
    priors: Array
    """(2, priors, 4): corners and variances."""

    def __call__(self, outputs: Sequence[Array], conf: float) -> Candidates:
        offsets, scores = outputs
        box, label = _above(scores, conf)
        priors, variances = self.priors[:, box]
        moves, sizes = offsets[box] * variances, priors[:, 2:] - priors[:, :2]
        centres = priors[:, :2] + (0.5 + moves[:, :2]) * sizes
        return _corners(centres, sizes * np.exp(moves[:, 2:])), scores[box, label], label


def _best_classes(scores: Array, conf: float) -> tuple[Array, Array, Array]:
    """Of (boxes, classes): the boxes that pass, and each one's best score and its class."""
    box = np.unique(_above(scores, conf)[0]) if scores.flags.c_contiguous else _above(scores.max(1), conf)[0]
    passed = scores[box]
    return box, passed.max(1), passed.argmax(1)


def ultralytics_head(outputs: Sequence[Array], conf: float) -> Candidates:
    """For the exported file's own output of (4 + classes, boxes)."""
    rows = outputs[0].T
    box, scores, classes = _best_classes(rows[:, 4:], conf)
    return _corners(rows[box, :2], rows[box, 2:4]), scores, classes


@dataclass(frozen=True)
class DistanceHead:
    cells: Array
    """Rows of (x, y, stride), the centre counting cells."""

    def __call__(self, outputs: Sequence[Array], conf: float) -> Candidates:
        box, scores, classes = _best_classes(outputs[1], conf)
        bins = outputs[0].shape[1] // 4
        distances = _softmax(outputs[0][box].reshape(-1, 4, bins)) @ np.arange(bins, dtype=np.float32)
        cells = self.cells[box]
        return (cells[:, [0, 1, 0, 1]] + distances * (-1, -1, 1, 1)) * cells[:, 2:], scores, classes


@dataclass(frozen=True)
class RcnnHead:
    """Both stages decode few boxes beside their networks' cost, so the plain references serve."""

    anchors: DecodeAnchors
    nms: Nms
    info: Array

    def proposals(self, scores: Array, offsets: Array) -> Array:
        """A fixed number of rois; the last one is repeated if too few survive."""
        (rows,) = compute(self.anchors, scores, offsets, self.info)
        kept = suppressed(self.nms, rows[:, :4], rows[:, 4], np.zeros(len(rows), int))[:, :4]
        padded = np.pad(kept, ((0, self.nms.max_kept - len(kept)), (0, 0)), "edge")
        return np.pad(padded, ((0, 0), (1, 0))).astype(np.float32)

    def __call__(self, outputs: Sequence[Array], conf: float) -> Candidates:
        (rows,) = compute(DecodeRois(), *outputs, self.info)
        box, label = _above(rows[..., 4], conf)
        return rows[box, label, :4], rows[box, label, 4], label
