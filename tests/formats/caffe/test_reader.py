from zipfile import ZipFile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from detect.errors import ModelError
from detect.formats.caffe import read
from detect.formats.config import Config
from detect.graph.preprocessing import IMAGE
from tests import reference
from tests.engine import noise
from tests.formats.caffe.writing import (
    INPUT,
    RAW_PIXELS,
    caffemodel,
    conv,
    filters,
    head_weights,
    layer,
    load,
    ssd_head,
)

BODY = conv("c", "data", 5, "kernel_size: 3 stride: 2") + layer("relu", "ReLU", "c", top="c")
HEAD = ssd_head("c")
TEXT = INPUT + BODY + HEAD
WEIGHTS = {"c": filters(5, 3, 3, 3)} | head_weights(5)


def tensors(model):
    return reference.run(model.graph, {IMAGE: noise(1, 3, 11, 14)})


def result(model):
    return reference.kept_rows(tensors(model))


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    rows = result(load(tmp_path_factory.mktemp("clean"), TEXT, WEIGHTS))
    assert len(rows) > 5
    return rows


SAME_NETWORK = {
    "windows": "\ufeff" + TEXT.replace("\n", "\r\n"),
    "punctuation": TEXT.replace('"', "'").replace(" {", ": {").replace(" top", "; # it's a } comment\n top"),
    "lists": TEXT.replace("order: 0 order: 2 order: 3 order: 1", "order: [0, 2, 3]"),
    "numbers": TEXT.replace("0.1", "1e-1f").replace("CENTER_SIZE", "2").replace("true", "True"),
    "input_dim": 'input: "data" input_dim: 10 input_dim: 3 input_dim: 11 input_dim: 14 ' + BODY + HEAD,
    "input layer": layer("in", "Input", "", "input_param { shape { dim: [1, 3, 11, 14] } }", "data")
    + BODY
    + HEAD,
    "old layers": TEXT.replace("layer {", "layers {")
    .replace('"Convolution"', "CONVOLUTION blobs_lr: 1")
    .replace('"ReLU"', "18"),
    "phases": INPUT
    + BODY
    + layer("a", "TanH", "c", "include { phase: TRAIN }", "c")
    + layer("b", "TanH", "c", "exclude { phase: TEST }", "c")
    + layer("d", "TanH", "c", 'include { phase: TEST stage: "val" } include { min_level: 1 }', "c")
    + HEAD,
    "shared names": INPUT + BODY + 3 * layer("image", "ReLU", "c", top="c") + HEAD,
    "unneeded layers": TEXT + layer("extra", "Mystery", "c") + conv("unstored", "c", 7),
    "in place after a reader": TEXT + layer("late", "TanH", "c", top="c"),
    "split and dropout": INPUT
    + BODY
    + layer("s", "Split", "c", 'top: "t"')
    + layer("drop", "Dropout", "t")
    + ssd_head("drop"),
}


@pytest.mark.parametrize("text", SAME_NETWORK.values(), ids=SAME_NETWORK)
def test_spellings_of_one_network(tmp_path, clean, text):
    np.testing.assert_array_equal(result(load(tmp_path, text, WEIGHTS)), clean)


@pytest.mark.parametrize("style", ["old", "unpacked", "doubles"])
def test_styles_of_caffemodel(tmp_path, clean, style):
    stored = caffemodel(WEIGHTS | {"surplus": [noise(2)]}, style)
    np.testing.assert_array_equal(result(load(tmp_path, TEXT, stored)), clean)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("order", "CF")
def test_weights_from_npz(tmp_path, save, order):
    halves = {name: [array.astype(np.float16, order) for array in arrays] for name, arrays in WEIGHTS.items()}
    expected = result(load(tmp_path, TEXT, halves))
    archive = tmp_path / "net.npz"
    save(archive, **{f"{name}/{i}": a for name, arrays in halves.items() for i, a in enumerate(arrays)})
    np.testing.assert_array_equal(result(read(tmp_path / "net.prototxt", archive, RAW_PIXELS)), expected)
    flipped = bytearray(archive.read_bytes())
    flipped[flipped.index(b"PK\x03\x04", 1) - 4] ^= 1
    archive.write_bytes(flipped)
    with pytest.raises(ModelError, match="is damaged"):
        read(tmp_path / "net.prototxt", archive, RAW_PIXELS)
    with ZipFile(archive, "w") as damaged:
        damaged.writestr("c/0.npy", b"\x93NUMPY\x01\x00\x08\x00{'shape'")
    with pytest.raises(ModelError, match="Layer 'c' has damaged weights"):
        read(tmp_path / "net.prototxt", archive, RAW_PIXELS)
    archive.write_bytes(archive.read_bytes()[:-30])
    with pytest.raises(ModelError, match="cut short"):
        read(tmp_path / "net.prototxt", archive, RAW_PIXELS)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (TEXT.replace("ReLU", "Swirl"), r"net.prototxt, line 3: Layer 'relu' has type 'Swirl'"),
        (TEXT.replace("stride: 2", "stride: 2\nhole: 2"), "Layer 'c' has 'hole' on line 3"),
        (TEXT.replace("stride: 2", "axis: 2"), "'axis' on line 2 to be 1"),
        (TEXT.replace("stride: 2", "stride: two"), "'stride' on line 2 to be a number"),
        (TEXT.replace("stride: 2", "stride: 0"), "line 2: Layer 'c' needs sizes and strides"),
        (TEXT.replace("stride: 2", "num_output: 5"), "'num_output' on line 2 to be given once"),
        (TEXT.replace("num_output: 5", ""), "needs 'num_output'"),
        (TEXT.replace("num_output: 5", "num_output: 2000000000"), "beyond the limit"),
        (TEXT.replace("kernel_size: 3", "kernel_size: 30"), "too small"),
        (TEXT.replace('bottom: "data"', 'bottom: "dada"', 1), "reads 'dada', which no earlier layer makes"),
        (TEXT.replace("min_size: 5", "min_size: 5 max_size: 9"), "do not go with priors"),
        (TEXT.replace("num_classes: 3", "num_classes: 2"), "do not go with scores"),
        (TEXT.replace("dim: 3 dim: 11", "dim: 4 dim: 11"), "not an image"),
        (TEXT.replace('"ReLU"', '"Python" python_param { module: "mine" }'), "Python code from 'mine'"),
        (TEXT.replace("dim: 0 dim: -1", "dim: 2 dim: -1"), "do not go with scores"),
        (
            INPUT + BODY + layer("d", "Concat", "c c", "concat_param { axis: 0 }") + ssd_head("d"),
            "a batch of 2",
        ),
        (INPUT + BODY + layer("d", "Eltwise", "c " * 9000) + ssd_head("d"), "past 8192 operations"),
        (INPUT + BODY, "no detection head"),
        (layer("data", "AnnotatedData", "") + BODY + HEAD, "Give the deploy prototxt"),
        (TEXT + HEAD.replace('name: "out"', 'name: "too"'), "has the heads 'out', 'too'"),
        (TEXT[:-3], "ends before the block on line 13 is closed"),
        (TEXT + "}", "'}' on line 14, where a field's name should be"),
        ("[net]\nwidth=416", "on line 1"),
        ("name: 'solver'", "has no layers"),
        ("a {" * 1000, "more than 32 deep"),
    ],
    ids=lambda value: value[-30:],
)
def test_bad_networks_are_refused(tmp_path, text, problem):
    with pytest.raises(ModelError, match=problem):
        load(tmp_path, text)


@pytest.mark.parametrize(
    ("weights", "problem"),
    [
        (head_weights(5), "Layer 'c' has no weights"),
        (WEIGHTS | {"conf": filters(81, 5, 1, 1)}, "needs weights of 3×5×1×1 and 3, but .* 81×5×1×1 and 81"),
        (WEIGHTS | {"c": WEIGHTS["c"][:1]}, "needs weights of 5×3×3×3 and 5"),
        (caffemodel(WEIGHTS)[:-3], "cut short"),
        (
            caffemodel(WEIGHTS).replace(b"\x05\x03\x03\x03", b"\x05\x03\x03\x04"),
            "Layer 'c' has damaged weights",
        ),
        (b"\x0a\x01x", "holds no weights"),
    ],
    ids=range(6),
)
def test_bad_weights_are_refused(tmp_path, weights, problem):
    with pytest.raises(ModelError, match=problem):
        load(tmp_path, TEXT, weights)


def test_preprocessing_comes_from_the_input_layer_alone(tmp_path):
    transform = "transform_param { mean_value: [1, 2, 3] scale: 0.5 }"
    source = layer("data", "Input", "", "input_param { shape { dim: [1, 3, 11, 14] } }" + transform)
    stated = load(tmp_path, source + BODY + HEAD, settings=Config()).preprocessing
    assert (stated.size, stated.channels, stated.mean, stated.scale) == (
        (11, 14),
        "bgr",
        (1, 2, 3),
        (0.5,) * 3,
    )
    with pytest.raises(ModelError, match="Give --mean and --scale"):
        load(tmp_path, TEXT.replace('top: "out"', 'top: "out" ' + transform), settings=Config())


def test_labels_aliases_and_size(tmp_path):
    model = load(
        tmp_path,
        TEXT,
        settings=replace(RAW_PIXELS, names=("nothing", "cat", "dog"), options={"mean": 0, "imgsz": (21, 9)}),
    )
    assert model.labels == ("cat", "dog")
    assert model.aliases["c"] == "relu"
    assert model.graph.shapes["priors"] == (1, 2, 4 * 10 * 4)


def test_a_batch_written_into_a_reshape_is_noticed(tmp_path):
    assert load(tmp_path, TEXT).batches
    assert not load(tmp_path, TEXT.replace("dim: 0", "dim: 1")).batches


def test_prior_sizes_are_truncated(tmp_path):
    model = load(tmp_path, TEXT.replace("min_size: 5", "min_size: 30.7 img_size: 100 step_h: 3 step_w: 4"))
    np.testing.assert_allclose(tensors(model)["priors"][0, 0, :4], [-0.13, -0.135, 0.17, 0.165], rtol=1e-6)


def test_pooling_rounds_up_unless_told(tmp_path):
    for setting, size in (("", (6, 7)), ("round_mode: FLOOR", (5, 7)), ("ceil_mode: false", (5, 7))):
        pooling = layer("c", "Pooling", "data", f"pooling_param {{ kernel_size: 2 stride: 2 {setting} }}")
        assert load(tmp_path, INPUT + pooling + HEAD).graph.shapes["c"][2:] == size


def region(name, source):
    anchors = "region_param { classes: 2 anchor_width: 1 anchor_height: 2 nms_threshold: 0.6 }"
    return conv(f"{name}_map", source, 7) + layer(name, "Region", f"{name}_map", anchors)


def test_output_picks_a_head(tmp_path):
    text = TEXT + region("fine", "data") + region("coarse", "c") + layer("yolo", "Concat", "fine coarse")
    model = load(tmp_path, text, settings=replace(RAW_PIXELS, output="yolo"))
    assert model.graph.shapes["yolo"] == (1, 11 * 14 + 5 * 6, 7)
    assert (model.nms.op.iou, model.labels) == (0.6, ("0", "1"))
    assert "loc" not in model.graph.shapes
    with pytest.raises(ModelError, match="Its heads are 'out', 'fine', 'coarse', 'yolo'"):
        load(tmp_path, text, settings=replace(RAW_PIXELS, output="c"))


def test_regions_join_only_by_rows(tmp_path):
    with pytest.raises(ModelError, match="on axis 1"):
        load(
            tmp_path, INPUT + region("r", "data") + layer("yolo", "Concat", "r r", "concat_param { axis: 2 }")
        )


WORDS = st.sampled_from(
    ["", "-1", "0", "1", "7", "1e9", "2147483647", "nan", "{", "}", '"c"', '"out"', '"Slice"']
)


@given(st.dictionaries(st.integers(0, len(TEXT.split(" ")) - 1), WORDS, min_size=1, max_size=2))
def test_any_edit_loads_or_is_refused(tmp_path_factory, edits):
    text = " ".join(edits.get(index, word) for index, word in enumerate(TEXT.split(" ")))
    try:
        model = load(tmp_path_factory.mktemp("edit"), text, WEIGHTS)
    except ModelError as error:
        assert "net.prototxt" in str(error) or "input size" in str(error)
    else:
        assert model.graph.shapes[model.nms.inputs[0]][-1] == 4
