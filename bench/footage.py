"""Folders and videos to time the command line on, made from a folder of JPEGs."""

from itertools import cycle, islice
from pathlib import Path

import av
import cv2
import numpy as np
from PIL import Image

from detect.arrays import Pixels

_ORIENTATION, _TURNED = 0x0112, 6


def _jpegs(folder: Path) -> list[Path]:
    if not (paths := sorted(folder.resolve().rglob("*.jpg"))):
        raise FileNotFoundError(f"{folder} has no JPEGs")
    return paths


def _enlarged(path: Path, width: int, height: int) -> Pixels:
    """RGB, with a sensor's noise, without which it would be much quicker to decode than a camera's."""
    pixels = cv2.resize(cv2.imread(str(path), cv2.IMREAD_COLOR_RGB), (width, height))
    noise = np.random.default_rng(0).integers(0, 12, (height, width, 1), np.uint8)
    return cv2.add(pixels, noise.repeat(3, 2))


def photos(count: int, originals: Path, folder: Path) -> Path:
    """Links to the originals, repeated if there are too few."""
    folder.mkdir()
    for number, photo in enumerate(islice(cycle(_jpegs(originals)), count)):
        (folder / f"{number:06}.jpg").symlink_to(photo)
    return folder


def phone_photos(count: int, originals: Path, folder: Path) -> Path:
    """4032×3024, about 3 MB each. Every other one is upright only by its EXIF, as a phone stores it."""
    distinct = folder.with_name("distinct")
    distinct.mkdir()
    for number, path in enumerate(islice(cycle(_jpegs(originals)), 4)):
        exif = Image.Exif()
        if number % 2:
            exif[_ORIENTATION] = _TURNED
        pixels = np.rot90(_enlarged(path, 3024, 4032)) if number % 2 else _enlarged(path, 4032, 3024)
        Image.fromarray(pixels).save(distinct / f"{number}.jpg", quality=92, exif=exif)
    return photos(count, distinct, folder)


def video_1080p(frames: int, originals: Path, stem: Path) -> Path:
    """H.264 at 30 frames a second. It pans across a photo for a second, then cuts to the next."""
    path, scenes = stem.with_suffix(".mp4"), cycle(_jpegs(originals))
    with av.open(path, "w") as container:
        track = container.add_stream("libx264", 30, {"preset": "superfast", "crf": "26"})
        track.width, track.height = 1920, 1080
        for number in range(frames):
            if (step := number % 30) == 0:
                scene = _enlarged(next(scenes), 1920 + 4 * 30, 1080)
            view = np.ascontiguousarray(scene[:, 4 * step :][:, :1920])
            container.mux(track.encode(av.VideoFrame.from_ndarray(view, "rgb24")))
        container.mux(track.encode(None))
    return path
