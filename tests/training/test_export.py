"""The shipped network is the recipe's, and the engine runs it as PyTorch does."""

import cv2
import numpy as np
import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("safetensors")

from detect import Detector  # noqa: E402
from tests.agreement import assert_close  # noqa: E402
from tests.conftest import ROOT  # noqa: E402
from training.export import Caffe, export  # noqa: E402
from training.heads import Network  # noqa: E402
from training.network import SIZE, Conv  # noqa: E402
from training.validate import detect_with_each_head  # noqa: E402


@pytest.fixture(scope="module")
def network():
    """The recipe's network with the shipped weights, whose batch norms are already folded in."""
    network = Network().eval()
    with np.load(ROOT / "weights-manifest" / "builtin.npz") as shipped:
        for name, layer in list(network.named_modules()):
            if not isinstance(layer, Conv | torch.nn.Linear):
                continue
            weight, bias = (torch.from_numpy(shipped[f"{name}/{index}"]).float() for index in (0, 1))
            if name == "rcnn.offsets":
                weight, bias = weight[:4] / network.rcnn.DEVIATION, bias[:4] / network.rcnn.DEVIATION
            if isinstance(layer, Conv):
                layer.norm, layer = torch.nn.Identity(), layer.conv
            layer.weight, layer.bias = torch.nn.Parameter(weight), torch.nn.Parameter(bias)
    return network


@pytest.fixture(scope="module")
def scene():
    """Both sample photos, twice each, at the network's own size."""
    astronaut, cat = (cv2.imread(str(ROOT / "examples" / name)) for name in ("astronaut.jpg", "cat.jpg"))
    left = np.vstack([cv2.resize(astronaut, (256, 256)), cv2.resize(cat, (256, 160))])
    right = np.vstack([cv2.resize(cat[:, ::-1], (160, 116)), cv2.resize(astronaut[:, ::-1], (160, 300))])
    return np.hstack([left, right])[..., ::-1].copy()


@pytest.mark.parametrize("head", ["yolo", "ssd", "rcnn"])
def test_engine_matches_pytorch(network, scene, head):
    (expected,) = detect_with_each_head(network, torch.from_numpy(scene).permute(2, 0, 1)[None])[head]
    expected = expected[expected.confidence > 0.02]
    found = Detector(f"builtin-{head}", conf=0.02)(scene, order="rgb")
    assert scene.shape == (SIZE, SIZE, 3)
    assert len(expected) > 4
    assert found.class_id.tolist() == expected.class_id.tolist()
    assert_close(found.confidence, expected.confidence)
    assert_close(found.xyxy, expected.xyxy)


def test_export_writes_the_shipped_files(network, tmp_path):
    export(network, tmp_path / "net.prototxt", tmp_path / "net.npz")
    assert (tmp_path / "net.prototxt").read_text() == (ROOT / "configs" / "builtin.prototxt").read_text()
    with np.load(tmp_path / "net.npz") as ours, np.load(ROOT / "weights-manifest" / "builtin.npz") as shipped:
        assert ours.files == shipped.files
        assert all(np.array_equal(ours[key], shipped[key]) for key in shipped)


def test_export_folds_batch_norm():
    torch.manual_seed(0)
    layer, x, caffe = Conv(4, 8, 3, relu=False), torch.randn(2, 4, 6, 6) + 1, Caffe()
    layer(3 * x)  # moves the running statistics away from 0 and 1
    caffe.conv("conv", layer.eval(), "data")
    weight, bias = (torch.from_numpy(blob).float() for blob in caffe.weights.values())
    assert_close(torch.conv2d(x, weight, bias, padding=1).numpy(), layer(x).detach().numpy(), 1e-3)
