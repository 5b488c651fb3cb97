"""The line that tells the user what was assumed of a model because of its family."""

from importlib.resources import files

from detect.formats.config import Config
from detect.graph.preprocessing import Preprocessing
from detect.heads.head import Backbone, Head

_COCO_NAMES = {80: "coco.names", 91: "coco-ids.names"}


def coco_names(count: int) -> tuple[str, ...] | None:
    """For a model that numbers COCO's classes in a row, or by their ids, of which 11 are unused."""
    if count not in _COCO_NAMES:
        return None
    return tuple(
        files("detect.configs").joinpath(_COCO_NAMES[count]).read_text(encoding="utf-8").splitlines()
    )


def assumptions(
    backbone: Backbone, head: Head, config: Config, pixels: Preprocessing, labels: tuple[str, ...]
) -> tuple[str, ...]:
    if not head.family:
        return ()
    # Ultralytics' metadata vouches for its input.
    assumed = [] if backbone.metadata.is_ultralytics else _about_input(config, pixels)
    if head.anchors == "assumed":
        assumed.append("its usual anchors (--anchors)")
    if config.names is None and not backbone.metadata.names:
        assumed.append(f"{_about_labels(labels)} (--names)")
    sentences = []
    if assumed:
        flag = "" if backbone.family else " (--family)"
        sentences.append(f"Read as {head.family}{flag}, assuming {', '.join(assumed)}.")
    if backbone.predictions.masks:
        sentences.append("This model's masks are left out: detect gives its boxes.")
    return (" ".join(sentences),) if sentences else ()


def _about_input(config: Config, pixels: Preprocessing) -> list[str]:
    given = {key for key in ("channels", "mean", "scale", "fit") if getattr(config.input, key) is not None}
    given |= config.options.keys()
    assumed = []
    if "channels" not in given and pixels.channels != "gray":
        assumed.append(f"{pixels.channels.upper()} (--channels)")
    if "mean" not in given:
        assumed.append(f"a mean of {_numbers(pixels.mean)} (--mean)")
    if "scale" not in given:
        scale = "1" if set(pixels.scale) == {1} else _numbers(tuple(1 / s for s in pixels.scale), "1/")
        assumed.append(f"a scale of {scale} (--scale)")
    if given.isdisjoint(("fit", "letterbox")):
        assumed.append("stretching (--letterbox)" if pixels.fit == "stretch" else "padding (--stretch)")
    return assumed


def _numbers(values: tuple[float, ...], prefix: str = "") -> str:
    return ",".join(f"{prefix}{value:g}" for value in (values if len(set(values)) > 1 else values[:1]))


def _about_labels(labels: tuple[str, ...]) -> str:
    if labels == coco_names(len(labels)):
        return "COCO's class names"
    if labels[0] == "0":
        return "numbers for class names"
    return f"the class{'es' * (len(labels) > 1)} {' and '.join(map(repr, labels))}"
