"""The least that a user of OpenCV 4 would write: opencv_script.py PHOTO WEIGHTS NETWORK SIZE MEAN SCALE."""

import sys

import cv2

path, weights, network, size, mean, scale = sys.argv[1:]
photo = cv2.imread(path)
model = cv2.dnn.DetectionModel(weights, network)
is_darknet = network.endswith(".cfg")
model.setInputParams(float(scale), (int(size), int(size)), (float(mean),) * 3, swapRB=is_darknet)
for label, score, (x, y, width, height) in zip(*model.detect(photo, 0.25, 0.45), strict=True):
    cv2.rectangle(photo, (x, y, width, height), (0, 255, 0), 2)
    cv2.putText(photo, f"{label} {score:.2f}", (x, y), cv2.FONT_HERSHEY_SIMPLEX, 0.5, (0, 255, 0))
    print(x, y, x + width, y + height, score, label if is_darknet else label - 1)
cv2.imwrite("drawn.jpg", photo)
