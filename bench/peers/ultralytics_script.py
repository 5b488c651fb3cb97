"""Ultralytics' own prediction, with the weights of one of its exports: ultralytics_script.py ONNX OUTPUT SOURCE."""

import os
import sys
from pathlib import Path

export, output, source = map(Path, sys.argv[1:])
os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_VERBOSE="false")
os.environ.update(YOLO_CONFIG_DIR=str(output.parent))

import onnx  # noqa: E402
import torch  # noqa: E402
from ultralytics import YOLO  # noqa: E402

yolo = YOLO(f"{export.stem}.yaml", task="detect")
graph = onnx.load(export).graph
stored = {tensor.name: tensor for tensor in graph.initializer}
for node in graph.node:
    if node.op_type == "Conv" and len(node.input) == 3:  # equal biases are stored under one name
        stored[node.input[1].replace(".weight", ".bias")] = stored[node.input[2]]
for name, parameter in yolo.model.eval().fuse(verbose=False).named_parameters():
    parameter.data = torch.tensor(onnx.numpy_helper.to_array(stored[name]))
for _ in yolo.predict(source, stream=True, save=True, project=output.parent, name=output.name, verbose=False):
    pass
