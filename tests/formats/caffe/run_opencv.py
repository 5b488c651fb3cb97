"""Arguments: a prototxt, a caffemodel, an .npz of inputs, the .npz to write, and the layers to put in it."""

import sys

import cv2
import numpy as np

network, weights, inputs, output, *names = sys.argv[1:]
net = cv2.dnn.readNetFromCaffe(network, weights)
net.enableFusion(False)
for name, array in np.load(inputs).items():
    net.setInput(array, name)
np.savez(output, **dict(zip(names, net.forward(names), strict=True)))
