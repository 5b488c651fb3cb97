"""Labelled boxes."""

import math
from functools import lru_cache
from itertools import groupby
from threading import Lock

import cv2
import numpy as np
from PIL import Image, ImageDraw

from detect.arrays import Pixels
from detect.detections import Detections
from detect.outputs.fonts import font_for

Colour = tuple[int, int, int]
Area = tuple[int, int, int, int]

# Neighbours differ in hue and lightness, and the first, usually people, stands out from skin and foliage.
_PALETTE_RGB = (
    "2f6bff ffb000 00c2a8 ff4d6d 9b5cff 7ed321 ff7a1a 18c5f0 e83fd2 f5e13b "
    "0b9e5b ff9ec7 5146d9 c6f24d d62f2f 7fe7dc ff5c33 b9a2ff 00e676 0a7ea4"
)
_PALETTE: list[Colour] = [(b, g, r) for r, g, b in map(bytes.fromhex, _PALETTE_RGB.split())]
_TAGS_KEPT_CLEAR = 24
_LONGEST_LABEL = 48
_font_lock = Lock()  # a FreeType face serves one thread at a time


def draw(pixels: Pixels, found: Detections) -> None:
    """Draws the detections onto BGR pixels. Lines and text scale with the image."""
    height, width = pixels.shape[:2]
    size = _text_size(width, height)
    line = max(round(size / 7), 1)
    rows = zip(found.xyxy.tolist(), found.confidence.tolist(), found.class_id.tolist(), strict=True)
    boxes: list[tuple[Area, Colour]] = []
    tags: list[tuple[Area, Pixels]] = []
    for corners, confidence, class_id in rows:
        left, top, right, bottom = map(round, corners)
        box = left, top, max(right, left + 1), max(bottom, top + 1)
        boxes.append((box, _colour(class_id)))
        tag = _tag(found.names[class_id], class_id, f"{confidence:.0%}", size)
        tags.append((_place(tag, box, width, height, tags[:_TAGS_KEPT_CLEAR]), tag))
    for box, colour in reversed(boxes):  # the best end up on top
        _outline(pixels, box, colour, line)
    for (left, top, right, bottom), tag in reversed(tags):
        pixels[top:bottom, left:right] = tag[: bottom - top, : right - left]


def _colour(class_id: int) -> Colour:
    return _PALETTE[class_id % len(_PALETTE)]


def _text_size(width: int, height: int) -> int:
    """In steps of about 15%, so that photos of similar sizes share rendered text."""
    wanted = min(math.sqrt(width * height) / 36, min(width, height) / 10)
    return round(13 * 1.15 ** round(math.log(max(wanted / 13, 1), 1.15)))


def _outline(pixels: Pixels, box: Area, colour: Colour, line: int) -> None:
    """Square corners, all inside the box, so that one at the image's edge keeps its weight."""
    left, top, right, bottom = box
    line = min(line, (right - left + 1) // 2, (bottom - top + 1) // 2)
    for inset in range(line):
        cv2.rectangle(pixels, (left + inset, top + inset), (right - 1 - inset, bottom - 1 - inset), colour)


def _place(tag: Pixels, box: Area, width: int, height: int, others: list[tuple[Area, Pixels]]) -> Area:
    """Above the box, or else the next spot on its edge that is in the image and covers no better tag."""
    tag_height, tag_width = min(tag.shape[0], height), min(tag.shape[1], width)
    box_left, box_top, box_right, box_bottom = box
    above, inside, below = box_top - tag_height, (box_top, box_bottom - tag_height), box_bottom
    tops = (above, *inside, below) if box_bottom - box_top > 4 * tag_height else (above, below, *inside)
    candidates = []
    for left in (box_left, box_right - tag_width):
        left = max(min(left, width - tag_width), 0)
        for top in tops:
            if 0 <= top <= height - tag_height:
                right, bottom = left + tag_width, top + tag_height
                candidates.append((left, top, right, bottom))
                if not any(a < right and left < c and b < bottom and top < d for (a, b, c, d), _ in others):
                    return candidates[-1]
    return candidates[0] if candidates else (left, 0, left + tag_width, tag_height)


def _tag(label: str, class_id: int, score: str, size: int) -> Pixels:
    digits = [_text(digit, class_id, size) for digit in score]
    gap = _text(" ", class_id, size)
    return np.concatenate([gap, _text(label, class_id, size), gap, gap, *digits, gap], axis=1)


@lru_cache(2048)
def _text(text: str, class_id: int, size: int) -> Pixels:
    """A strip of text on its class's colour. A name that the installed fonts cannot write becomes its number."""
    text = "".join(filter(str.isprintable, text[:_LONGEST_LABEL])) or " "
    by_script = ["".join(run) for _, run in groupby(text, str.isascii)]
    with _font_lock:
        choices = ([text], by_script, [f"class {class_id}"])
        runs = next(runs for runs in choices if all(font_for(run, size) for run in runs))
        return np.concatenate([_rendered(run, _colour(class_id), size) for run in runs], axis=1)


def _rendered(text: str, colour: Colour, size: int) -> Pixels:
    blue, green, red = colour
    ink = (16, 16, 16) if 0.299 * red + 0.587 * green + 0.114 * blue > 130 else (255, 255, 255)
    font = font_for(text, size)
    assert font
    strip = Image.new("RGB", (max(round(font.getlength(text)), 1), round(size * 1.4)), colour)
    weight = size / 60  # a light stroke keeps thin letters legible through compression
    ImageDraw.Draw(strip).text((0, round(size * 1.05)), text, ink, font, "ls", stroke_width=weight)
    return np.asarray(strip)
