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
    assert set(real_files) == {name for name, entry in manifest.entries().items() if entry.checked}


@pytest.mark.parametrize("name", DOWNLOADED)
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
