import shutil

import pytest

from detect.errors import ModelError
from detect.formats.config import Config
from detect.zoo.load import load_model
from tests.small_darknet import CFG, result, write_model

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1384268\n"


@pytest.fixture
def weights(tmp_path):
    return write_model(tmp_path)


def test_either_file_finds_the_other(weights):
    cfg = weights.with_suffix(".cfg")
    model = load_model(weights)
    assert (model.name, model.files, model.labels) == ("small", (weights, cfg), ("0", "1"))
    assert result(load_model(str(cfg))) == result(model)


def test_the_same_stem_wins(tmp_path, weights):
    write_model(tmp_path, "other", CFG.replace("filters=8", "filters=16"))
    (tmp_path / "other.names").write_text("x\ny")
    (tmp_path / "small.names").write_text("cat\ndog")
    assert load_model(weights).labels == ("cat", "dog")


def test_the_only_file_of_a_kind_is_taken(tmp_path, weights):
    (tmp_path / "obj.names").write_text("cat\ndog")
    (tmp_path / "._small.cfg").write_bytes(b"\0\5")
    assert load_model(weights.rename(tmp_path / "small_best.WEIGHTS")).labels == ("cat", "dog")


def test_a_choice_of_companions_is_left_to_the_user(tmp_path, weights):
    weights = weights.rename(tmp_path / "last.weights")
    shutil.copy(tmp_path / "small.cfg", tmp_path / "other.cfg")
    for name in ("a", "b"):
        (tmp_path / f"{name}.names").write_text(f"{name}\nz")
    with pytest.raises(ModelError, match=r"other\.cfg and small\.cfg.*--network"):
        load_model(weights)
    with pytest.raises(ModelError, match=r"a\.names and b\.names.*--names"):
        load_model(weights, network=tmp_path / "small.cfg")
    chosen = {"network": tmp_path / "small.cfg", "names": tmp_path / "b.names"}
    assert load_model(weights, **chosen).labels == ("b", "z")


def test_a_network_alone_serves_only_when_weights_are_optional(tmp_path, weights):
    cfg = tmp_path / "wide.cfg"
    cfg.write_text(CFG.replace("filters=8", "filters=16"))
    assert not load_model(cfg, weights="if_present").has_weights
    assert load_model(tmp_path / "small.cfg", weights="if_present").has_weights
    weights.unlink()
    with pytest.raises(ModelError, match=r"no \.weights file beside it"):
        load_model(cfg)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("small.weights", b"\n<!DOCTYPE html><html>", "is a web page"),
        ("small.weights", LFS_POINTER, "is a Git LFS pointer"),
        ("small.weights", b"", "is empty"),
        ("small.caffemodel", LFS_POINTER, "is a Git LFS pointer"),
        ("small.onnx", b"<html lang=en>", "is a web page"),
        ("small.cfg", b"<!doctype html>", "is a web page"),
        ("yolov8n.pt", b"PK\3\4", "PyTorch checkpoint. Export it to ONNX"),
        ("photo.jpg", b"\xff\xd8", "not a kind of model"),
    ],
)
def test_other_files_under_a_models_name_are_called_what_they_are(tmp_path, weights, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ModelError, match=message):
        load_model(tmp_path / name)


def test_what_is_not_there_is_named(tmp_path, weights):
    for model, message in [
        ("yolo3-tiny", "Did you mean yolov3-tiny?"),
        (tmp_path / "gone.weights", "gone.weights does not exist"),
        ("yolov8n.pt", "yolov8n.pt does not exist"),
        (tmp_path, "is a folder"),
        ("x" * 5000, "Cannot load|no file or model"),
    ]:
        with pytest.raises(ModelError, match=message):
            load_model(model)
    (tmp_path / "deploy.prototxt").write_text("name: 'x'")
    with pytest.raises(ModelError, match="different formats"):
        load_model(weights, network=tmp_path / "deploy.prototxt")


@pytest.mark.parametrize(
    "content", ["cat\nbig dög", "\ufeffcat\r\nbig dög\r\n", "cat \nbig dög\n\n \n", "cat\rbig dög"]
)
def test_names_files_as_people_save_them(weights, content):
    weights.with_suffix(".names").write_bytes(content.encode())
    assert load_model(weights).labels == ("cat", "big dög")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"cat\ndog\nbird", "small.names names 3 classes, but the model has 2"),
        (b"cat,dog", "names 1 class, but the model has 2"),
        (b"cat\n\ndog", "no name for class 1"),
        ("cat\ndög".encode("latin-1"), "save it as UTF-8"),
        (b"cat\n" * (2 << 20), "too large"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_names_files_that_do_not_fit(weights, content, message):
    weights.with_suffix(".names").write_bytes(content)
    with pytest.raises(ModelError, match=message):
        load_model(weights)


@pytest.mark.parametrize("names", [("cat", "dog"), ("background", "cat", "dog"), ("fond", "cat", "dog")])
def test_a_background_line_is_optional(names):
    assert Config(names=names).labels(2, background=0) == ("cat", "dog")


def test_a_background_line_does_not_stand_in_for_a_class():
    with pytest.raises(ModelError, match="names 1 class, but the model has 2"):
        Config(names=("__background__", "cat")).labels(2, background=0)


def test_a_models_own_names_beat_a_file_that_is_merely_nearby():
    assert Config(names=("a",), names_are_guessed=True).labels(1, stated=["own"]) == ("own",)
    assert Config(names=("a",)).labels(1, stated=["own"]) == ("a",)


def test_published_caffe_weights_are_recognised_under_any_name(tmp_path, real_models):
    (source,) = (real_models / "res10-face").glob("*.caffemodel")
    shutil.copy(source.parent / "deploy.prototxt", tmp_path)
    weights = tmp_path / "mine.caffemodel"
    weights.write_bytes(data := source.read_bytes())
    assert load_model(weights).preprocessing.mean == (104, 177, 123)
    assert load_model(weights, mean=(1, 2, 3)).preprocessing.mean == (1, 2, 3)
    middle = len(data) // 2
    weights.write_bytes(data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :])
    with pytest.raises(ModelError, match="--mean and --scale"):
        load_model(weights)
