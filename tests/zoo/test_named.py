import re

import pytest

from detect.formats.config import read_config
from detect.zoo import manifest
from detect.zoo.load import load_model
from detect.zoo.named import list_models, location, named_configs, network_name

DOWNLOADED = {
    name: config
    for name, path in named_configs().items()
    if (config := read_config(path)).files[0] in manifest.entries()
}
NOT_IN_THE_TEST_DATA = {
    file
    for name in ("detr-resnet-50", "yolox-nano", "yolox-s", "yolox-tiny", "yunet")
    for file in DOWNLOADED[name].files
}


def test_every_named_model_is_described_and_its_files_can_be_had():
    for model in list_models():
        assert all([model.family, model.description, model.classes, model.licence]), model
        assert model.present == (model.name not in DOWNLOADED)
    for config in DOWNLOADED.values():
        for entry in map(manifest.entries().get, config.files):
            source = manifest.entries()[entry.archive or entry.name]
            assert re.fullmatch("sha256:[0-9a-f]{64}|sha1:[0-9a-f]{40}", source.checksum)
            assert source.urls
            assert all(url.startswith("https://") for url in source.urls)


def test_darknets_data_server_is_tried_first():
    lists = [entry.urls for entry in manifest.entries().values() if "pjreddie.com" in "".join(entry.urls)]
    assert lists
    assert all(urls[0].startswith("https://data.pjreddie.com/") for urls in lists)


@pytest.fixture(scope="module")
def real_files(shared_data, real_models):
    """The real file for each manifest entry that the test data holds."""
    paths = [*real_models.glob("*/*"), *shared_data.glob("networks/*")]
    return {
        name: path
        for name, entry in manifest.entries().items()
        for path in paths
        if path.stat().st_size == entry.size and entry.matches(path)
    }


def test_entries_marked_as_checked_match_the_real_files(real_files):
    checked = {name for name, entry in manifest.entries().items() if entry.checked}
    assert set(real_files) == checked - NOT_IN_THE_TEST_DATA


@pytest.mark.parametrize(
    "name", [name for name, config in DOWNLOADED.items() if NOT_IN_THE_TEST_DATA.isdisjoint(config.files)]
)
def test_a_name_gives_the_same_model_as_its_path(real_files, models_folder, name):
    models_folder.mkdir()
    files = network_name(DOWNLOADED[name], with_weights=False), DOWNLOADED[name].files[-1]
    at_hand = [file for file in dict.fromkeys(files) if file in real_files]
    for file in at_hand:
        location(file).symlink_to(real_files[file])
    named = load_model(name, weights="if_present")
    by_path = load_model(real_files[at_hand[-1]], weights="if_present")
    assert named.graph.shapes == by_path.graph.shapes
    assert named.labels == DOWNLOADED[name].names
    if named.has_weights:
        assert (named.preprocessing, named.labels) == (by_path.preprocessing, by_path.labels)


@pytest.mark.parametrize(
    ("name", "copy"),
    [
        ("yolox-nano", "yolox_nano"),
        ("yolox-tiny", "yolox_nano"),
        ("yolox-s", "yolox_nano"),
        ("yunet", "yunet_s_dynamic"),
    ],
)
def test_a_named_config_suits_a_published_file_of_its_family(
    shared_data, models_folder, monkeypatch, name, copy
):
    path = shared_data / f"published/{copy}.onnx"
    monkeypatch.setattr("detect.zoo.named.fetch", lambda *_: path)
    named, by_path = load_model(name), load_model(path)
    assert (named.preprocessing, named.labels) == (by_path.preprocessing, by_path.labels)
    assert not named.assumptions
