"""The syntax of Darknet's cfg files, and the keys that may go unread."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn

from detect.errors import ModelError
from detect.formats.files import read_text

MAX_SECTIONS = 4096
MAX_LIST = 256
MAX_NUMBER = 1 << 20

_ALIASES = {"network": "net", "conv": "convolutional", "max": "maxpool", "local_avg": "local_avgpool"}
# As in Darknet, a number ends where its digits do, and what follows is ignored.
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)

_ANY_LAYER = """
    learning_rate stopbackward onlyforward dont_update burnin_update train_only_bn dontsave smooth clip
    assisted_excitation grad_centr probability dropblock dropblock_size_rel dropblock_size_abs
"""
_HEADS = """
    jitter resize random rescore bias_match absolute thresh ignore_thresh truth_thresh iou_thresh
    iou_thresh_kind iou_loss max max_delta focal_loss label_smooth_eps objectness_smooth counters_per_class
    object_scale noobject_scale class_scale coord_scale mask_scale show_details beta1
    iou_normalizer cls_normalizer obj_normalizer delta_normalizer uc_normalizer
"""

TRAINING_ONLY = frozenset((_ANY_LAYER + _HEADS).split())

_SWITCHES = """
    antialiasing binary xnor bin_output flipped dontload dontloadscales numload maxpool_depth reverse
    background scale_wh flatten extra cbn sway rotate stretch stretch_sway coordconv
"""

NEUTRAL = dict.fromkeys(_SWITCHES.split(), 0) | {"coords": 4}
"""Features that are not implemented, each with the value that turns it off."""


@dataclass
class Section:
    """A `[kind]` and its keys. It remembers which were read, so that no other is ignored unseen."""

    path: Path
    line: int
    kind: str
    values: dict[str, str] = field(default_factory=dict)
    lines: dict[str, int] = field(default_factory=dict)
    _read: set[str] = field(default_factory=set)

    def refuse(self, problem: str, key: str = "") -> NoReturn:
        raise ModelError(f"{self.path}, line {self.lines.get(key, self.line)}: {problem}")

    def numbers(self, key: str, default: list[float] | None = None) -> list[float]:
        self._read.add(key)
        if key not in self.values:
            if default is not None:
                return default
            hint = ", in lower case" if key in map(str.lower, self.values) else ""
            self.refuse(f"[{self.kind}] needs '{key}'{hint}.")
        items = self.values[key].rstrip(",").split(",")
        if len(items) > MAX_LIST:
            self.refuse(f"'{key}' has {len(items)} values; the limit is {MAX_LIST}.", key)
        numbers = []
        for item in items:
            if not (match := _NUMBER.match(item)) or abs(float(match[0])) > MAX_NUMBER:
                self.refuse(f"'{key}' needs a number within ±{MAX_NUMBER}, not {item[:40]!r}.", key)
            numbers.append(float(match[0]))
        return numbers

    def integers(self, key: str, default: list[float] | None = None) -> list[int]:
        numbers = self.numbers(key, default)
        if any(number % 1 for number in numbers):
            self.refuse(f"'{key}' needs whole numbers.", key)
        return [int(number) for number in numbers]

    def number(self, key: str, default: float) -> float:
        return self._one(key, self.numbers(key, [default]))

    def integer(self, key: str, default: int | None = None, least: int = 1) -> int:
        value = self._one(key, self.integers(key, None if default is None else [default]))
        if value < least:
            self.refuse(f"'{key}' must be at least {least}, not {value}.", key)
        return value

    def flag(self, key: str) -> bool:
        return self.number(key, 0) != 0

    def choice[T](self, key: str, default: str, choices: Mapping[str, T]) -> T:
        self._read.add(key)
        word = self.values.get(key, default)
        if word not in choices:
            self.refuse(f"{key} {word[:40]!r} is not supported. These are: {', '.join(choices)}.", key)
        return choices[word]

    def refuse_unread(self) -> None:
        for key, value in self.values.items():
            if key in self._read or key in TRAINING_ONLY:
                continue
            if key not in NEUTRAL or not _NUMBER.fullmatch(value) or float(value) != NEUTRAL[key]:
                setting = f"{key}={value}"[:60]
                self.refuse(f"{setting!r} in [{self.kind}] is not supported, and may change the result.", key)

    def _one[T](self, key: str, values: list[T]) -> T:
        if len(values) > 1:
            self.refuse(f"'{key}' takes one number, not {len(values)}.", key)
        return values[0]


def read_sections(path: Path) -> list[Section]:
    sections: list[Section] = []
    for number, text in enumerate(read_text(path).split("\n"), start=1):
        line = "".join(text.partition("#")[0].partition(";")[0].split())
        if not line:
            continue
        key, equals, value = line.partition("=")
        if line.startswith("[") and line.endswith("]"):
            if len(sections) == MAX_SECTIONS:
                raise ModelError(f"{path} has more than {MAX_SECTIONS} sections, which is the limit.")
            sections.append(Section(path, number, _ALIASES.get(line[1:-1], line[1:-1])))
        elif not (equals and sections):
            expected = "[section] or key=value" if sections else "[section]"
            raise ModelError(
                f"{path}, line {number}: expected a Darknet {expected}, not {text.strip()[:40]!r}."
            )
        elif key not in sections[-1].values:  # Darknet takes the first of a repeated key
            sections[-1].values[key], sections[-1].lines[key] = value, number
    if not sections or sections[0].kind != "net":
        raise ModelError(f"{path} is not a Darknet network: it does not start with a [net] section.")
    return sections
