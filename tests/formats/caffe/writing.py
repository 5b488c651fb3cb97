"""Writes small Caffe models. The wire format is spelled out here, so as to share nothing with the reader."""

import numpy as np

from detect.formats.caffe import read
from detect.formats.config import Config
from tests.engine import noise

RAW_PIXELS = Config(options={"mean": (0, 0, 0)})
INPUT = 'input: "data" input_shape { dim: 1 dim: 3 dim: 11 dim: 14 }\n'


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, value):
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    return varint(number << 3 | 2) + varint(len(value)) + value


def blob(array, style):
    if style == "old":
        sides = (1,) * (4 - array.ndim) + array.shape
        return b"".join(map(field, (1, 2, 3, 4), sides)) + field(5, array.astype("<f4").tobytes())
    if style == "unpacked":
        shape = field(7, b"".join(field(1, size) for size in array.shape))
        return shape + b"".join(varint(5 << 3 | 5) + value.tobytes() for value in array.astype("<f4").flat)
    number, dtype = (8, "<f8") if style == "doubles" else (5, "<f4")
    return field(7, field(1, b"".join(map(varint, array.shape)))) + field(
        number, array.astype(dtype).tobytes()
    )


def caffemodel(weights, style="new"):
    layer, name, blobs = (2, 4, 6) if style == "old" else (100, 1, 7)
    return b"".join(
        field(layer, b"".join([field(name, key.encode()), *(field(blobs, blob(a, style)) for a in arrays)]))
        for key, arrays in weights.items()
    )


def layer(name, kind, bottoms, rest="", top=None):
    wires = "".join(f'bottom: "{bottom}" ' for bottom in bottoms.split())
    return f'layer {{ name: "{name}" type: "{kind}" {wires}top: "{top or name}" {rest} }}\n'


def conv(name, bottom, outputs, rest="kernel_size: 1"):
    return layer(name, "Convolution", bottom, f"convolution_param {{ num_output: {outputs} {rest} }}")


def ssd_head(source, priors="min_size: 5", output=""):
    """One prior per cell and two classes beside the background."""
    text = conv("loc", source, 4) + conv("conf", source, 3)
    for name in ("loc", "conf"):
        text += layer(
            f"{name}_last", "Permute", name, "permute_param { order: 0 order: 2 order: 3 order: 1 }"
        )
    return (
        text
        + layer("offsets", "Flatten", "loc_last")
        + layer("rows", "Reshape", "conf_last", "reshape_param { shape { dim: 0 dim: -1 dim: 3 } }")
        + layer("chances", "Softmax", "rows", "softmax_param { axis: 2 }")
        + layer("scores", "Flatten", "chances")
        + layer(
            "priors",
            "PriorBox",
            f"{source} data",
            f"prior_box_param {{ {priors} variance: 0.1 clip: false }}",
        )
        + layer(
            "out",
            "DetectionOutput",
            "offsets scores priors",
            "detection_output_param { num_classes: 3 code_type: CENTER_SIZE share_location: true "
            f"background_label_id: 0 keep_top_k: 20 nms_param {{ nms_threshold: 0.4 }} {output} }}",
        )
    )


def filters(outputs, *shape):
    return [noise(outputs, *shape) / np.sqrt(np.prod(shape), dtype=np.float32), noise(outputs) / 4]


def head_weights(channels):
    return {"loc": filters(4, channels, 1, 1), "conf": filters(3, channels, 1, 1)}


def load(folder, text, weights=None, settings=RAW_PIXELS):
    """`weights` maps layers to arrays, or is a caffemodel's bytes."""
    network, stored = folder / "net.prototxt", folder / "net.caffemodel"
    network.write_bytes(text.encode())
    if weights is not None:
        stored.write_bytes(weights if isinstance(weights, bytes) else caffemodel(weights))
    return read(network, None if weights is None else stored, settings)
