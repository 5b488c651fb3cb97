"""Reading video files, streams and cameras through PyAV."""

import sys
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from itertools import chain, islice
from time import monotonic
from typing import Any, NamedTuple

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from detect.arrays import Pixels
from detect.errors import InputError
from detect.media import urls
from detect.media.pixels import HLG, PQ, TRANSPOSED, tone_map, upright
from detect.media.sources import CAMERA, MAX_PIXELS, Source, check_pixels

_EXACT_DURATIONS = ("mov", "matroska")
"""Containers whose stated length is no estimate."""
_UNTIMED = ("mpjpeg", "mjpeg", "jpeg_pipe", "h264", "hevc")
"""Formats for which FFmpeg invents 25 frames a second; live, they are timed by their arrival."""
_ENDLESS = ("hls", "dash", "sdp", "mpjpeg")
_LARGEST_SIZE = 1 << 30
"""Some cameras announce 1 or 2 GB, and never end."""
_PHOTO_BRANDS = ("avif", "heic", "heix", "mif1")
_TS_PACKET_SIZES = (188, 192, 204)
_MILLISECOND = Fraction(1, 1000)
_LIVE_SOUND_PACKETS = 2000
_NO_PICTURE = "there is no picture in it that can be decoded"
_ORIENTATIONS: dict[tuple[int, ...], int] = {
    (-1, 0, 0, 1): 2,
    (-1, 0, 0, -1): 3,
    (1, 0, 0, -1): 4,
    (0, 1, 1, 0): 5,
    (0, 1, -1, 0): 6,
    (0, -1, -1, 0): 7,
    (0, -1, 1, 0): 8,
}
"""EXIF's number for each display matrix, by the signs of its upper left four values."""


class DecodedFrame(NamedTuple):
    """A decoded frame that is not yet converted, since it may be dropped."""

    clip: "Clip"
    number: int
    time: Fraction
    image: av.VideoFrame


class Sound(NamedTuple):
    """An audio packet, with all that is needed of its track once the connection is closed."""

    track: int
    packet: Any
    decoder: Any
    shift: Fraction
    """The seconds to add to its time, to have the time of the frames."""


class Format(NamedTuple):
    """What a recording copies from its source. Colours are given by their numbers in ITU-T H.273."""

    time_base: Fraction
    sample_aspect_ratio: Fraction | None
    matrix: int
    primaries: int
    transfer: int


class Clip:
    """An open video, or one connection to a live source. Close a file only once its sound has been copied."""

    def __init__(self, source: Source, keep_sound: bool = False) -> None:
        self.source, self.keep_sound = source, keep_sound
        try:
            self._container = _open(source)
        except (av.FFmpegError, OSError, ValueError) as error:
            what = "the video" if source.kind == "video" else "the stream"
            raise InputError(f"cannot open {what}: {_cause(error)}") from None
        video: Any = self._container.streams.best("video")
        if video is None or video.codec_context is None:
            self.close()
            raise InputError(_NO_PICTURE)
        self._video, decoder = video, video.codec_context
        self._packets = self._container.demux()
        self.audio = [track for track in self._container.streams.audio if keep_sound and track.codec_context]
        self.audio_decoders = [track.codec_context for track in self.audio]
        self.duration = max(self._container.duration or 0, 0) / av.time_base
        self.is_live = source.kind == "stream" and not self.duration and not self._has_size()
        self.rate = Fraction(video.guessed_rate or video.average_rate or 25)
        self.length: int | None = video.frames or round(self.duration * self.rate) or None
        self.frame_bytes = 3 * decoder.width * decoder.height
        self.format = Format(
            video.time_base,
            video.sample_aspect_ratio,
            decoder.colorspace,
            decoder.color_primaries,
            decoder.color_trc,
        )
        self.frame_count = 0
        self.end = Fraction(0)
        """When the latest frame stops showing."""
        self.is_transposed = False
        self.error: str | None = None
        self._shift = -Fraction(max(self._container.start_time or 0, 0), av.time_base)
        self._sound: deque[Sound] = deque(maxlen=_LIVE_SOUND_PACKETS if self.is_live else None)
        self._reformatter = VideoReformatter()
        decoder.options["max_pixels"] = str(MAX_PIXELS)
        if not self.is_live:  # frame threading would delay a live source
            decoder.thread_type = "AUTO"

    @property
    def _format_name(self) -> str:
        return str(self._container.format.name)

    def _has_size(self) -> bool:
        """Whether a web server gave the video's length in bytes. A playlist's is only its own."""
        if not urls.is_http(self.source.location) or self._format_name in _ENDLESS:
            return False
        return bool(0 < (self._container.size or 0) < _LARGEST_SIZE)

    def is_photo(self) -> bool:
        """Whether a web address holds one picture. Ask before decoding."""
        if not urls.is_http(self.source.location):
            return False
        if not self._format_name.endswith(("_pipe", "image2")):
            return self._container.metadata.get("major_brand") in _PHOTO_BRANDS
        first: list[Any] = []
        with suppress(av.FFmpegError, OSError):
            first.extend(islice(self._packets, 2))
        self._packets = chain(first, self._packets)
        return sum(packet.size > 0 for packet in first) < 2

    def continue_from(self, earlier: "Clip", seconds_lost: float) -> None:
        """Makes the frame numbers, the times and the sound carry on from an earlier connection's."""
        self.frame_count = earlier.frame_count
        self.end = earlier.end + _whole_milliseconds(seconds_lost)
        self._shift += self.end
        self._sound = earlier._sound

    def decode(self) -> Iterator[DecodedFrame]:
        """Every frame that can be decoded, at rising times. Damage is noted in `error`."""
        is_untimed = self.is_live and self._format_name in _UNTIMED
        time_base, start, began = self.format.time_base, self.end, monotonic()
        time = start - _MILLISECOND
        for image in self._demux_and_decode():
            if image.is_corrupt:
                self._note_damage()
            stated = time if image.pts is None else image.pts * time_base + self._shift
            if is_untimed:
                stated = max(start + _whole_milliseconds(monotonic() - began), time + _MILLISECOND)
            time = stated if stated > time and stated >= start else self.end
            self.end = time + (image.duration * time_base or 1 / self.rate)
            self.frame_count += 1
            yield DecodedFrame(self, self.frame_count - 1, time, image)
        if time < start:
            self.error = self.error or _NO_PICTURE
        elif self.error and not self.is_live:
            self.error += f"; {self.frame_count:,} frames could be read"

    def _demux_and_decode(self) -> Iterator[av.VideoFrame]:
        decoder = self._video.codec_context
        reached = 0.0
        try:
            check_pixels(decoder.width, decoder.height)
            for packet in self._packets:
                if not packet.size:
                    continue
                if packet.pts is not None:
                    reached = max(reached, float((packet.pts + (packet.duration or 0)) * packet.time_base))
                # Transport streams flag every join as corrupt; the decoder finds real damage in them.
                if packet.is_corrupt and self._format_name != "mpegts":
                    self._note_damage()
                if packet.stream is self._video:
                    yield from self._decoded(packet)
                elif packet.stream in self.audio and not packet.is_corrupt:
                    track = self.audio.index(packet.stream)
                    self._sound.append(Sound(track, packet, self.audio_decoders[track], self._shift))
        except InputError as error:
            self.error = str(error)
        except (av.FFmpegError, OSError) as error:
            self.error = _cause(error) if self.is_live else f"the video broke off: {_cause(error)}"
        yield from self._decoded(None)
        self._check_whole(reached)

    def _decoded(self, packet: Any) -> list[av.VideoFrame]:
        try:
            return list(self._video.codec_context.decode(packet))
        except av.FFmpegError:
            self._note_damage()
            return []

    def _check_whole(self, reached: float) -> None:
        size = self.source.stamp[0]
        if self._format_name == "mpegts" and all(size % packet_size for packet_size in _TS_PACKET_SIZES):
            self._note_damage()
        if self._format_name.startswith(_EXACT_DURATIONS) and reached < self.duration - 0.1 - 2 / self.rate:
            self.error = f"the video is cut short at {reached:.1f} s of {self.duration:.1f} s"

    def _note_damage(self) -> None:
        if not self.is_live:  # joining a live stream between key frames is no fault
            self.error = "the video is cut short or damaged"

    def to_pixels(self, image: av.VideoFrame) -> Pixels:
        """Upright BGR, in memory of its own: drawing must not spoil the decoder's reference frames."""
        is_hdr = image.color_trc in (PQ, HLG)
        try:
            pixels: Any = self._reformatter.reformat(
                image, format="bgr48le" if is_hdr else "bgr24"
            ).to_ndarray()
        except (av.FFmpegError, OSError, ValueError):
            colours = f"{image.format.name} with matrix {image.colorspace} of ITU-T H.273"
            raise InputError(f"its colours ({colours}) cannot be converted to RGB") from None
        if is_hdr:
            pixels = tone_map(pixels, image.color_trc, image.color_primaries)
        elif image.format.name == "bgr24":
            pixels = pixels.copy()
        orientation = _orientation(image)
        self.is_transposed = orientation in TRANSPOSED
        return np.ascontiguousarray(upright(pixels, orientation))

    def take_sound(self) -> list[Sound]:
        return [self._sound.popleft() for _ in range(len(self._sound))]

    def close(self) -> None:
        with suppress(av.FFmpegError):
            self._container.close()


def _orientation(image: av.VideoFrame) -> int | None:
    side_data = image.side_data.get("DISPLAYMATRIX")
    if side_data is None:
        return None
    a, b, _, c, d = np.frombuffer(bytes(side_data), np.int32)[:5].tolist()
    nearest = (0, b, c, 0) if abs(b) + abs(c) > abs(a) + abs(d) else (a, 0, 0, d)
    return _ORIENTATIONS.get(tuple(np.sign(nearest).tolist()))


def _whole_milliseconds(seconds: float) -> Fraction:
    return round(seconds * 1000) * _MILLISECOND


def _cause(error: Exception) -> str:
    """The error's own text holds the address, password and all."""
    if isinstance(error, av.ExitError):
        return f"no answer for {urls.NETWORK_TIMEOUT:g} s"
    return getattr(error, "strerror", "unsupported here")


def _open(source: Source) -> Any:
    location, driver, options = source.location, None, {}
    if location.startswith(CAMERA):
        location, driver = _camera(location.removeprefix(CAMERA))
        options = {"framerate": "30"} if driver == "avfoundation" else {}
    elif source.kind == "stream":
        options = {"analyzeduration": "1000000"}
        if location.lower().startswith("rtsp"):
            options["rtsp_flags"] = "prefer_tcp"
    timeout = urls.NETWORK_TIMEOUT if source.kind == "stream" else None
    return av.open(location, "r", driver, container_options=options, timeout=timeout)


def _camera(name: str) -> tuple[str, str]:
    if sys.platform == "darwin":
        return name, "avfoundation"
    if sys.platform == "win32":
        return f"video={name}", "dshow"
    return f"/dev/video{name}" if name.isdigit() else name, "v4l2"
