"""Strips of text. OpenCV writes ASCII; Pillow and the installed fonts are loaded only for other scripts."""

from functools import cache
from itertools import groupby
from threading import Lock

import cv2
import numpy as np
from cachetools import LRUCache, cached

from detect.arrays import Pixels

type Colour = tuple[int, int, int]
"""BGR."""

STRIP_HEIGHT, _BASELINE = 1.4, 1.05
"""As multiples of the text's size."""
_WEIGHT = 500
_LONGEST_TEXT = 56
_CACHE_BYTES = 32 << 20
_font_lock = Lock()  # a face serves one thread at a time


def can_write(text: str) -> bool:
    with _font_lock:
        return all(run.isascii() or _has_font(run) for run in _runs(text))


@cached(LRUCache(_CACHE_BYTES, lambda strip: strip.nbytes), lock=Lock())
def text_strip(text: str, background: Colour, size: int) -> Pixels:
    """The text in black or white on a colour. Strips are shared, so do not write to one."""
    blue, green, red = background
    ink = (16, 16, 16) if 0.299 * red + 0.587 * green + 0.114 * blue > 130 else (255, 255, 255)
    with _font_lock:
        return np.concatenate([_render(run, ink, background, size) for run in _runs(text)], axis=1)


def _runs(text: str) -> list[str]:
    """The whole text if one font has it all, and else its ASCII and other parts."""
    text = "".join(filter(str.isprintable, text[:_LONGEST_TEXT])) or " "
    if text.isascii() or _has_font(text):
        return [text]
    return ["".join(run) for _, run in groupby(text, str.isascii)]


def _has_font(text: str) -> bool:
    from detect.outputs.fonts import font_for

    return font_for(text, 12) is not None


def _render(text: str, ink: Colour, background: Colour, size: int) -> Pixels:
    height, baseline = round(size * STRIP_HEIGHT), round(size * _BASELINE)
    if text.isascii():
        _, _, width, _ = cv2.getTextSize((0, 0), text, (0, 0), _sans(), size, _WEIGHT)
        strip = np.empty((height, max(width, 1), 3), np.uint8)
        cv2.rectangle(strip, (0, 0), (width, height), background, cv2.FILLED)
        cv2.putText(strip, text, (0, baseline), ink, _sans(), size, _WEIGHT)
        return strip
    from PIL import Image, ImageDraw

    from detect.outputs.fonts import font_for

    font = font_for(text, size)
    if font is None:
        return _render("?" * len(text), ink, background, size)
    image = Image.new("RGB", (max(round(font.getlength(text)), 1), height), background)
    weight = size / 60  # a light stroke keeps thin letters legible through compression
    ImageDraw.Draw(image).text((0, baseline), text, ink, font, "ls", stroke_width=weight)
    return np.asarray(image)


@cache
def _sans() -> cv2.FontFace:
    return cv2.FontFace("sans")
