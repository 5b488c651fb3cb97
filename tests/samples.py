"""Photos and videos for tests, each with a red box that `RedDetector` finds without a device."""

import time
from fractions import Fraction
from pathlib import Path
from types import SimpleNamespace

import av
import numpy as np
from PIL import Image

from detect import Detections

ASTRONAUT = Path(__file__).resolve().parent.parent / "examples/astronaut.jpg"
BOX = [16, 32, 64, 64]
FORMATS = ("coco", "yolo", "yolo-conf", "voc", "csv", "crops", "sorted", "html")
"""Those that any source and detector can give."""


def scene(width=128, height=96, box=BOX):
    """RGB."""
    pixels = np.full((height, width, 3), (40, 90, 160), np.uint8)
    if box:
        pixels[box[1] : box[3], box[0] : box[2]] = (230, 20, 20)
    return pixels


def photo(path, pixels=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(scene() if pixels is None else pixels).save(path, **options)
    return path


def video(
    path,
    times=None,
    *,
    rate=25,
    sound=None,
    codec="libx264",
    pixels=None,
    rotation=0,
    mirror=False,
    **opening,
):
    """Frames at these times in seconds, and a tone in the codec `sound`."""
    times = [Fraction(n) / rate for n in range(12)] if times is None else times
    pixels = scene() if pixels is None else pixels
    tick = Fraction(1, 30_000)
    with av.open(str(path), "w", **opening) as container:
        track = container.add_stream(codec, rate, {"preset": "ultrafast"} if codec == "libx264" else {})
        encoder = track.codec_context
        encoder.height, encoder.width, _ = pixels.shape
        encoder.pix_fmt = "yuv444p" if encoder.width % 2 else "yuv420p"
        track.time_base = track.codec_context.time_base = tick
        if rotation or mirror:
            track.set_display_rotation(rotation, hflip=mirror)
        audio = sound and container.add_stream(sound, 48_000, layout="mono")
        for number, moment in enumerate(times):
            noisy = pixels.copy()
            noisy[-8:, :, 1] = np.random.default_rng(number).integers(0, 255, noisy[-8:, :, 1].shape)
            frame = av.VideoFrame.from_ndarray(noisy, "rgb24")
            frame.pts, frame.time_base = round(moment / tick), tick
            container.mux(track.encode(frame))
        container.mux(track.encode(None))
        if audio:
            wave = np.sin(
                np.arange(int(48_000 * (times[-1] + 1 / Fraction(rate)))) * 2 * np.pi * 440 / 48_000
            )
            frame = av.AudioFrame.from_ndarray((wave[None] / 2).astype(np.float32), "flt", "mono")
            frame.sample_rate, frame.pts = 48_000, 0
            container.mux(audio.encode(frame) + audio.encode(None))
    return path


def played(path):
    """Each frame's time and RGB pixels."""
    with av.open(str(path)) as container:
        return [(f.pts * f.time_base, f.to_ndarray(format="rgb24")) for f in container.decode(video=0)]


def files(folder, record=False):
    """The content of everything below a folder, hidden or not. The record's bytes differ from run to run."""
    paths = (p for p in folder.rglob("*") if p.is_file() and (record or p.name != ".detect.sqlite"))
    return {p.relative_to(folder).as_posix(): p.read_bytes() for p in paths}


def shown(folder):
    return sorted(name for name in files(folder) if not name.startswith("."))


class RedDetector:
    """Stands in for a Detector."""

    def __init__(self, names=("blue", "red"), delay=0.0, **settings):
        from detect.timing import Timing

        self.names, self.settings, self.delay, self.calls, self.timing = names, settings, delay, 0, Timing()
        self.model, self.conf = SimpleNamespace(assumptions=()), settings.get("conf", 0.25)

    def __call__(self, image, conf=None):
        self.calls += 1
        time.sleep(self.delay)
        rows, columns = np.nonzero((image[..., 2] > 150) & (image[..., 0] < 100))
        boxes = (
            [[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]]
            if len(rows) and (conf or 0) < 0.9
            else []
        )
        count = len(boxes)
        return Detections(
            np.float32(boxes).reshape(-1, 4), np.float32([0.9] * count), np.ones(count, int), self.names
        )

    def map(self, images, copy=None, conf=None):
        batch = []
        for image in images:
            batch.append(image)
            if len(batch) == 3:
                yield from (self(one, conf) for one in batch)
                batch = []
        yield from (self(one, conf) for one in batch)
