"""LIBRARY CFG WEIGHTS INPUT.npy OUTPUT.npz INDEX...: saves those layers' outputs, as Darknet computes them.

It is a script because Darknet ends the process on any error.
"""

import ctypes
import sys

import numpy as np


class Image(ctypes.Structure):
    _fields_ = [*((name, ctypes.c_int) for name in "whc"), ("data", ctypes.POINTER(ctypes.c_float))]


library, cfg, weights, image, output, *layers = sys.argv[1:]
darknet = ctypes.CDLL(library)
darknet.load_network.restype = ctypes.c_void_p
darknet.get_network_image_layer.restype = Image
net = ctypes.c_void_p(darknet.load_network(cfg.encode(), weights.encode(), 0))
darknet.set_batch_network(net, 1)
pixels = np.ascontiguousarray(np.load(image))
darknet.network_predict(net, ctypes.c_void_p(pixels.ctypes.data))
maps = [darknet.get_network_image_layer(net, int(index)) for index in layers]
np.savez(output, *(np.ctypeslib.as_array(map.data, (1, map.c, map.h, map.w)) for map in maps))
