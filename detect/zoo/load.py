"""A name or a path becomes a Model."""

from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Literal

from detect.errors import ModelError
from detect.formats.readers import DARKNET, ONNX, WHAT_TO_GIVE, format_of, has_suffix
from detect.formats.settings import Settings
from detect.formats.sniffing import refuse_impostor
from detect.formats.text import read_names
from detect.graph.preprocessing import IMAGE_INFO
from detect.model import Model, ModelOptions
from detect.zoo import companions, manifest, store
from detect.zoo.config import Config, read_config
from detect.zoo.download import Progress
from detect.zoo.named import named_configs, unknown_name


@dataclass(frozen=True)
class _Source:
    """What a name or a path stands for."""

    path: Path
    network: Path
    weights: Path | None
    settings: Settings = field(default_factory=Settings)


def load_model(
    model: str | PathLike[str],
    options: ModelOptions = ModelOptions(),  # noqa: B008 (it is frozen)
    *,
    weights: Literal["required", "if_present"] = "required",
    on_progress: Progress | None = None,
) -> Model:
    """Read a named model, a config, or a weights or network file. A string is a name before it is a path.

    `weights="if_present"` is for timing a model or decoding feature maps: it downloads no weights, lets
    zeros stand in for absent ones, and does not insist on knowing how pixels are prepared.
    """
    required = weights == "required"
    try:
        if isinstance(model, str) and (path := named_configs().get(model)):
            source = _named(read_config(path), options.network, required, on_progress)
        else:
            source = _at_path(Path(model).expanduser(), options.network, required)
        return _read(source, options, required)
    except OSError as error:
        raise ModelError(f"Cannot load {error.filename or model}: {error.strerror or error}.") from None


def _named(config: Config, network: Path | None, required: bool, on_progress: Progress | None) -> _Source:
    network = network or store.fetch(config.files[0], on_progress)
    wanted = config.weights and (required or store.location(config.weights).exists())
    weights = store.fetch(config.files[-1], on_progress) if wanted else None
    return _Source(config.path, network, weights, config.settings)


def _at_path(path: Path, network: Path | None, required: bool) -> _Source:
    if path.is_dir():
        raise ModelError(f"{path} is a folder. {WHAT_TO_GIVE}")
    if not path.exists() and path.name == str(path) and not path.suffix[1:].isalpha():
        raise unknown_name(path.name, "There is no file or model called")
    refuse_impostor(path)
    if has_suffix(path, (".toml",)):
        return _configured(read_config(path), network, required)
    if has_suffix(path, format_of(path, network).network_suffixes) and not network:
        return _completed(path, path, None, required)
    return _completed(path, network, path, required)


def _configured(config: Config, network: Path | None, required: bool) -> _Source:
    folder = config.path.parent
    network = network or (folder / config.network if config.network else None)
    weights = folder / config.weights if config.weights else None
    if network and weights and not (required or weights.exists()):
        return _Source(config.path, network, None, config.settings)
    return replace(_completed(config.path, network, weights, required), settings=config.settings)


def _completed(path: Path, network: Path | None, weights: Path | None, required: bool) -> _Source:
    """Look for whichever of the two files is not given."""
    for file in filter(None, (network, weights)):
        refuse_impostor(file)
    format = format_of(weights, network)
    if network and weights and format_of(network, weights) is not format:
        raise ModelError(f"{network} and {weights} are of different formats, so they cannot be one model.")
    if format is ONNX:
        network = weights = weights or network
    if weights:
        return _Source(path, network or companions.network_for(weights, format), weights)
    assert network
    return _Source(path, network, companions.weights_for(network, format, required=required))


def _read(source: _Source, options: ModelOptions, required: bool) -> Model:
    network, weights = source.network, source.weights
    for file in filter(None, (network, weights)):
        refuse_impostor(file)
    format = format_of(weights, network)
    settings = _with_options(source.settings, options, required)
    if weights and format is not DARKNET:
        settings = _with_published_input(settings, weights)
    if settings.head and format is not ONNX:
        raise ModelError(f"{source.path} has a [head] table, which only ONNX models take.")
    names, guessed = options.names, False
    if names is None and settings.names is None:
        names, guessed = companions.names_for(weights or network, network, required=required)
    if names:
        settings = replace(
            settings, names=read_names(names), names_origin=str(names), names_are_guessed=guessed
        )

    model = format.reader()(network, weights, settings)
    if model.preprocessing.fit == "zoom" and IMAGE_INFO not in model.graph.inputs:
        raise ModelError(f'{source.path} asks for fit = "zoom", which only Faster R-CNN networks take.')
    files = dict.fromkeys(filter(None, (source.path, network, weights, names, *model.files)))
    return replace(model, name=source.path.stem, files=tuple(files), has_weights=weights is not None)


def _with_options(settings: Settings, options: ModelOptions, required: bool) -> Settings:
    if options.channels not in (None, "rgb", "bgr"):
        raise ModelError(f"The channels must be 'rgb' or 'bgr', not {options.channels!r}.")
    return replace(
        settings,
        size=options.size or settings.size,
        letterbox=options.letterbox,
        channels=options.channels or settings.channels,
        mean=options.mean or settings.mean,
        scale=options.scale or settings.scale,
        pixels_matter=required,
    )


def _with_published_input(settings: Settings, weights: Path) -> Settings:
    """Fill in what the weights do not record, if they are a published model's."""
    if not (path := manifest.recognised_config(weights)):
        return settings
    known = read_config(path).settings
    return replace(
        settings,
        channels=settings.channels or known.channels,
        mean=settings.mean or known.mean,
        scale=settings.scale or known.scale,
        head=settings.head or known.head,
    )
