"""Published weights get the anchors and priors that they were trained with."""

import io
import re
import tarfile

import numpy as np
import pytest
from msgspec.structs import replace

from detect.graph.ssd import PriorBox
from detect.graph.yolo import Region
from detect.zoo import manifest
from detect.zoo.load import load_model
from detect.zoo.named import download_model, list_models

TRAINED_ANCHORS = [((81, 82), (135, 169), (344, 319)), ((23, 27), (37, 58), (81, 82))]
SSD300 = "VGG_VOC0712Plus_SSD_300x300_ft_iter_160000"


def ops(model, kind):
    return [node.op for node in model.graph.nodes if isinstance(node.op, kind)]


@pytest.fixture
def yolov3_tiny(real_models, models_folder):
    """The real files, in the models folder."""
    models_folder.mkdir()
    (models_folder / "yolov3-tiny.weights").symlink_to(real_models / "yolov3-tiny/yolov3-tiny.weights")
    cfg = models_folder / "yolov3-tiny.cfg"
    cfg.write_bytes((real_models / "yolov3-tiny" / cfg.name).read_bytes())
    return cfg


def spoil_mask(cfg):
    cfg.write_bytes(cfg.read_bytes().replace(b"mask = 1,2,3", b"mask = 0,1,2"))


@pytest.mark.parametrize("by_name", [True, False])
def test_yolov3_tiny_gets_its_mask_with_either_cfg(yolov3_tiny, by_name):
    source = "yolov3-tiny" if by_name else yolov3_tiny.with_suffix(".weights")
    right = load_model(source)
    spoil_mask(yolov3_tiny)
    common = load_model(source)
    for model in (right, common):
        assert [op.anchors for op in ops(model, Region)] == TRAINED_ANCHORS
    assert right.assumptions == ()
    (note,) = common.assumptions
    assert "yolov3-tiny.cfg from 0,1,2 to 1,2,3" in note


def test_other_weights_keep_their_mask(yolov3_tiny):
    spoil_mask(yolov3_tiny)
    retrained = bytearray(yolov3_tiny.with_suffix(".weights").read_bytes())
    retrained[-4] ^= 1
    (weights := yolov3_tiny.with_name("mine.weights")).write_bytes(retrained)
    model = load_model(weights)
    weights.unlink()
    assert ops(model, Region)[1].anchors == ((10, 14), (23, 27), (37, 58))
    assert model.assumptions == ()


@pytest.fixture
def prototxts(shared_data):
    """SSD300's network with VOC's prior sizes, and with COCO's."""
    voc = (shared_data / "networks/ssd300_vgg_voc_deploy.prototxt").read_bytes()
    sizes = iter([21, 45, 45, 99, 99, 153, 153, 207, 207, 261, 261, 315])
    return voc, re.sub(rb"(m(?:in|ax)_size: )\S+", lambda match: b"%s%d" % (match[1], next(sizes)), voc)


def test_ssd300_takes_the_prototxt_in_its_archive(prototxts, models_folder, monkeypatch):
    models_folder.mkdir()
    archive = manifest.entries()[manifest.entries()[f"{SSD300}.prototxt"].archive]
    monkeypatch.setitem(manifest.entries(), archive.name, replace(archive, checksum=None, size=None))
    with tarfile.open(models_folder / archive.name, "w:gz") as tar:
        for name, content in (("deploy.prototxt", prototxts[1]), (f"{SSD300}.caffemodel", b"weights")):
            member = tarfile.TarInfo(f"models/VGGNet/VOC0712Plus/SSD_300x300_ft/{name}")
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    network, weights = download_model("ssd300")
    assert (network.read_bytes(), weights.read_bytes()) == (prototxts[1], b"weights")
    weights.unlink()
    model = load_model("ssd300", weights="if_present")
    assert network in model.files
    assert [op.sides[0][0] for op in ops(model, PriorBox)] == [21, 45, 99, 153, 207, 261]
    assert model.assumptions == ()


def test_ssd300_with_vocs_prototxt_is_corrected_and_needs_no_download(prototxts, models_folder, tmp_path):
    models_folder.mkdir()
    (models_folder / "ssd300.prototxt").write_bytes(prototxts[0])
    (coco := tmp_path / "coco.prototxt").write_bytes(prototxts[1])
    model, expected = (load_model(source, weights="if_present") for source in ("ssd300", coco))
    for ours, theirs in zip(ops(model, PriorBox), ops(expected, PriorBox), strict=True):
        np.testing.assert_allclose(ours.sides, theirs.sides)
    (note,) = model.assumptions
    assert "prior sizes in ssd300.prototxt" in note

    (models_folder / f"{SSD300}.caffemodel").write_bytes(b"weights")
    assert download_model("ssd300")[0].name == "ssd300.prototxt"
    assert next(model for model in list_models() if model.name == "ssd300").present
