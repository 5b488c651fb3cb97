"""The least that a user of OpenCV 4 would write: opencv_script.py PHOTO WEIGHTS NETWORK SIZE MEAN SCALE.

cv2.dnn.DetectionModel would be shorter, but it shifts boxes that cross the photo's top or left edge.
"""

import sys

import cv2
import numpy as np

path, weights, network, size, mean, scale = sys.argv[1:]
is_darknet = network.endswith(".cfg")
photo = cv2.imread(path)
net = cv2.dnn.readNet(weights, network)
net.setInput(cv2.dnn.blobFromImage(photo, float(scale), (int(size),) * 2, (float(mean),) * 3, is_darknet))
rows = np.vstack(net.forward(net.getUnconnectedOutLayersNames()))
if is_darknet:
    box, labels = (rows[:, 5:] > 0.25).nonzero()
    scores, sizes = rows[box, 5 + labels], rows[box, 2:4]
    low = rows[box, :2] - sizes / 2
    kept = cv2.dnn.NMSBoxesBatched(np.hstack([low, sizes]), scores, labels, 0.25, 0.45)
    found = np.column_stack([labels, scores, low, low + sizes])[list(kept)]
else:
    found = rows[rows[..., 2] > 0.25][:, 1:] - (1, 0, 0, 0, 0, 0)
for label, score, *corners in found:
    x1, y1, x2, y2 = (np.clip(corners, 0, 1) * (photo.shape[1::-1] * 2)).round().astype(int).tolist()
    cv2.rectangle(photo, (x1, y1), (x2, y2), (0, 255, 0), 2)
    cv2.putText(photo, f"{label:.0f} {score:.2f}", (x1, y1), cv2.FONT_HERSHEY_SIMPLEX, 0.5, (0, 255, 0))
    print(x1, y1, x2, y2, score, label)
cv2.imwrite("drawn.jpg", photo)
