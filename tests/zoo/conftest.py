import pytest


@pytest.fixture(autouse=True)
def models_folder(tmp_path_factory, monkeypatch):
    """Where downloads go, in place of the user's own folder."""
    folder = tmp_path_factory.mktemp("home") / "models"
    monkeypatch.setenv("DETECT_MODELS_DIR", str(folder))
    monkeypatch.setattr("detect.checksums.user_cache_path", lambda name: folder.parent / "cache")
    return folder
