"""DETR from its maker's own files. `detect models --download detr-resnet-50` fetches them."""

import pytest

from detect import Detector
from detect.evaluation import evaluate, read_dataset
from tests.conftest import ROOT, outside


@pytest.fixture
def detr(monkeypatch):
    folder = outside("DETECT_TEST_DOWNLOADS", "a models folder that holds detr-resnet-50")
    monkeypatch.setenv("DETECT_MODELS_DIR", str(folder))
    return lambda **options: Detector("detr-resnet-50", **options)


def test_it_finds_the_examples(detr):
    photos = [ROOT / f"examples/{name}.jpg" for name in ("astronaut", "cat")]
    assert [found.labels[0] for found in detr(conf=0.9).map(photos)] == ["person", "cat"]


def test_mean_ap(detr, shared_data):
    """The figure is that of Hugging Face's own model and post-processing, on photos of the same size."""
    voc100 = read_dataset(shared_data / "voc100")
    assert evaluate(detr(conf=voc100.confidence), voc100).map == pytest.approx(86.6, abs=0.5)
