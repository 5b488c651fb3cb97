"""The classes that a user asks for, by name or number."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from pathlib import PurePath

from detect.errors import InputError


def class_ids(classes: Iterable[str | int] | str, labels: Sequence[str]) -> tuple[int, ...]:
    """The classes with these names, in any case, or these numbers."""
    chosen: set[int] = set()
    for wanted in classes.split(",") if isinstance(classes, str) else classes:
        text = str(wanted).strip()
        named = [number for number, label in enumerate(labels) if label.casefold() == text.casefold()]
        if named and isinstance(wanted, str):
            chosen.update(named)
        elif text.isdecimal() and int(text) < len(labels):
            chosen.add(int(text))
        elif PurePath(text).suffix in (".names", ".txt"):
            raise InputError(
                f"'{text}' looks like a names file: give it to --names. --classes picks among the names."
            )
        else:
            close = get_close_matches(text, labels, 1)
            shown = ", ".join(labels[:100]) + (", ..." if len(labels) > 100 else "")
            hint = f"Did you mean '{close[0]}'?" if close else f"Its classes are: {shown}."
            raise InputError(f"The model has no class '{text}'. {hint}")
    return tuple(sorted(chosen))
