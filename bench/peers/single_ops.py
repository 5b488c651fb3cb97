"""The CPU peers on one op, NumPy in and out."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from bench.peers.runtimes import NetworkFile, Runtime, ncnn_network
from bench.work import Work
from detect.arrays import Array


def run_file(runtime: Runtime, file: NetworkFile, arrays: Sequence[Array]) -> Work:
    run = runtime.open(file)
    return lambda: run(*arrays)[0]


def ncnn_rois(path: Path, x: Array, rois: Array) -> Work:
    """ncnn takes one roi at a time."""
    import ncnn

    net = ncnn_network(path)

    def cut_out(source: "ncnn.Mat", roi: Array) -> Array:
        extractor = net.create_extractor()
        extractor.input("in0", source)
        extractor.input("in1", ncnn.Mat(roi[1:]))
        return np.asarray(extractor.extract("out0")[1])

    def work() -> Array:
        source = ncnn.Mat(x[0])
        return np.stack([cut_out(source, roi) for roi in rois])

    return work


def opencv_nms(iou: float, boxes: Array, scores: Array) -> Work:
    return lambda: cv2.dnn.NMSBoxes(np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]), scores, 0, iou)
