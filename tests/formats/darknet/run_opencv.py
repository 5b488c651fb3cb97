"""CFG WEIGHTS INPUT.npy OUTPUT.npz LAYER...: saves those layers' outputs, as OpenCV 4 computes them."""

import sys

import cv2
import numpy as np

cfg, weights, image, output, *layers = sys.argv[1:]
net = cv2.dnn.readNetFromDarknet(cfg, weights)
net.enableFusion(False)
net.setInput(np.load(image))
np.savez(output, *net.forward(layers))
