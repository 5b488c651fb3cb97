"""The usual OpenCV 4 loop over a folder or a video: opencv_loop.py CFG WEIGHTS OUTPUT SOURCE."""

import sys
from pathlib import Path

import cv2
import numpy as np

cfg, weights, output, source = sys.argv[1], sys.argv[2], Path(sys.argv[3]), Path(sys.argv[4])
model = cv2.dnn.DetectionModel(cv2.dnn.readNetFromDarknet(cfg, weights))
model.setInputParams(scale=1 / 255, size=(416, 416), swapRB=True)


def annotate(image: np.ndarray) -> np.ndarray:
    for label, score, box in zip(*model.detect(image, 0.25, 0.45), strict=True):
        cv2.rectangle(image, box, (0, 255, 0), 2)
        cv2.putText(image, f"{label} {score:.2f}", (box[0], box[1] - 5), 0, 0.5, (0, 255, 0), 1)
    return image


output.mkdir()
if source.is_dir():
    for path in sorted(source.iterdir()):
        cv2.imwrite(str(output / path.name), annotate(cv2.imread(str(path))))
else:
    video, writer = cv2.VideoCapture(str(source)), None
    while (frame := video.read()[1]) is not None:
        rate, codec = video.get(cv2.CAP_PROP_FPS), cv2.VideoWriter.fourcc(*"mp4v")
        writer = writer or cv2.VideoWriter(str(output / "out.mp4"), codec, rate, frame.shape[1::-1])
        writer.write(annotate(frame))
    writer.release()
