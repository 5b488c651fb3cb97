"""Finding a font that can write a class's name."""

import os
from functools import cache, lru_cache
from pathlib import Path

from PIL import ImageFont

_FOLDERS = (
    "/usr/share/fonts",
    "/usr/local/share/fonts",
    "~/.local/share/fonts",
    "~/.fonts",
    "/System/Library/Fonts",
    "/Library/Fonts",
    "~/Library/Fonts",
    "%WINDIR%/Fonts",
)
_STYLES = ("bold", "italic", "oblique", "mono", "light", "thin", "condensed", "narrow", "serif")
_NO_CHARACTER = "\U0010fffd"


def font_for(text: str, size: int) -> ImageFont.FreeTypeFont | None:
    """The plainest installed font that has every character."""
    font = _installed_font_for(text)
    return None if font is None else _resized(font, size)


@lru_cache(64)
def _resized(font: ImageFont.FreeTypeFont, size: int) -> ImageFont.FreeTypeFont:
    return font.font_variant(size=size, layout_engine=font.layout_engine)


@lru_cache(4096)
def _installed_font_for(text: str) -> ImageFont.FreeTypeFont | None:
    letters = set(text) - {" "}
    for path in _font_files():
        font = _open(path)
        if font and all(_shape(font, letter) != _shape(font, _NO_CHARACTER) for letter in letters):
            return font
    return None


def _shape(font: ImageFont.FreeTypeFont, letter: str) -> bytes:
    return bytes(font.getmask(letter))


@cache
def _open(path: Path) -> ImageFont.FreeTypeFont | None:
    try:
        return ImageFont.truetype(path, 12)
    except OSError:  # bitmap-only, or unreadable
        return None


@cache
def _font_files() -> list[Path]:
    def plainness(path: Path) -> tuple[bool, bool, int, str]:
        name = path.stem.lower()
        return any(style in name for style in _STYLES), "sans" not in name, len(name), name

    folders = (Path(os.path.expanduser(os.path.expandvars(folder))) for folder in _FOLDERS)
    return sorted((path for folder in folders for path in folder.rglob("*.[ot]t[fc]")), key=plainness)
