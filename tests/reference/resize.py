import numpy as np


def network_image(preprocessing, bgr):
    """A BGR photo as the (1, channels, height, width) input of a network."""
    place = preprocessing.place(*bgr.shape[:2])
    pixels = bgr.astype(np.float64)
    for axis, length in enumerate((place.height, place.width)):
        size = bgr.shape[axis]
        at = np.clip((np.arange(length) + 0.5) / (place.zoom or length / size) - 0.5, 0, size - 1)
        low = at.astype(int)
        weight = np.expand_dims(at - low, (1 - axis, 2))
        pixels = (
            pixels.take(low, axis) * (1 - weight) + pixels.take(np.minimum(low + 1, size - 1), axis) * weight
        )
    canvas = np.full((*place.canvas, 3), float(preprocessing.fill))
    canvas[place.top : place.top + place.height, place.left : place.left + place.width] = pixels
    mix = {"bgr": np.eye(3), "rgb": np.eye(3)[::-1], "gray": np.array([[0.114], [0.587], [0.299]])}
    canvas = canvas @ mix[preprocessing.channels]
    count = canvas.shape[2]
    canvas = (canvas - preprocessing.mean[:count]) * preprocessing.scale[:count]
    return canvas.transpose(2, 0, 1)[None].astype(np.float32)
