"""The folder where the files of named models are kept."""

import os
from pathlib import Path

from platformdirs import user_cache_path

from detect.errors import ModelError
from detect.formats.files import check_model_file
from detect.zoo import manifest
from detect.zoo.download import Progress, obtain

FOLDER_VARIABLE = "DETECT_MODELS_DIR"


def folder() -> Path:
    chosen = os.environ.get(FOLDER_VARIABLE)
    return Path(chosen).expanduser() if chosen else user_cache_path("detect") / "models"


def location(name: str) -> Path:
    """Where a named model's file is, or will be once it is downloaded."""
    return folder() / name if name in manifest.entries() else manifest.packaged(name)


def fetch(name: str, on_progress: Progress | None = None) -> Path:
    """The file, checked, and downloaded first if need be."""
    path = location(name)
    if entry := manifest.entries().get(name):
        if not path.exists():
            obtain(entry, path.parent, on_progress or (lambda *_: None))
        check_model_file(path)
        if not entry.matches(path):
            raise ModelError(
                f"{path} is not the published {name}: its size or checksum differs. Move it away to have "
                "the right one downloaded, or give its path to use it as it is."
            )
    return path
