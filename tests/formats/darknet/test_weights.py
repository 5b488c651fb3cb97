import struct

import numpy as np
import pytest

from detect.errors import ModelError
from detect.zoo.load import load_model
from tests.small_darknet import CFG, result, write_model


def test_both_headers_give_the_same_boxes(tmp_path):
    weights = write_model(tmp_path)
    expected, body = result(load_model(weights)), weights.read_bytes()[20:]
    weights.write_bytes(struct.pack("<4i", 0, 1, 0, 32000) + body)
    assert result(load_model(weights)) == expected


@pytest.mark.parametrize("change", [-1500, -4, -3, 1, 4])
def test_a_wrong_length_is_refused_with_both_sizes(tmp_path, change):
    weights = write_model(tmp_path)
    data = weights.read_bytes()
    weights.write_bytes((data + bytes(4))[: len(data) + change])
    with pytest.raises(
        ModelError, match=f"has {len(data) + change} bytes, but .*small.cfg needs {len(data)}"
    ):
        load_model(weights)


def test_less_than_a_header_is_refused(tmp_path):
    weights = write_model(tmp_path)
    weights.write_bytes(bytes(3))
    with pytest.raises(ModelError, match="has 3 bytes"):
        load_model(weights)


def test_weights_for_other_classes_are_refused(tmp_path):
    weights = write_model(tmp_path)
    weights.with_suffix(".cfg").write_text(CFG.replace("=14", "=12").replace("classes=2", "classes=1"))
    with pytest.raises(ModelError, match="another network or number of classes"):
        load_model(weights)


def test_weights_from_diverged_training_are_refused(tmp_path):
    weights = write_model(tmp_path)
    data = weights.read_bytes()
    weights.write_bytes(data[:20] + np.full(len(data) // 4 - 5, np.nan, "<f4").tobytes())
    with pytest.raises(ModelError, match="holds NaN"):
        load_model(weights)


def test_filters_are_views_of_the_file(tmp_path):
    array = load_model(write_model(tmp_path)).graph.nodes[0].op.weights
    while isinstance(array.base, np.ndarray):
        array = array.base
    assert isinstance(array, np.memmap)
