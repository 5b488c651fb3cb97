"""Ultralytics' own prediction on PyTorch, with the weights of one of its ONNX exports."""

import os
from pathlib import Path

from bench.peers.pipeline import Job
from bench.work import Work


def detect_with(export: Path, job: Job, scratch: Path) -> Work:
    os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=str(scratch))
    os.environ.update(YOLO_VERBOSE="false")

    import onnx
    import torch
    from ultralytics import YOLO

    torch.backends.cudnn.benchmark = True
    yolo = YOLO(f"{export.stem}.yaml", task="detect")
    graph = onnx.load(export).graph
    stored = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Conv" and len(node.input) == 3:  # equal biases are stored under one name
            stored[node.input[1].replace(".weight", ".bias")] = stored[node.input[2]]
    for name, parameter in yolo.model.eval().fuse(verbose=False).named_parameters():
        parameter.data = torch.tensor(onnx.numpy_helper.to_array(stored[name]))
    on_gpu = torch.cuda.is_available()
    options = {"conf": job.nms.confidence, "imgsz": job.preprocessing.size, "rect": False, "verbose": False}
    options |= {"device": 0, "quantize": 16} if on_gpu else {"device": "cpu"}
    return lambda: [found.boxes.data.cpu().numpy() for found in yolo.predict(list(job.photos), **options)]
