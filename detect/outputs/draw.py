"""Boxes, keypoints, labels and the legend."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, overload

import cv2
import numpy as np

from detect.arrays import Array, Floats, Pixels
from detect.detections import Detections
from detect.media.images import ImageLike, Order, load_image
from detect.outputs.lettering import STRIP_HEIGHT, Colour, can_write, text_strip
from detect.outputs.placement import Placer, Rect, area, overlap
from detect.outputs.style import Style

if TYPE_CHECKING:
    from PIL import Image

DARK: Colour = (40, 40, 40)

# Neighbours differ in hue and lightness, and the first, usually people, stands out from skin and foliage.
_PALETTE_RGB = (
    "2f6bff ffb000 00c2a8 ff4d6d 9b5cff 7ed321 ff7a1a 18c5f0 e83fd2 f5e13b "
    "0b9e5b ff9ec7 5146d9 c6f24d d62f2f 7fe7dc ff5c33 b9a2ff 00e676 0a7ea4"
)
_SHADES = ((1, 0), (0.55, 115), (0.7, 0), (0.5, 60))
"""Gain and offset: plain, pale, dark and muted, so that COCO's 80 classes all differ."""
_PALETTE: list[Colour] = [
    (round(gain * blue + offset), round(gain * green + offset), round(gain * red + offset))
    for gain, offset in _SHADES
    for red, green, blue in map(bytes.fromhex, _PALETTE_RGB.split())
]
_SMALLEST_TEXT = 9
_TEXT_PER_LINE_WIDTH = 7
_LEGEND_ROWS = 2
_VISIBLE_KEYPOINT = 0.5
_COCO_KEYPOINTS = 17
_COCO_SKELETON = (
    *((3, 1), (1, 0), (0, 2), (2, 4)),  # from ear to ear
    *((9, 7), (7, 5), (5, 6), (6, 8), (8, 10)),  # from wrist to wrist
    *((15, 13), (13, 11), (11, 12), (12, 14), (14, 16)),  # from ankle to ankle
    *((5, 11), (6, 12)),  # the flanks
)


@overload
def draw(  # type: ignore[overload-overlap]
    image: Array, found: Detections, *, labels: bool = ..., line_width: int | None = ..., order: Order = ...
) -> Pixels: ...
@overload
def draw(
    image: ImageLike, found: Detections, *, labels: bool = ..., line_width: int | None = ...
) -> "Image.Image": ...
def draw(
    image: ImageLike,
    found: Detections,
    *,
    labels: bool = True,
    line_width: int | None = None,
    order: Order = "bgr",
) -> "Pixels | Image.Image":
    """Draws the detections, and returns the picture. Lines and text are sized by the picture and by each box.

    An array gives a colour array with its channels in `order`: the same one, if that is writable uint8 colour.
    A path, bytes or a PIL image gives a new PIL image, which a notebook shows.
    """
    pixels, order = load_image(image, order)
    if not pixels.flags.writeable:
        pixels = pixels.copy()
    bgr = pixels if order == "bgr" else pixels[..., ::-1]
    canvas = np.ascontiguousarray(bgr)
    annotate(canvas, found, Style(labels, line_width))
    if not isinstance(image, np.ndarray):
        from detect.media.pillow import to_image

        return to_image(canvas)
    if canvas is not bgr:
        bgr[:] = canvas
    return pixels


def annotate(pixels: Pixels, found: Detections, style: Style) -> None:
    """Turns contiguous BGR pixels into their annotated copy."""
    height, width = pixels.shape[:2]
    for shape in (*style.zones, *style.lines):
        _draw_shape(pixels, shape.in_pixels(width, height))
    _draw_objects(pixels, found, style)


def colour(index: int) -> Colour:
    """For a class or a track."""
    return _PALETTE[index % len(_PALETTE)]


def text_size(width: int, height: int) -> int:
    """The largest text that suits a picture."""
    short_side = min(width, height)
    wanted = max(min(math.sqrt(width * height) / 36, short_side / 10), 13)
    return _stepped(min(wanted, short_side / 10))


def paste(pixels: Pixels, strip: Pixels, left: int, top: int) -> None:
    """What falls outside the picture is left off."""
    strip = strip[max(-top, 0) :, max(-left, 0) :]
    left, top = max(left, 0), max(top, 0)
    target = pixels[top : top + strip.shape[0], left : left + strip.shape[1]]
    target[:] = strip[: target.shape[0], : target.shape[1]]


def _draw_shape(pixels: Pixels, polygon: Floats) -> None:
    """White on dark, which shows on any background."""
    height, width = pixels.shape[:2]
    line = max(text_size(width, height) // 12, 1)
    outline = [polygon.round().astype(np.int32)]
    cv2.polylines(pixels, outline, True, DARK, line + 2, cv2.LINE_AA)
    cv2.polylines(pixels, outline, True, (255, 255, 255), line, cv2.LINE_AA)


def _draw_objects(pixels: Pixels, found: Detections, style: Style) -> None:
    height, width = pixels.shape[:2]
    largest = text_size(width, height)
    smallest = min(max(largest // 4, 11), largest)
    boxes = [_whole_pixels(corners, width, height) for corners in found.xyxy.tolist()]
    wanted = [min(math.sqrt(area(box)) / 5, largest) for box in boxes]
    colours = list(map(colour, (found.class_id if found.track_id is None else found.track_id).tolist()))
    for index in reversed(range(len(boxes))):  # the best end up on top
        line = int(style.line_width or max(round(max(wanted[index], largest / 3) / _TEXT_PER_LINE_WIDTH), 1))
        _draw_outline(pixels, boxes[index], colours[index], line)
        if found.keypoints is not None:
            _draw_keypoints(pixels, found.keypoints[index], colours[index], line)
    if style.labels and boxes:
        sizes = [_stepped(max(size, smallest)) for size in wanted]
        _draw_labels(pixels, found, boxes, colours, sizes)


def _stepped(size: float) -> int:
    """In steps of about 15%, so that boxes of similar sizes share rendered text."""
    return max(round(13 * 1.15 ** round(math.log(size / 13, 1.15))), _SMALLEST_TEXT)


def _whole_pixels(corners: Sequence[float], width: int, height: int) -> Rect:
    left, top, right, bottom = map(round, corners)
    left, top = min(max(left, 0), width - 1), min(max(top, 0), height - 1)
    return left, top, max(min(right, width), left + 1), max(min(bottom, height), top + 1)


def _draw_outline(pixels: Pixels, box: Rect, colour: Colour, line: int) -> None:
    """Square corners, all inside the box, so that one at the image's edge keeps its weight."""
    left, top, right, bottom = box[0], box[1], box[2] - 1, box[3] - 1
    inset = min(line - 1, right - left, bottom - top)
    cv2.rectangle(pixels, (left, top), (right, top + inset), colour, cv2.FILLED)
    cv2.rectangle(pixels, (left, bottom - inset), (right, bottom), colour, cv2.FILLED)
    cv2.rectangle(pixels, (left, top), (left + inset, bottom), colour, cv2.FILLED)
    cv2.rectangle(pixels, (right - inset, top), (right, bottom), colour, cv2.FILLED)


def _draw_keypoints(pixels: Pixels, keypoints: Floats, colour: Colour, line: int) -> None:
    reach = 2 * max(pixels.shape)
    visible = {
        index: (round(x), round(y))
        for index, (x, y, confidence) in enumerate(keypoints.tolist())
        if confidence >= _VISIBLE_KEYPOINT and abs(x) < reach and abs(y) < reach
    }
    for start, end in _COCO_SKELETON if len(keypoints) == _COCO_KEYPOINTS else ():
        if start in visible and end in visible:
            cv2.line(pixels, visible[start], visible[end], colour, line, cv2.LINE_AA)
    for point in visible.values():
        cv2.circle(pixels, point, line + 1, colour, cv2.FILLED, cv2.LINE_AA)
        cv2.circle(pixels, point, (line + 1) // 2, (255, 255, 255), cv2.FILLED, cv2.LINE_AA)


def _draw_labels(
    pixels: Pixels, found: Detections, boxes: Sequence[Rect], colours: Sequence[Colour], sizes: Sequence[int]
) -> None:
    """The best boxes choose first. If any label finds no room, a legend is added."""
    height, width = pixels.shape[:2]
    words = _label_words(found)
    longest = max(len(" ".join(label)) for label in words) + 2
    placer = Placer(width, height, boxes, round(longest * STRIP_HEIGHT * max(sizes) ** 2))
    placed: list[tuple[Rect, list[Pixels]]] = []
    for box, label, colour, size in zip(boxes, words, colours, sizes, strict=True):
        strips = [text_strip(f" {word}", colour, size) for word in label]
        ending = text_strip(" ", colour, size)
        for parts in ([*strips, ending], [*strips[:-1], ending]):  # with the confidence, or else without
            if spot := placer.place(box, sum(part.shape[1] for part in parts), ending.shape[0]):
                placed.append((spot, parts))
                break
    legend = _draw_legend(pixels, found) if len(placed) < len(boxes) else []
    for spot, parts in placed:
        if not any(overlap(spot, entry) for entry in legend):
            left, top, right, bottom = spot
            np.concatenate(parts, axis=1, out=pixels[top:bottom, left:right])


def _label_words(found: Detections) -> list[list[str]]:
    """Each is rendered on its own, so that it can be kept for other labels."""
    rows = zip(found.class_id.tolist(), found.confidence.tolist(), strict=True)
    labels = [
        [drawn_name(found.names[class_id], class_id), f"{confidence:.0%}"] for class_id, confidence in rows
    ]
    if found.track_id is not None:
        for label, track_id in zip(labels, found.track_id.tolist(), strict=True):
            label.insert(1, f"#{track_id}")
    return labels


@lru_cache(2048)
def drawn_name(name: str, class_id: int) -> str:
    return name if can_write(name) else f"class {class_id}"


def _draw_legend(pixels: Pixels, found: Detections) -> list[Rect]:
    """Each class's count on its colour, commonest first, in rows from the bottom left. Gives what it covers."""
    height, width = pixels.shape[:2]
    size = _stepped(0.8 * text_size(width, height))
    row_height = round(size * STRIP_HEIGHT)
    row_count = min(_LEGEND_ROWS, height // (5 * row_height))
    counts = Counter(found.class_id.tolist()).most_common()
    covered: list[Rect] = []
    left, row = 0, 1
    for position, (class_id, count) in enumerate(counts):
        background = colour(class_id) if found.track_id is None else DARK
        entry = text_strip(f" {count:,} {drawn_name(found.names[class_id], class_id)} ", background, size)
        if left and left + entry.shape[1] > width and row < row_count:
            left, row = 0, row + 1
        if row > row_count:
            break
        rest = text_strip(f" +{sum(count for _, count in counts[position:]):,} ", DARK, size)
        kept_clear = rest.shape[1] if row == row_count and position < len(counts) - 1 else 0
        is_full = left > 0 and left + entry.shape[1] + kept_clear > width
        strip, top = rest if is_full else entry, height - row * row_height
        paste(pixels, strip, left, top)
        covered.append((left, top, left + strip.shape[1], top + row_height))
        left += strip.shape[1]
        if is_full:
            break
    return covered
