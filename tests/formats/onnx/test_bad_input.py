"""Files that must end in a clear message."""

import pickle

import numpy as np
import onnx
import pytest

from detect.errors import ModelError
from detect.zoo.load import load_model
from tests.formats.onnx.building import (
    Net,
    anchor_free,
    built_in_nms,
    described,
    features,
    saved,
    with_objectness,
)


def refused(model, folder, message, **options):
    with pytest.raises(ModelError, match=message):
        load_model(saved(model, folder), **options)


def detector(**metadata):
    net = Net()
    return described(net, anchor_free(net), **metadata)


def test_one_message_lists_every_unsupported_op(tmp_path):
    net = Net()
    x = net.Fancy(net.Erf(net.Erf(net.Floor("images"))), domain="com.example")
    model = net.model(net.Add(net.Softplus(x), net.Ceil(1.5)))
    refused(model, tmp_path, r"lacks: Erf, Floor, Softplus, com\.example\.Fancy\.$")


@pytest.mark.parametrize(
    ("task", "called"),
    [
        ("classify", "classifier"),
        ("obb", "oriented"),
        ("depth", "depth"),
    ],
)
def test_other_tasks(tmp_path, task, called):
    refused(detector(task=task), tmp_path, f"This is an? {called}")


@pytest.mark.parametrize("metadata", [{}, {"stride": 32, "names": ["a", "b"]}])
def test_other_tasks_that_do_not_name_themselves(tmp_path, metadata):
    net = Net()
    logits = net.Flatten(net.GlobalAveragePool(net.conv("images", 3, 2)))
    refused(net.model(logits, **metadata), tmp_path, "classifier")
    masks = net.conv("images", 3, 2)
    refused(net.model(masks), tmp_path, "segmentation")


def test_keypoints_are_never_read_as_classes(tmp_path):
    net = Net()
    predictions = anchor_free(net, "odd")
    output = net.Concat(predictions, predictions, axis=1)
    refused(described(net, output), tmp_path, "not boxes with a score for each class")
    refused(net.model(output), tmp_path, "no family that detect knows")


def test_nms_that_ignores_classes(tmp_path):
    net = Net()
    refused(
        described(net, built_in_nms(net, anchor_free(net, corners=True), 0.5, agnostic=True)),
        tmp_path,
        "agnostic",
    )


def test_a_checkpoint_is_never_unpickled(tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "sprung").touch, ()

    (tmp_path / "best.pt").write_bytes(pickle.dumps(Trap()))
    with pytest.raises(ModelError, match=r"yolo export model=.*best\.pt format=onnx"):
        load_model(tmp_path / "best.pt")
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize(
    ("location", "offset", "message"),
    [
        ("../outside.bin", "0", "outside its folder"),
        ("{root}/outside.bin", "0", "outside its folder"),
        ("link.bin", "0", "outside its folder"),
        ("absent.bin", "0", "is not in"),
        ("loop.bin", "0", "is not in"),
        ("", "0", "is not in"),
        ("a\0b", "0", "damaged"),
        ("inside.bin", "-4", "damaged"),
        ("inside.bin", "9999", "cut short"),
    ],
)
def test_external_data_stays_in_the_folder(tmp_path, location, offset, message):
    folder = tmp_path / "model"
    folder.mkdir()
    for path in (tmp_path / "outside.bin", folder / "inside.bin"):
        path.write_bytes(bytes(10_000))
    (folder / "link.bin").symlink_to(tmp_path / "outside.bin")
    (folder / "loop.bin").symlink_to(folder / "loop.bin")
    model = detector()
    tensor = model.graph.initializer[0]
    tensor.ClearField("raw_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value=location.format(root=tmp_path))
    tensor.external_data.add(key="offset", value=offset)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(ModelError, match=message):
        load_model(folder / "model.onnx")


@pytest.mark.parametrize(
    "content", [b"not a model", detector().SerializeToString()[:5000]], ids=["text", "cut"]
)
def test_a_file_that_does_not_parse(tmp_path, content):
    (tmp_path / "model.onnx").write_bytes(content)
    with pytest.raises(ModelError, match="not an ONNX model, or is cut short"):
        load_model(tmp_path / "model.onnx")


def test_a_fixed_size_cannot_change(tmp_path):
    refused(detector(), tmp_path, "exported for a size of 48×32, so it cannot run at 64×64", imgsz=(64, 64))


@pytest.mark.parametrize("names", ["{0: 'a'", "__import__('os')", "{1: 'a'}", "[" * 999, "7", "{[]: 1}"])
def test_damaged_names(tmp_path, names):
    refused(detector(names=names), tmp_path, "'names' is damaged")


def test_too_few_names(tmp_path):
    net = Net()
    refused(described(net, with_objectness(net), names=["a", "b"]), tmp_path, "names 2 classes, but scores 3")
    refused(detector(names=["a"]), tmp_path, "1×7×30 is not boxes with a score for each class")


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda net: net.Add("images", net.ConstantOfShape([1 << 20, 1 << 20])), "the limit is"),
        (lambda net: net.Add("images", net.Range(0, 1 << 40, 1)), "the limit is"),
        (lambda net: net.Add("images", net.Range(0, 9, 0)), "malformed"),
        (lambda net: net.Tile("images", [1, 1, 1 << 40, 1]), "the limit is"),
        (lambda net: net.Pad("images", [0, 0, 0, 1 << 40, 0, 0, 0, -(1 << 40)], mode="edge"), "cuts off"),
        (lambda net: net.Pad("images", [0, 0, 0, 1 << 40, 0, 0, 0, 0]), "the limit is"),
        (lambda net: net.Resize("images", "", [1, 1, 1e5, 1]), "the limit is"),
        (lambda net: net.Resize("images", "", [1, 1, np.nan, 1]), "malformed"),
        (lambda net: net.Expand("images", [1] * 60), "malformed"),
        (lambda net: net.Gather("images", [48], axis=3), "outside an axis of 48"),
        (lambda net: net.conv("images", 4, 4), "weights for 4 input channels"),
        (lambda net: net.conv("images", 3, 4, dilations=[1.5, 1.0]), "unusable 'dilations'"),
        (lambda net: net.Relu("images", leak=2), "attribute 'leak'"),
        (lambda net: net.Relu("images", x=2), "malformed"),
        (lambda net: net.Relu("nothing"), "reads 'nothing'"),
        (lambda net: net.Relu("self", name="self"), "in a circle"),
        (lambda net: net.Conv("images", features(net)[0]), "computes its 'weights' from the photo"),
        (lambda net: net.Cast("images", to=7), "into integers"),
    ],
)
def test_malformed_nodes(tmp_path, build, message):
    net = Net()
    refused(described(net, build(net)), tmp_path, message)
