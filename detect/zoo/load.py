"""A name or a path becomes a Model."""

from dataclasses import dataclass, field, replace
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import Any, Literal, Unpack, cast

import numpy as np
from msgspec import structs

from detect.errors import InputError, ModelError
from detect.formats.config import Config, read_config
from detect.formats.files import (
    CAFFE,
    ONNX,
    WHAT_TO_GIVE,
    check_model_file,
    format_of,
    has_suffix,
    read_names,
)
from detect.graph.preprocessing import IMAGE_INFO
from detect.model import Model
from detect.options import ModelOptions
from detect.zoo import companions, manifest, named
from detect.zoo.download import Progress

_STRIDES = (8, 16, 32, 64, 128)


@dataclass(frozen=True)
class _Source:
    """What a name or a path stands for."""

    path: Path
    network: Path
    weights: Path | None
    config: Config = field(default_factory=Config)
    entry: manifest.Entry | None = None
    """Of a named model's weights."""


def load_model(
    model: str | PathLike[str],
    *,
    weights: Literal["required", "if_present"] = "required",
    head: Literal["required", "if_known"] = "required",
    on_progress: Progress | None = None,
    **options: Unpack[ModelOptions],
) -> Model:
    """Read a named model, a config, or a weights or network file. A string is a name before it is a path.

    `weights="if_present"` is for timing a model or decoding feature maps: it downloads no weights, lets
    zeros stand in for absent ones, and does not insist on knowing how pixels are prepared. With
    `head="if_known"`, a network that is no detector, or of an unknown family, loads for timing too.
    """
    required, options = weights == "required", _checked(options)
    network = Path(given) if (given := options.get("network")) else None
    try:
        if isinstance(model, str) and (path := named.named_configs().get(model)):
            source = _named_source(path, network, required, on_progress)
        else:
            source = _source_at(Path(model).expanduser(), network, required)
        config = structs.replace(source.config, is_timed=head == "if_known")
        return _read_at_size(replace(source, config=config), options, required)
    except OSError as error:
        raise ModelError(f"Cannot load {error.filename or model}: {error.strerror or error}.") from None


def _checked(options: ModelOptions) -> ModelOptions:
    """Those that are not None, with the size as a pair and the mean and scale as triples."""
    if unknown := options.keys() - ModelOptions.__annotations__:
        raise TypeError(f"Unexpected keyword argument {min(unknown)!r}.")
    given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    if given.get("channels") not in (None, "rgb", "bgr"):
        raise ModelError(f"The channels must be 'rgb' or 'bgr', not {given['channels']!r}.")
    if "imgsz" in given:
        sides = np.ravel(size := given["imgsz"])
        if sides.dtype.kind not in "iu" or len(sides) not in (1, 2) or sides.min() < 1:
            raise InputError(f"The input size must be one positive whole number or two, not {size}.")
        given["imgsz"] = int(sides[0]), int(sides[-1])
    for name in sorted(given.keys() & {"mean", "scale"}):
        values = np.ravel(given[name])
        if values.dtype.kind not in "iuf" or len(values) not in (1, 3) or not np.isfinite(values).all():
            raise InputError(f"The {name} must be one number or three, not {given[name]}.")
        given[name] = tuple(np.broadcast_to(values, 3).astype(float).tolist())
    if "anchors" in given:
        sides = np.ravel(given["anchors"])
        if sides.dtype.kind not in "iuf" or not ((sides > 0) & (sides <= 1e6)).all():
            raise InputError(f"The anchors must be positive widths and heights, not {given['anchors']}.")
        given["anchors"] = sides.tolist()
    return cast(ModelOptions, given)


def _named_source(path: Path, network: Path | None, required: bool, on_progress: Progress | None) -> _Source:
    config = read_config(path)
    network = network or named.fetch(named.network_name(config, required), on_progress)
    wanted = config.weights and (required or named.location(config.weights).exists())
    weights = named.fetch(config.files[-1], on_progress) if wanted else None
    return _Source(path, network, weights, config, manifest.find(config.files[-1]))


def _source_at(path: Path, network: Path | None, required: bool) -> _Source:
    if path.is_dir():
        raise ModelError(f"{path} is a folder. {WHAT_TO_GIVE}")
    if not path.exists() and path.name == str(path) and not path.suffix[1:].isalpha():
        raise named.unknown_name(path.name, "There is no file or model called")
    check_model_file(path)
    if has_suffix(path, (".toml",)):
        return _configured_source(path, network, required)
    if has_suffix(path, format_of(path, network).network_suffixes) and not network:
        return _with_companion(path, path, None, required)
    return _with_companion(path, network, path, required)


def _configured_source(path: Path, network: Path | None, required: bool) -> _Source:
    config, folder = read_config(path), path.parent
    network = network or (folder / config.network if config.network else None)
    weights = folder / config.weights if config.weights else None
    if network and weights and not (required or weights.exists()):
        return _Source(path, network, None, config)
    return replace(_with_companion(path, network, weights, required), config=config)


def _with_companion(path: Path, network: Path | None, weights: Path | None, required: bool) -> _Source:
    """Look for whichever of the two files is not given."""
    for file in filter(None, (network, weights)):
        check_model_file(file)
    format = format_of(weights, network)
    if network and weights and format_of(network, weights) is not format:
        raise ModelError(f"{network} and {weights} are of different formats, so they cannot be one model.")
    if format is ONNX:
        network = weights = weights or network
    if weights:
        return _Source(path, network or companions.network_for(weights, format), weights)
    assert network
    return _Source(path, network, companions.weights_for(network, format, required=required))


def _read_at_size(source: _Source, options: ModelOptions, required: bool) -> Model:
    """If the size that was asked for is what fails, the error names the nearest that work."""

    def works(size: tuple[int, ...]) -> bool:
        try:
            _read(source, options | {"imgsz": (size[0], size[1])}, required)
        except ModelError:
            return False
        return True

    try:
        return _read(source, options, required)
    except ModelError:
        size = cast(tuple[int, int] | None, options.get("imgsz"))
        for stride in _STRIDES if size else ():
            assert size
            below = tuple(max(side - side % stride, stride) for side in size)
            above = tuple(side + -side % stride for side in size)
            candidates = sorted({below, above} - {size})
            if candidates and all(map(works, candidates)):
                nearest = " or ".join(f"{width}x{height}" for height, width in candidates)
                raise ModelError(
                    f"This model cannot run at {size[1]}x{size[0]}: its sides must be multiples of {stride}. "
                    f"Try --imgsz {nearest}, or --tile to find small objects in large photos."
                ) from None
        raise


def _read(source: _Source, options: ModelOptions, required: bool) -> Model:
    network, weights = source.network, source.weights
    for file in filter(None, (network, weights)):
        check_model_file(file)
    format = format_of(weights, network)
    config = structs.replace(source.config, options=options, pixels_matter=required)
    entry = source.entry or (manifest.recognise(weights) if weights else None)
    if entry and entry.config:
        config = _with_published_input(config, read_config(manifest.packaged(entry.config)))
    if config.head and format is not ONNX and format is not CAFFE:
        raise ModelError(f"{source.path} has a [head] table, which only ONNX and Caffe models take.")
    if format is not ONNX and (unused := options.keys() & {"family", "anchors"}):
        raise ModelError(f"--{min(unused)} is for ONNX models, and {source.path.name} is not one.")
    names = Path(given) if (given := options.get("names")) else None
    guessed = False
    if names is None and config.names is None:
        names, guessed = companions.names_for(weights or network, network, required=required)
    if names:
        config = structs.replace(
            config, names=read_names(names), names_origin=str(names), names_are_guessed=guessed
        )

    model: Model = import_module(format.reader).read(network, weights, config)
    if model.preprocessing.fit == "zoom" and IMAGE_INFO not in model.graph.inputs:
        raise ModelError(f'{source.path} asks for fit = "zoom", which only Faster R-CNN networks take.')
    if entry and entry.correction:
        from detect.zoo.corrections import corrected  # it imports every kind of head

        model = corrected(model, entry.correction, network.name)
    files = dict.fromkeys(filter(None, (source.path, network, weights, names, *model.files)))
    return replace(model, name=source.path.stem, files=tuple(files), has_weights=weights is not None)


def _with_published_input(config: Config, known: Config) -> Config:
    """Fill in what published weights do not record, from their own config."""
    unsaid = [key for key in ("channels", "mean", "scale") if getattr(config.input, key) is None]
    table = structs.replace(config.input, **{key: getattr(known.input, key) for key in unsaid})
    return structs.replace(config, input=table, head=config.head or known.head)
