"""Quantised files, made by ONNX Runtime's quantiser or by hand, against what others compute from them."""

from collections import Counter
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx.reference import ReferenceEvaluator

from detect import Detector
from detect.errors import ModelError
from detect.evaluation import evaluate, read_dataset
from detect.formats.onnx import read_backbone
from detect.formats.onnx.file import read_file
from detect.graph.editor import refuse_foreign
from detect.graph.preprocessing import IMAGE
from detect.zoo.load import load_model
from tests.agreement import assert_close
from tests.formats.onnx.building import Net, anchor_free, in_onnxruntime, saved
from tests.reference import run

IMAGES = np.random.default_rng(0).random((1, 3, 32, 48), np.float32)
U8, I8 = np.uint8, np.int8


def computed(path, images=IMAGES):
    (output,) = read_backbone(read_file(path)).outputs.values()
    refuse_foreign([output])
    graph = output.editor.extract([output]).pruned()
    return run(graph, {IMAGE: images})[graph.outputs[0]]


def backbone():
    """It has every op that the quantiser has a form for, and activations that it drops."""
    net = Net()
    x = net.Relu(net.conv("images", 3, 8, 3, 2))
    x = net.Clip(net.conv(x, 8, 8, 3, group=8, gain=8), 0.0, 6.0)
    x = net.Relu(net.Add(x, net.Clip(net.conv(x, 8, 8), -1.0, 1.0)))
    x = net.LeakyRelu(net.conv(net.Pad(x, [0, 0, 1, 1, 0, 0, 1, 1]), 8, 8), alpha=0.1)
    x = net.Mul(x, net.Sigmoid(net.conv(net.GlobalAveragePool(x), 8, 8)))
    window = {"kernel_shape": [2, 2], "strides": [2, 2]}
    x = net.conv(net.Concat(net.MaxPool(x, **window), net.AveragePool(x, **window), axis=1), 16, 4)
    x = net.MatMul(net.Reshape(x, [4, -1]), net.random.normal(0, 0.1, (9 * 13, 12)))
    x = net.Gemm(x, net.random.normal(0, 0.3, (10, 12)), net.random.normal(0, 1, 10), transB=1)
    return net.model(net.Add(x, net.Softmax(x, axis=1)))


def quantised(model, folder, form, activations="QUInt8", weights="QInt8", **options):
    tools = pytest.importorskip("onnxruntime.quantization")
    source, path = saved(model, folder), folder / "quantised.onnx"
    options["weight_type"] = tools.QuantType[weights]
    if form == "dynamic":
        tools.quantize_dynamic(source, path, **options)
        return path
    feeds = ({"images": IMAGES * gain} for gain in (0.7, 1, 1.3))  # so that IMAGES saturate nothing
    reader = SimpleNamespace(get_next=lambda: next(feeds, None))
    form, activations = tools.QuantFormat[form], tools.QuantType[activations]
    tools.quantize_static(source, path, reader, form, activation_type=activations, **options)
    return path


@pytest.mark.parametrize(
    ("form", "options", "tolerance"),
    [
        ("QDQ", {"activations": "QUInt16"}, 1e-3),  # too fine to hide any mistake
        ("QDQ", {"activations": "QUInt16", "per_channel": True}, 1e-3),
        ("QDQ", {"activations": "QInt8", "extra_options": {"ActivationSymmetric": True}}, 0.04),
        ("QDQ", {"weights": "QUInt8", "extra_options": {"AddQDQPairToWeight": True}}, 0.04),
        ("QOperator", {"weights": "QUInt8"}, 0.04),
        ("QOperator", {"per_channel": True, "reduce_range": True}, 0.04),
        ("dynamic", {"weights": "QUInt8"}, 0.04),
        ("dynamic", {"weights": "QUInt8", "per_channel": True}, 0.04),
    ],
    ids=str,
)
def test_matches_onnxruntime_but_for_its_rounding(tmp_path, form, options, tolerance):
    path = quantised(backbone(), tmp_path, form, **options)
    onnxruntime = pytest.importorskip("onnxruntime")
    as_written = onnxruntime.SessionOptions()  # its optimiser would take a MatMul's input down to 8 bits
    as_written.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    (expected,) = onnxruntime.InferenceSession(path, as_written).run(None, {"images": IMAGES})
    assert_close(computed(path), expected, tolerance)


@pytest.mark.parametrize("form", ["dynamic", "QDQ", "QOperator"])
def test_a_detector_is_recognised_and_fused_as_in_floats(tmp_path, form):
    net = Net()
    model = net.model(anchor_free(net))
    path = quantised(model, tmp_path, form, op_types_to_quantize=["Conv"])

    def kinds(path):
        found = Counter(node.op.kind for node in load_model(path).graph.pruned().nodes)
        return {
            kind: count for kind, count in found.items() if kind != "clip"
        }  # of a map that is all positive

    assert kinds(path) == kinds(tmp_path / "model.onnx")


def test_yolov8n_int8_scores_what_onnxruntime_scores(shared_data):
    """That is with Ultralytics' centred letterbox. With the photo at the top left, ONNX Runtime scores 76.5."""
    voc100 = read_dataset(shared_data / "voc100")
    detector = Detector(shared_data / "published/yolov8n_int8.onnx", conf=voc100.confidence, iou=0.5)
    assert evaluate(detector, voc100).map == pytest.approx(79.7, abs=0.5)


def round_trip(net, x, scale, zero, **layout):
    return net.DequantizeLinear(net.QuantizeLinear(x, scale, zero, **layout), scale, zero, **layout)


def blocks(net):
    weights = net.random.integers(-100, 100, (4, 27), I8)
    weights = net.DequantizeLinear(weights, net.random.random((4, 4)) / 100, block_size=8)
    return net.Conv("images", net.Reshape(weights, [4, 3, 3, 3]))


def trained_with_quantisation(net):
    """Float weights, which saturate. PyTorch reaches zero points and integers through casts."""
    zeros = net.Cast(net.ConstantOfShape([4], value=onnx.numpy_helper.from_array(np.int32([3]))), to=3)
    weights = round_trip(net, net.random.normal(0, 1, (4, 3, 1, 1)), [0.5, 0.1, 0.01, 0.001], zeros, axis=0)
    x = net.Cast(net.QuantizeLinear("images", 1 / 255, net.Identity(U8(0))), to=2)
    return net.Conv(net.DequantizeLinear(x, 1 / 255, U8(0)), weights)


def arithmetic_on_the_integers(net):
    x = net.Pad(net.QuantizeLinear("images", 1 / 255, I8(-128)), [0, 0, 1, 0, 0, 0, 0, 0])
    return net.Add(net.DequantizeLinear(x, 0.5, I8(7)), net.Cast(x, to=1))


def fused_products(net):
    x, scale, zero = net.DynamicQuantizeLinear("images", outputs=3)
    weights, scales = net.random.integers(-60, 60, (48, 5), I8), net.random.random(5) / 50
    fused = {"domain": "com.microsoft"}
    first = net.MatMulIntegerToFloat(x, weights, scale, scales, zero, I8(3), np.arange(5.0), **fused)
    return net.Add(first, net.DynamicQuantizeMatMul("images", weights, scales, **fused))


def test_onnxruntimes_fused_products(tmp_path):
    net, images = Net(), np.rint(IMAGES * 255) / 255
    model = net.model(fused_products(net))
    model.opset_import.add(domain="com.microsoft", version=1)
    assert_close(computed(path := saved(model, tmp_path), images), *in_onnxruntime(path, images))


def test_a_heads_grid_gets_back_the_values_that_rounding_moved(tmp_path):
    net, centres = Net(), np.arange(48.0) + 0.5
    model = net.model(net.Add("images", round_trip(net, centres, 47.5 / 127, I8(0))))
    assert_close(computed(saved(model, tmp_path)), IMAGES + centres, 1e-6)


def dropped_relu(net):
    return round_trip(net, net.conv("images", 3, 4), 1e-5, np.uint16(0))


@pytest.mark.parametrize(
    "build", [blocks, trained_with_quantisation, arithmetic_on_the_integers, dropped_relu]
)
def test_matches_the_standards_reference(tmp_path, build):
    net, images = Net(opset=21), np.rint(IMAGES * 255) / 255
    model = net.model(build(net))
    (expected,) = ReferenceEvaluator(model).run(None, {"images": images})
    assert_close(computed(saved(model, tmp_path), images), expected)


def test_a_model_that_takes_and_gives_integers_is_fed_real_values(tmp_path):
    net = Net(shape=(1, 32, 48, 3))
    x = net.DequantizeLinear(net.Transpose("images", perm=[0, 3, 1, 2]), 1 / 255, I8(-128))
    model = net.model(net.QuantizeLinear(net.Sigmoid(x), 1 / 256, I8(-128)))
    model.graph.input[0].type.tensor_type.elem_type = onnx.TensorProto.INT8
    assert_close(computed(saved(model, tmp_path)), 1 / (1 + np.exp(-IMAGES)))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda net: net.DequantizeLinear(U8([1, 2]), np.nan), "scale that is not a finite number"),
        (lambda net: net.DequantizeLinear(U8([[1, 2]]), [1.0, 2, 3]), "do not fit its channels"),
        (lambda net: net.DequantizeLinear(U8([[1, 2]]), [1.0, 2], block_size=2), "do not fit its blocks"),
        (lambda net: net.QuantizeLinear("images", net.ReduceMax("images")), "computes its scale"),
        (lambda net: net.QLinearConv("images"), "The QLinearConv node that makes"),
        (lambda net: net.QLinearAveragePool("images", channels_last=1), "optimised for one processor"),
    ],
)
def test_what_cannot_be_widened_is_named(tmp_path, build, message):
    net = Net()
    with pytest.raises(ModelError, match=message):
        load_model(saved(net.model(build(net)), tmp_path))


def test_one_small_tensor_cannot_be_widened_without_end(tmp_path):
    net = Net()
    weights = net.named(np.zeros(1 << 16, U8))
    outputs = [net.DequantizeLinear(weights, 0.5) for _ in range(100)]
    with pytest.raises(ModelError, match="past 16 times those that are stored"):
        load_model(saved(net.model(*outputs), tmp_path))


KINDS = "QuantizeLinear DequantizeLinear DynamicQuantizeLinear ConvInteger MatMulInteger QLinearConv QGemm"
KINDS += " QLinearAdd QLinearConcat QLinearSoftmax MatMulIntegerToFloat DynamicQuantizeMatMul Pad Cast Mul Identity"
CONSTANTS = [0.5, 0.0, U8(0), I8([1, 2, 3]), np.ones((3, 3, 1, 1), I8), np.float32([]), True]
ATTRIBUTES = st.dictionaries(
    st.sampled_from(["axis", "block_size", "output_dtype", "to", "opset"]),
    st.sampled_from([-9, 0, 1, 2, 1 << 40, 0.5, "x", [1]]),
    max_size=1,
)
NODES = st.tuples(st.sampled_from(KINDS.split()), st.lists(st.integers(-3, 8), max_size=9), ATTRIBUTES)


@settings(max_examples=200)
@given(st.lists(NODES, min_size=1, max_size=3))
def test_damaged_files_load_or_are_refused(tmp_path_factory, nodes):
    net = Net()
    names = ["", *map(net.named, CONSTANTS), "images"]
    names.append(net.QuantizeLinear("images", 0.5, U8(0)))
    for kind, picks, attributes in nodes:
        names.append(getattr(net, kind)(*(names[pick] for pick in picks), **attributes))
    with pytest.raises(ModelError):  # none of them is a detector
        load_model(saved(net.model(names[-1]), tmp_path_factory.getbasetemp()))
