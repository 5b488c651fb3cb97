"""Faster R-CNN's proposals. Arguments: an .npz of the layer's inputs, and the .npy to write if OpenVINO is here."""

import sys
from importlib.util import find_spec

import numpy as np

if find_spec("openvino"):
    sys.modules["openvino_telemetry"] = None  # it would report its use over the network
    import openvino
    from openvino import opset4

    arrays = list(np.load(sys.argv[1]).values())
    inputs = [opset4.parameter(array.shape, np.float32) for array in arrays]
    counts = {"base_size": 16, "feat_stride": 16, "min_size": 16, "pre_nms_topn": 6000, "post_nms_topn": 300}
    settings = {name: np.uint32(count) for name, count in counts.items()}
    settings |= {
        "ratio": np.float32([0.5, 1, 2]),
        "scale": np.float32([8, 16, 32]),
        "nms_thresh": np.float32(0.7),
    }
    model = openvino.Model([opset4.proposal(*inputs, settings).output(0)], inputs)
    compiled = openvino.Core().compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    np.save(sys.argv[2], compiled(arrays)[0])
