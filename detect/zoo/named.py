"""The models that have names: one config each in configs/."""

from dataclasses import dataclass
from pathlib import Path

from detect.errors import ModelError
from detect.formats.config import read_config
from detect.zoo import manifest, store
from detect.zoo.download import Progress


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


def named_configs() -> dict[str, Path]:
    paths = manifest.package_folder("configs").glob("*.toml")
    return {path.stem: path for path in sorted(paths, key=lambda path: path.stem)}


def list_models() -> list[NamedModel]:
    return [_describe(name, path) for name, path in named_configs().items()]


def _describe(name: str, path: Path) -> NamedModel:
    config = read_config(path)
    paths = [store.location(file) for file in config.files]
    entry = manifest.entries().get(config.files[-1])
    size = paths[-1].stat().st_size if paths[-1].exists() else None
    if entry and not size:
        size = manifest.entries()[entry.archive or entry.name].size
    return NamedModel(
        name,
        config.family,
        config.description,
        len(config.names or ()),
        size,
        entry.licence if entry else config.licence,
        all(path.exists() for path in paths),
    )


def download_model(name: str, on_progress: Progress | None = None) -> list[Path]:
    """Fetch a named model's files, for use without a network later."""
    if name not in named_configs():
        raise unknown_name(name, "There is no model called")
    return [store.fetch(file, on_progress) for file in read_config(named_configs()[name]).files]


def unknown_name(name: str, problem: str) -> ModelError:
    from difflib import get_close_matches

    close = get_close_matches(name.lower(), named_configs(), n=1)
    hint = f" Did you mean {close[0]}?" if close else ""
    return ModelError(f"{problem} {name!r}.{hint} `detect models` lists the names.")
