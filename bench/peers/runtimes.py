"""Each peer opens a network file with its best settings, as a function of arrays."""

import os
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from detect.arrays import Array

type Run = Callable[..., Sequence[Array]]
CORES = len(os.sched_getaffinity(0))


class NetworkFile(NamedTuple):
    path: Path
    inputs: Sequence[str]
    outputs: Sequence[str]


def _require_bfloat16() -> None:
    if not {"avx512_bf16", "amx_bf16", "bf16"} & set(Path("/proc/cpuinfo").read_text().split()):
        raise ValueError("this processor has no bfloat16 instructions")


def ncnn_network(path: Path, bfloat16: bool = False) -> Any:
    import ncnn

    net = ncnn.Net()
    net.opt.num_threads = CORES
    for option in ("bf16_packed", "bf16_storage", "fp16_arithmetic", "fp16_packed", "fp16_storage"):
        setattr(net.opt, f"use_{option}", bfloat16 and option.startswith("bf16"))
    if net.load_param(str(path)) or net.load_model(str(path.with_suffix(".bin"))):
        raise ValueError("ncnn cannot load the network")
    return net


def open_ncnn(file: NetworkFile, bfloat16: bool = False) -> Run:
    import ncnn

    if bfloat16:
        _require_bfloat16()
    net = ncnn_network(file.path, bfloat16)

    def run_one(arrays: Sequence[Array]) -> list[Array]:
        extractor = net.create_extractor()
        for index, array in enumerate(arrays):
            extractor.input(f"in{index}", ncnn.Mat(array).clone())  # which aligns its channels
        return [np.asarray(extractor.extract(f"out{index}")[1]) for index in range(len(file.outputs))]

    def run(*arrays: Array) -> list[Array]:
        results = [run_one(photo) for photo in zip(*arrays, strict=True)]
        return [
            parts[0][None] if len(parts) == 1 else np.stack(parts) for parts in zip(*results, strict=True)
        ]

    return run


def open_onnxruntime(file: NetworkFile) -> Run:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = CORES
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(file.path, options, ["CPUExecutionProvider"])
    return lambda *arrays: session.run(file.outputs, dict(zip(file.inputs, arrays, strict=True)))


def open_openvino(file: NetworkFile, bfloat16: bool = False) -> Run:
    if bfloat16:
        _require_bfloat16()
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # so that it reports to nobody
    import openvino

    options = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "bf16" if bfloat16 else "f32",
        "INFERENCE_NUM_THREADS": CORES,
    }
    request = openvino.Core().compile_model(file.path, "CPU", options).create_infer_request()
    return lambda *arrays: request.infer(arrays, share_inputs=True, share_outputs=True).to_tuple()


def open_opencv(file: NetworkFile, opencl: bool = False) -> Run:
    os.environ["OPENCV_DNN_OPENCL_ALLOW_ALL_DEVICES"] = "1"  # or it falls back to its CPU code
    import cv2

    cv2.setNumThreads(CORES)
    engine = {}
    if opencl and not cv2.__version__.startswith("4."):
        # The new engine would quietly run on the CPU.
        if not hasattr(cv2.dnn, "ENGINE_CLASSIC"):
            raise ValueError(
                f"OpenCV {cv2.__version__} lacks the classic engine, which has the OpenCL target"
            )
        engine["engine"] = cv2.dnn.ENGINE_CLASSIC
    net = cv2.dnn.readNet(str(file.path), **engine)
    net.enableWinograd(True)
    if opencl:
        if not cv2.ocl.useOpenCL():
            raise ValueError("OpenCV finds no OpenCL device")
        net.setPreferableBackend(cv2.dnn.DNN_BACKEND_OPENCV)
        net.setPreferableTarget(cv2.dnn.DNN_TARGET_OPENCL)

    def run(*arrays: Array) -> Sequence[Array]:
        for name, array in zip(file.inputs, arrays, strict=True):
            net.setInput(array, name)
        return net.forward(file.outputs)

    return run


class Runtime(NamedTuple):
    name: str
    module: str
    open: Callable[[NetworkFile], Run]
    suffix: str = ".onnx"
    is_float32: bool = True


NCNN = Runtime("ncnn", "ncnn", open_ncnn, ".param")
ONNX_RUNTIME = Runtime("ONNX Runtime", "onnxruntime", open_onnxruntime)
OPENVINO = Runtime("OpenVINO", "openvino", open_openvino)
OPENCV = Runtime("OpenCV", "cv2", open_opencv)
OPENCV_OPENCL = Runtime("OpenCV OpenCL", "cv2", partial(open_opencv, opencl=True))
CPU_RUNTIMES = (NCNN, ONNX_RUNTIME, OPENVINO, OPENCV)
BFLOAT16_RUNTIMES = (
    Runtime("ncnn bfloat16", "ncnn", partial(open_ncnn, bfloat16=True), ".param", is_float32=False),
    Runtime("OpenVINO bfloat16", "openvino", partial(open_openvino, bfloat16=True), is_float32=False),
)
