"""A name or a path becomes a Model."""

from collections.abc import Callable
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Literal

from detect.errors import ModelError
from detect.models.config import read_config
from detect.models.formats import NAMES_SUFFIXES, companions, format_of, has_suffix
from detect.models.impostors import refuse_impostor
from detect.models.model import Model, ModelOptions
from detect.models.settings import Settings
from detect.models.text import read_names

Progress = Callable[[str, int, int], None]


def load_model(
    model: str | PathLike[str],
    options: ModelOptions = ModelOptions(),  # noqa: B008
    *,
    weights: Literal["required", "if_present"] = "required",
    on_progress: Progress | None = None,
) -> Model:
    from importlib.resources import files

    path = Path(model)
    named = Path(str(files("detect.configs"))) / f"{model}.toml"
    if named.is_file():
        path = named
    refuse_impostor(path)
    network, weights_file, settings = options.network, None, Settings()
    if path.suffix == ".toml":
        config = read_config(path)
        settings = config.settings
        if config.weights:
            weights_file = path.parent / config.weights
            if not weights_file.exists() and path == named:
                weights_file = Path(str(files("detect.weights_manifest"))) / config.weights
        network = network or (path.parent / config.network if config.network else weights_file)
        format = format_of(weights_file, network)
    else:
        format = format_of(path)
        if has_suffix(path, format.network_suffixes):
            network = path
            weights_file = next(iter(companions(path, format.weights_suffixes)), None)
        else:
            weights_file = path
            network = network or next(iter(companions(path, format.network_suffixes)), None)
    if weights_file and not weights_file.exists():
        weights_file = None
    if network is None or (weights_file is None and weights == "required"):
        raise ModelError(f"{path} needs both a network file and weights.")
    names = options.names or (None if settings.names else next(iter(companions(path, NAMES_SUFFIXES)), None))
    if names:
        settings = replace(settings, names=read_names(names), names_origin=str(names))
    given = {key: getattr(options, key) for key in ("size", "letterbox", "channels", "mean", "scale")}
    settings = replace(
        settings, pixels_matter=weights == "required", **{k: v for k, v in given.items() if v is not None}
    )
    loaded = format.reader()(network, weights_file, settings)
    read = tuple(dict.fromkeys(file for file in (path, network, weights_file, names) if file))
    return replace(loaded, name=path.stem, files=read, has_weights=weights_file is not None)
