import pytest

from detect.errors import ModelError
from detect.graph.preprocessing import Preprocessing
from detect.zoo.load import load_model
from tests.small_darknet import CFG, result, write_model

CONFIG = """\
version = 1
network = "files/small.cfg"
weights = "files/small.weights"
labels = ["cat", "dög"]

[input]
width = 96
height = 64
channels = "bgr"
mean = [1, 2, 3.5]
scale = 0.5
fit = "letterbox_rounded"
fill = 114
"""


@pytest.fixture
def config(tmp_path):
    (tmp_path / "files").mkdir()
    write_model(tmp_path / "files")
    path = tmp_path / "mine.toml"
    path.write_bytes(CONFIG.replace("\n", "\r\n").encode("utf-8-sig"))
    return path


def test_a_config_wins_over_the_models_files(config):
    model = load_model(config)
    assert (model.name, model.labels) == ("mine", ("cat", "dög"))
    assert model.preprocessing == Preprocessing(
        (64, 96), "bgr", (1, 2, 3.5), (0.5,) * 3, "letterbox_rounded", 114
    )
    assert model.graph.inputs["image"] == (1, 3, 64, 96)


def test_options_win_over_a_config(config):
    (names := config.with_name("list.txt")).write_text("a\nb")
    model = load_model(config, names=names, imgsz=32, letterbox=False, channels="rgb", mean=0, scale=2)
    assert model.labels == ("a", "b")
    assert model.preprocessing == Preprocessing((32, 32), "rgb", (0, 0, 0), (2, 2, 2), "stretch", 114)
    assert load_model(config, letterbox=True).preprocessing.fit == "letterbox_rounded"


def test_the_least_config_gives_the_same_boxes_as_the_path(config):
    config.with_name("my.names").write_text("a\nb")
    config.write_text('weights = "files/small.weights"\nlabels = "my.names"')
    assert load_model(config).labels == ("a", "b")
    assert result(load_model(config)) == result(load_model(config.parent / "files/small.weights"))


def test_output_picks_one_head(config):
    second = "[route]\nlayers=0\n[conv]\nfilters=6\nactivation=linear\n[region]\nanchors=1,1\nclasses=1"
    (config.parent / "two.cfg").write_text(CFG + second)
    config.write_text('network = "two.cfg"')
    with pytest.raises(ModelError, match="yolo_3 has 2, region_6 has 1"):
        load_model(config, weights="if_present")
    config.write_text('network = "two.cfg"\noutput = "region_6"')
    assert load_model(config, weights="if_present").labels == ("0",)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("version = 1", "version = 2\nnovel = 1", "needs a newer release"),
        ("version = 1", "version = ", "not valid TOML.*line 1"),
        ("version = 1", "a = " + "[" * 5000, "not valid TOML"),
        ("version = 1", "version = " + "9" * 5000, "not valid TOML"),
        ("version = 1", 'output = "head"', "no head called 'head'. Its heads are yolo_3"),
        ("version = 1", "head.kind = 1", "only ONNX and Caffe models"),
        ("labels", "lables", "unknown key 'lables'"),
        ("fill", "pad", r"\[input\]: unknown key 'pad'"),
        ('"cat", ', "", "mine.toml names 1 class, but the model has 2"),
        ('"cat"', "1", "'labels' must be a list of names"),
        ("width = 96", "", "both 'width' and 'height'"),
        ("width = 96", "width = true", "'width' must be a whole number"),
        ("width = 96", "width = 9999999999", "the limit is"),
        ("0.5", "nan", "'scale' must be a number"),
        ("0.5", '"1/255"', "'scale' must be a number"),
        ('"bgr"', '"gray"', "takes three channels"),
        ('"letterbox_rounded"', '["zoom"]', "'fit' must be one of"),
        ('"letterbox_rounded"', '"zoom"', "only Faster R-CNN"),
        ("small.weights", "gone.weights", "gone.weights does not exist"),
        ("small.weights", r"\u0000", "'weights' must be text"),
        (CONFIG, "version = 1", "names no model file"),
    ],
    ids=lambda text: text[:20],
)
def test_mistakes_are_named(config, old, new, message):
    config.write_text(CONFIG.replace(old, new), "utf-8")
    with pytest.raises(ModelError, match=message):
        load_model(config)
