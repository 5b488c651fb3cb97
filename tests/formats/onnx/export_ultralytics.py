"""Exports Ultralytics' architectures with seeded weights, and records its own predictions from each file.

    python tests/formats/onnx/export_ultralytics.py FOLDER PHOTO [NAME...]

Run it in an environment of its own with `ultralytics onnx onnxruntime onnxslim`: that package is AGPL, and
only our peer. Then point DETECT_TEST_ULTRALYTICS at FOLDER.
"""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

SCRATCH = tempfile.TemporaryDirectory()
os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=SCRATCH.name)

import cv2  # noqa: E402
import torch  # noqa: E402
import ultralytics  # noqa: E402

SMALL = {"imgsz": 320}
EXPORTS = {
    "yolov8n": ("yolov8n", {}),
    "yolo11n": ("yolo11n", {}),
    "yolov5nu": ("yolov5n", {}),
    "yolo26n": ("yolo26n", {}),
    "yolo26n-topk": ("yolo26n", {"nms": False}),
    "yolo11n-nms": ("yolo11n", {"nms": True, "iou": 0.5, **SMALL}),
    "yolo11n-dynamic": ("yolo11n", {"dynamic": True, **SMALL}),
    "yolo11n-half": ("yolo11n", {"quantize": 16, **SMALL}),
    "yolo26n-topk-dynamic": ("yolo26n", {"nms": False, "dynamic": True, "simplify": False, **SMALL}),
    "yolov8n-opset9": ("yolov8n", {"opset": 9, "simplify": False, "imgsz": (256, 320)}),
    "yolov8n-batch2": ("yolov8n", {"batch": 2, "opset": 12, **SMALL}),
    "yolov10n-topk": ("yolov10n", {"nms": False, **SMALL}),
    "yolov9t": ("yolov9t", SMALL),
    "yolo12n": ("yolo12n", SMALL),
    "yolov3-tinyu": ("yolov3-tiny", SMALL),
    "yolo11n-pose": ("yolo11n-pose", SMALL),
    "yolo26n-pose": ("yolo26n-pose", SMALL),
    "yolo11n-seg": ("yolo11n-seg", SMALL),
}
OTHER_TASKS = ("cls", "obb")
CANDIDATES = 60
"""Scores above 0.25 on the photo."""


def fitted(photo, size):
    """The photo at a size that needs no resizing, which Ultralytics rounds to bytes and we do not."""
    rows, columns = (size, size) if isinstance(size, int) else size
    zoom = min(rows / photo.shape[0], columns / photo.shape[1])
    photo = cv2.resize(photo, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA)
    above, before = (rows - photo.shape[0]) // 2, (columns - photo.shape[1]) // 2
    margins = above, rows - photo.shape[0] - above, before, columns - photo.shape[1] - before
    padded = cv2.copyMakeBorder(photo, *margins, cv2.BORDER_CONSTANT, value=(114, 114, 114))
    return photo, torch.from_numpy(padded[..., ::-1].copy()).permute(2, 0, 1)[None] / 255


def calibrate_scores(_, inputs, output, *, layer):
    gain = 1.5 / output.std((0, 2, 3))
    shift = -gain * output.mean((0, 2, 3))
    logits = (output * gain[:, None, None] + shift[:, None, None]).flatten()
    cut = logits.topk(CANDIDATES // 3 + 1).values[-2:].mean()
    layer.weight *= gain[:, None, None, None]
    layer.bias.copy_(layer.bias * gain + shift - cut - 1.0986)


@torch.no_grad()
def seed(network, image):
    """Normalise every layer on the photo, so that signals neither die out nor saturate."""
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
            layer.weight.uniform_(0.4, 0.8)
            layer.bias.uniform_(0.3, 1.0)  # near-linear, or rounding errors would grow with each layer
    for name, branches in network.model[-1].named_children():
        for branch in branches if name.endswith(("cv2", "cv3")) else ():
            last = branch[-1]
            if name.endswith("cv3"):
                last.register_forward_hook(lambda *a, layer=last: calibrate_scores(*a, layer=layer))
            elif last.out_channels > 4:
                last.weight *= 4
                last.bias.copy_(torch.linspace(2, -4, last.out_channels // 4).repeat(4))
    network.train()(image)
    for layer in network.eval().modules():
        layer._forward_hooks.clear()


def export(folder, photo, name):
    architecture, options = EXPORTS[name]
    options = {"imgsz": 640, **options}
    photo, image = fitted(photo, options["imgsz"])
    torch.manual_seed(0)
    model = ultralytics.YOLO(f"{architecture}.yaml")
    seed(model.model, image)
    model.model.names = {index: f"class {index}" for index in model.model.names}
    path = shutil.move(model.export(format="onnx", **options), folder / f"{name}.onnx")
    cv2.imwrite(str(folder / f"{name}.png"), photo)
    photos = [photo] * options.get("batch", 1)
    # Its default overlap differs between releases.
    found = ultralytics.YOLO(path, task=model.task).predict(photos, imgsz=options["imgsz"], iou=0.7)[0]
    if found.keypoints:
        (folder / f"{name}.keypoints").write_text(json.dumps(found.keypoints.data.tolist()))
    rows = [[found.names[int(label)], score, *box] for *box, score, label in found.boxes.data.tolist()]
    (folder / f"{name}.json").write_text(json.dumps(rows))


def main(folder, photo, *names):
    folder, photo = Path(folder).resolve(), cv2.imread(photo)
    folder.mkdir(exist_ok=True)
    ultralytics.settings.update(sync=False)
    os.chdir(SCRATCH.name)
    for name in names or EXPORTS:
        export(folder, photo, name)
    (folder / "refused").mkdir(exist_ok=True)
    for task in OTHER_TASKS:
        path = ultralytics.YOLO(f"yolo11n-{task}.yaml").export(format="onnx", imgsz=64)
        shutil.move(path, folder / "refused" / path)


if __name__ == "__main__":
    main(*sys.argv[1:])
