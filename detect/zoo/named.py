"""The models that have names, one config each in configs/, and the folder where their files are kept."""

import os
from dataclasses import dataclass
from pathlib import Path

from platformdirs import user_cache_path

from detect.errors import ModelError
from detect.formats.config import Config, read_config
from detect.formats.files import check_model_file
from detect.zoo import manifest
from detect.zoo.download import Progress, obtain

FOLDER_VARIABLE = "DETECT_MODELS_DIR"


@dataclass(frozen=True)
class NamedModel:
    name: str
    family: str
    description: str
    classes: int
    size: int | None
    """Bytes of weights, or of the archive that holds them, if known."""
    licence: str
    present: bool
    """Whether it runs without a download."""


def models_folder() -> Path:
    chosen = os.environ.get(FOLDER_VARIABLE)
    return Path(chosen).expanduser() if chosen else user_cache_path("detect") / "models"


def location(name: str) -> Path:
    """Where a named model's file is, or will be once it is downloaded."""
    return models_folder() / name if manifest.find(name) else manifest.packaged(name)


def fetch(name: str, on_progress: Progress | None = None) -> Path:
    """The file, checked, and downloaded first if need be."""
    path = location(name)
    if entry := manifest.find(name):
        if not path.exists():
            obtain(entry, path.parent, on_progress or (lambda *_: None))
        check_model_file(path)
        if not entry.matches(path):
            raise ModelError(
                f"{path} is not the published {name}: its size or checksum differs. Move it away to have "
                "the right one downloaded, or give its path to use it as it is."
            )
    return path


def network_name(config: Config, with_weights: bool) -> str:
    """A named model's network file, or its fallback where that saves downloading an archive for it alone."""
    entry = manifest.find(config.files[0])
    if not entry or not entry.fallback or location(entry.name).exists():
        return config.files[0]
    archive_is_needed = with_weights and not location(config.files[-1]).exists()
    return entry.name if archive_is_needed else entry.fallback


def named_configs() -> dict[str, Path]:
    paths = manifest.package_folder("configs").glob("*.toml")
    return {path.stem: path for path in sorted(paths, key=lambda path: path.stem)}


def list_models() -> list[NamedModel]:
    return [_describe(name, path) for name, path in named_configs().items()]


def _describe(name: str, path: Path) -> NamedModel:
    config = read_config(path)
    paths = [location(network_name(config, with_weights=True)), location(config.files[-1])]
    entry = manifest.find(config.files[-1])
    size = paths[-1].stat().st_size if paths[-1].exists() else None
    if entry and not size:
        size = manifest.entries()[entry.archive or entry.name].size
    licence, present = (entry or config).licence, all(path.exists() for path in paths)
    return NamedModel(
        name, config.family, config.description, len(config.names or ()), size, licence, present
    )


def download_model(name: str, on_progress: Progress | None = None) -> list[Path]:
    """Fetch a named model's files, for use without a network later."""
    if name not in named_configs():
        raise unknown_name(name, "There is no model called")
    config = read_config(named_configs()[name])
    files = dict.fromkeys([network_name(config, with_weights=True), config.files[-1]])
    return [fetch(file, on_progress) for file in files]


def unknown_name(name: str, problem: str) -> ModelError:
    from difflib import get_close_matches

    close = get_close_matches(name.lower(), named_configs(), n=1)
    hint = f" Did you mean {close[0]}?" if close else ""
    return ModelError(f"{problem} {name!r}.{hint} `detect models` lists the names.")
