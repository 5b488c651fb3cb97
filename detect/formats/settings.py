"""What a reader is told about a model, and how that combines with what the model's files say."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from detect.errors import ModelError
from detect.graph.op import Pair
from detect.graph.preprocessing import Fit, Preprocessing

Channels = Literal["rgb", "bgr", "gray"]
Triple = tuple[float, float, float]

BACKGROUND_NAMES = frozenset({"background", "__background__", "_background_", "bg", "none_of_the_above"})


@dataclass(frozen=True)
class Settings:
    """The user's options laid over a config. What is None is left to the model's files."""

    size: Pair | None = None
    channels: Channels | None = None
    mean: Triple | None = None
    scale: Triple | None = None
    fit: Fit | None = None
    fill: float | None = None
    letterbox: bool | None = None
    """Wins over `fit`, but keeps the model's own kind of letterbox."""
    names: tuple[str, ...] | None = None
    """As given, so perhaps with a background class."""
    names_origin: str = "The config"
    names_are_guessed: bool = False
    """They come from a file that merely shares the model's folder, so names in the model itself win."""
    output: str | None = None
    """Which layer is the result, in a network with several heads."""
    head: Mapping[str, Any] = field(default_factory=dict)
    """A config's [head] table, for the ONNX reader to check."""
    pixels_matter: bool = True
    """False when the model will only be timed, or fed feature maps."""

    def preprocessing(
        self,
        size: Pair | None,
        channels: Channels,
        mean: Triple | None = None,
        scale: Triple | None = None,
        fit: Fit = "stretch",
        fill: float = 127.5,
    ) -> Preprocessing:
        """Lay these settings over what the model's files say. Pass None for what they leave unsaid."""
        size, mean, scale = self.size or size, self.mean or mean, self.scale or scale
        if size is None:
            raise ModelError("The model does not state its input size. Give one with --imgsz.")
        if mean is None and scale is None and self.pixels_matter:
            raise ModelError(
                "The model does not record how its input was prepared. Give --mean and --scale, so that it "
                f"gets (pixel - mean) × scale, and --channels unless it takes {channels.upper()}."
            )
        if self.channels and (self.channels == "gray") != (channels == "gray"):
            takes = "one gray channel" if channels == "gray" else "three channels"
            raise ModelError(f"The model takes {takes}, so its channels cannot be '{self.channels}'.")
        fit = self._fit(self.fit or fit)
        return Preprocessing(
            (min(size), max(size)) if fit == "zoom" else size,
            self.channels or channels,
            mean or (0.0, 0.0, 0.0),
            scale or (1.0, 1.0, 1.0),
            fit,
            fill if self.fill is None else self.fill,
        )

    def _fit(self, own: Fit) -> Fit:
        if self.letterbox is None:
            return own
        if own == "zoom":
            raise ModelError("This model keeps each photo's shape: it cannot be letterboxed or stretched.")
        if not self.letterbox:
            return "stretch"
        return "letterbox" if own == "stretch" else own

    def labels(
        self, count: int, *, background: int | None = None, stated: Sequence[str] | None = None
    ) -> tuple[str, ...]:
        """Names for `count` classes: those given, else those `stated` in the model, else numbers.

        `count` leaves out any background class; `background` is its place among the network's scores.
        """
        if self.names is None or (stated and self.names_are_guessed):
            return tuple(stated or map(str, range(count)))
        names = list(self.names)
        if background is not None and _has_background(names, count, background):
            del names[background]
        if len(names) != count:
            raise ModelError(
                f"{self.names_origin} names {len(names)} class{'es' * (len(names) != 1)}, "
                f"but the model has {count}. Give this model's own names file with --names."
            )
        return tuple(names)


def _has_background(names: list[str], count: int, index: int) -> bool:
    return index < len(names) and (len(names) == count + 1 or names[index].lower() in BACKGROUND_NAMES)
