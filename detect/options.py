"""What a user can say about a model and how it runs. Everything that takes these takes them as keywords."""

from collections.abc import Iterable, Sequence
from os import PathLike
from typing import Literal, TypedDict


class ModelOptions(TypedDict, total=False):
    """How a model is read. Each one that is given, and not None, wins over configs and model files."""

    network: str | PathLike[str] | None
    names: str | PathLike[str] | None
    imgsz: int | tuple[int, int] | None
    letterbox: bool | None
    channels: Literal["rgb", "bgr"] | None
    mean: float | Sequence[float] | None
    scale: float | Sequence[float] | None


class FilterOptions(TypedDict, total=False):
    """Which boxes are kept."""

    conf: float
    iou: float | None
    classes: Iterable[str | int] | str | None
    max_det: int


class DeviceOptions(TypedDict, total=False):
    """Where and how a model runs."""

    device: str | int | None
    half: bool
    batch: int | None


class Options(ModelOptions, FilterOptions, DeviceOptions):
    """A Detector's keywords."""


DEFAULT_MODEL = "builtin-yolo"
DEFAULTS = Options(conf=0.25, max_det=300, half=False)
"""The rest default to None: the model's or the device's own."""
