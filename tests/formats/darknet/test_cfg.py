import pytest
from hypothesis import given
from hypothesis import strategies as st

from detect.errors import ModelError
from detect.zoo.load import load_model
from tests.small_darknet import CFG, result, write_model


def load_cfg(folder, text, **options):
    (folder / "net.cfg").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_model(folder / "net.cfg", **options, weights="if_present")


@pytest.mark.parametrize(
    "saved",
    [
        CFG.replace("batch=1", "batch=64\nsubdivisions=16\nsteps=100,200\npolicy=steps").encode(),
        CFG.replace("\n", "\r\n").encode("utf-8-sig"),
        CFG.replace("\n", "\r").encode(),
        CFG.replace("\n", "  # was 192, [x]\n").encode(),
        CFG.replace("=", " =\t").replace(",", " , ").replace("\n", "\n  ").encode(),
        ("; 训练\n# réglages\n" + CFG).encode("gbk"),
        CFG.replace("[net]", "[network]").replace("[convolutional]", "[conv]").replace("pool]", "]").encode(),
        CFG.replace(
            "filters=8", "filters=8 // wide\nfilters=16\ndilation=1\nxnor=0\nstopbackward=1"
        ).encode(),
        (CFG.replace("58", "58,") + "jitter=.3\nthresh=.9\nrandom=1").encode(),
    ],
)
def test_cfgs_as_people_save_them_give_the_same_boxes(tmp_path, saved):
    weights = write_model(tmp_path)
    expected = result(load_model(weights))
    weights.with_suffix(".cfg").write_bytes(saved)
    assert result(load_model(weights)) == expected


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[maxpool]", "[lstm]", r"line 15: '\[lstm\]' layers are not supported"),
        ("=leaky", "=selu", "line 13: activation 'selu' is not supported"),
        ("pad=1", "pad=1\nxnor=1", "line 13: 'xnor=1' in .convolutional. is not supported"),
        ("pad=1", "pad=0\ndilation=2", "line 13: a dilated layer needs an odd size and pad=1"),
        ("pad=1", "pad=1\nstride_x=2", "line 13: 'stride_x=2'"),
        ("pad=1", "pad=1\nfitlers=2", "line 13: 'fitlers=2'"),
        ("num=3", "num=3\ntree=data/9k.tree", "line 29: 'tree=data/9k.tree'"),
        ("num=3", "num=3\nnms_kind=cornersnms", "line 29: nms_kind 'cornersnms'"),
        ("filters=8", "filters=many", "line 9: 'filters' needs a number"),
        ("filters=8", "filters=1e999", "line 9: 'filters' needs a number within"),
        ("filters=8", "filters=8.5", "line 9: 'filters' needs whole numbers"),
        ("filters=8", "filters 8", "line 9: expected a Darknet .section. or key=value"),
        ("size=3", "size=0", "line 10: 'size' must be at least 1"),
        ("size=3", "size=1000000", "more than 1073741824 weights"),
        ("pad=1", "groups=2", "line 12: 3 input channels do not divide into 2 groups"),
        ("size=2", "size=2\npadding=4", "line 17: padding 4 puts whole windows outside"),
        ("classes=2", "classes=1", "line 27: 2 anchors and 1 classes need filters=12"),
        ("mask=0,1", "mask=0,3", "line 25: 'mask' must pick among anchors 0 to 2"),
        ("num=3", "num=4", "line 26: num=4 needs 8 anchor values"),
        ("[yolo]", "[route]\nlayers=3\n[yolo]", "line 25: layer 3 reads layer 3"),
        ("[yolo]", "[route]\nlayers=-1,0\n[yolo]", "line 24: Layer 'route_3' cannot join"),
        ("num=3", "num=3\n[maxpool]", "line 29: maxpool_4 reads the head yolo_3"),
        ("width=64\n", "", r"line 1: \[net\] needs 'width'"),
        ("channels=3", "channels=4", "line 5: channels '4' is not supported"),
        ("[net]", "[metadata]", "not a Darknet network"),
        (CFG[CFG.index("[yolo]") :], "", "does not detect objects"),
        ("[maxpool]", "[dropout]\n" * 5000, "more than 4096 sections"),
    ],
    ids=lambda text: text[:20],
)
def test_what_cannot_be_honoured_is_refused_by_name_and_line(tmp_path, old, new, message):
    with pytest.raises(ModelError, match=message):
        load_cfg(tmp_path, CFG.replace(old, new))


def test_utf16_is_named_as_the_cause(tmp_path):
    with pytest.raises(ModelError, match="save it as UTF-8"):
        load_cfg(tmp_path, CFG.encode("utf-16"))


def test_the_net_section_is_honoured(tmp_path):
    model = load_cfg(tmp_path, CFG.replace("channels=3", "channels=1\nletter_box=1"))
    assert model.graph.inputs == {"image": (1, 1, 32, 64)}
    assert (model.preprocessing.channels, model.preprocessing.fit) == ("gray", "letterbox")


@pytest.mark.parametrize(("kind", "beta"), [("default", None), ("greedynms", 0.6), ("diounms", 0.9)])
def test_nms_kind_is_honoured(tmp_path, kind, beta):
    nms = load_cfg(tmp_path, f"{CFG}nms_kind={kind}\nbeta_nms=0.9").nms.op
    assert (nms.iou, nms.diou_beta) == (0.45, beta)


def test_every_published_cfg_loads(shared_data):
    paths = sorted(shared_data.rglob("*.cfg"))
    assert len(paths) >= 11
    for path in paths:
        assert len(load_model(path, weights="if_present").labels) in (1, 20, 80)


def test_an_input_size_that_does_not_fit_gets_a_hint(shared_data):
    with pytest.raises(ModelError, match="Try --imgsz 384x384 or 416x416"):
        load_model(shared_data / "networks/yolov3.cfg", imgsz=(400, 400), weights="if_present")


LINES = st.one_of(
    st.sampled_from(["[route]", "[shortcut]", "[reorg]", "[upsample]", "[avgpool]", "[region]", ""]),
    st.sampled_from(["[sam]", "[local_avgpool]", "[Gaussian_yolo]"]),
    st.builds(
        "{}={}".format,
        st.sampled_from(
            ["layers", "from", "stride", "size", "groups", "filters", "mask", "padding", "dilation"]
        ),
        st.sampled_from(["0", "-1", "2", "-1,-2", "", "nan", "999999", "1e-9"]),
    ),
)


@given(st.dictionaries(st.integers(0, CFG.count("\n")), LINES, max_size=3))
def test_damaged_cfgs_load_or_are_refused(tmp_path_factory, changes):
    text = "\n".join(changes.get(number, line) for number, line in enumerate(CFG.split("\n")))
    try:
        model = load_cfg(tmp_path_factory.mktemp("cfg"), text)
    except ModelError as error:
        assert "net.cfg" in str(error) or "limit" in str(error)
    else:
        assert model.nms.op.kind == "nms"
