"""The models and photos that rows work on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from bench.harness import ROOT, Contender
from bench.peers.runtimes import Runtime
from bench.work import Work, refuse
from detect.arrays import Pixels
from detect.graph.nms import Nms
from detect.graph.op import Pair
from detect.graph.preprocessing import Preprocessing
from detect.model import Model
from detect.zoo.load import load_model
from detect.zoo.seeded import with_seeded_weights

FAMILIES = {
    "yolox-nano": "yolox_nano.onnx",
    "v5-lite": "v5Lite-e-sim-320.onnx",
    "yolov6n": "yolov6n.onnx",
    "yolov7-tiny": "yolov7-tiny.onnx",
    "yolov8n-int8": "yolov8n_int8.onnx",
    "yolo11n-pose": "yolo11n-pose.onnx",
    "nanodet": "nanodet_m.onnx",
    "nanodet-plus": "nanodet-plus-m_416.onnx",
    "picodet-xs": "picodet_xs_320_lcnet_postprocessed.onnx",
    "damo-yolo-t": "damoyolo-t.onnx",
    "fastestdet": "FastestDet.onnx",
    "scrfd-500m": "scrfd_500m_kps.onnx",
    "yunet": "yunet_s_dynamic.onnx",
    "yolov8-face": "yolov8-lite-t.onnx",
    "yolov5-plates": "y5fu_320x_sim.onnx",
}
TRANSFORMERS = ("detr-resnet-50", "rt-detr-r18", "d-fine-n", "rf-detr-nano", "yolos-tiny")
FILES = {
    **FAMILIES,
    **{name: f"{name}.onnx" for name in TRANSFORMERS},
    "yolov2": "yolov2.cfg",
    "yolov2-tiny": "yolov2-tiny.cfg",
    "yolov3": "yolov3.cfg",
    "yolov3-tiny": "yolov3-tiny.cfg",
    "yolov4": "yolov4.cfg",
    "yolov4-tiny": "yolov4-tiny.cfg",
    "yolo-fastest": "yolo-fastest-1.1.cfg",
    "ssd300": "ssd300_vgg_voc_deploy.prototxt",
    "mobilenet-ssd": "MobileNetSSD_deploy.prototxt",
    "faster-rcnn-zf": "frcnn_ZF_end2end.prototxt",
    "yolov8n": "yolov8n.onnx",
    "yolo11n": "yolo11n.onnx",
    "yolo11n-dynamic": "yolo11n-dynamic.onnx",
}
BUILT_IN = ("builtin-yolo", "builtin-ssd", "builtin-rcnn")


@dataclass(frozen=True)
class Inputs:
    models: Sequence[Path]
    photo: Path
    peers: str
    """The Python that has the peers."""
    device: str
    folder: Path = ROOT / "examples"

    def peer(self, runtime: Runtime, export: Callable[[], Callable[[], Work]]) -> Contender:
        """`export` writes the runtime's files, and returns the set-up that opens them."""
        try:
            setup = export()
        except NotImplementedError as error:
            setup = partial(refuse, str(error))
        return Contender(runtime.name, setup, runtime.module, self.peers, runtime.is_float32)

    def file(self, model: str) -> Path:
        for folder in self.models:
            for path in sorted(folder.rglob(FILES[model])):
                return path.resolve()
        raise FileNotFoundError(f"no folder given to --models has {FILES[model]}")

    def model(self, name: str, size: Pair | None) -> Model:
        """With seeded weights if it has none, and plain overlap in NMS, which is all that peers have."""
        source = name if name in BUILT_IN else self.file(name)
        model = load_model(source, imgsz=size, weights="if_present")
        model = model if model.has_weights else with_seeded_weights(model)
        nms = model.nms
        assert isinstance(nms.op, Nms)
        plain = replace(nms, op=replace(nms.op, diou_beta=None))
        nodes = [plain if node is nms else node for node in model.graph.nodes]
        return replace(model, graph=model.graph.rebuilt(nodes))

    def photos(self, count: int, crowded: bool, sized_for: Preprocessing | None) -> list[Pixels]:
        """Different photos of one size. A crowded one is sixteen copies side by side."""
        photo = cv2.imread(str(self.photo))
        if photo is None:
            raise FileNotFoundError(f"{self.photo} is not a photo")
        if crowded:
            photo = cv2.resize(np.tile(photo, (4, 4, 1)), None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        if sized_for:
            photo = cv2.resize(photo, sized_for.place(*photo.shape[:2]).canvas[::-1])
        return [np.roll(photo, 7 * index, 1) for index in range(count)]
