"""Reading video files, streams and cameras through PyAV."""

import errno
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from time import monotonic
from typing import Any, NamedTuple, cast

import av
import cv2
from av.video.reformatter import VideoReformatter

from detect.arrays import Pixels
from detect.errors import InputError
from detect.media.sources import CAMERA, MAX_PIXELS, Source, check_pixels

NETWORK_TIMEOUT = 15.0
_ROTATIONS = {1: cv2.ROTATE_90_COUNTERCLOCKWISE, 2: cv2.ROTATE_180, 3: cv2.ROTATE_90_CLOCKWISE}
_EXACT_DURATIONS = ("mov", "matroska")
"""Containers whose stated length is no estimate."""
_UNTIMED = ("mpjpeg", "mjpeg", "jpeg_pipe", "h264", "hevc")
"""Formats for which FFmpeg invents 25 frames a second; live, they are timed by their arrival."""
_TS_PACKET_SIZES = (188, 192, 204)
_MILLISECOND = Fraction(1, 1000)


class DecodedFrame(NamedTuple):
    """A decoded frame that is not yet converted, since it may be dropped."""

    number: int
    time: Fraction
    image: av.VideoFrame


class Clip:
    """An open video. It stays open until `close`, since a recording copies its sound."""

    def __init__(self, source: Source, keep_sound: bool = False) -> None:
        self.source = source
        try:
            self._container = _open(source)
        except (av.FFmpegError, OSError, ValueError) as error:
            # The error's own text holds the address, password and all.
            what = "the video" if source.kind == "video" else "the stream"
            cause = getattr(error, "strerror", "unsupported here")
            raise InputError(f"cannot open {what}: {cause}") from None
        video: Any = self._container.streams.best("video")
        if video is None or video.codec_context is None:
            self.close()
            raise InputError("there is no picture in it that can be decoded")
        self.video = video
        self.audio = [track for track in self._container.streams.audio if keep_sound and track.codec_context]
        self.duration = (self._container.duration or 0) / av.time_base
        self.is_live = source.kind == "stream" and self.duration <= 0
        self.rate = Fraction(video.guessed_rate or video.average_rate or 25)
        self.length: int | None = video.frames or round(self.duration * self.rate) or None
        self.start = Fraction(max(self._container.start_time or 0, 0), av.time_base)
        self.end = Fraction(0)
        """When the latest frame stops showing."""
        self.is_transposed = False
        self.error: str | None = None
        self._sound: deque[Any] = deque()
        self._reformatter = VideoReformatter()
        video.codec_context.options["max_pixels"] = str(MAX_PIXELS)
        if not self.is_live:  # frame threading would delay a live source
            video.codec_context.thread_type = "AUTO"

    def decode(self) -> Iterator[DecodedFrame]:
        """Every frame that can be decoded, at rising times. Damage is noted in `error`."""
        number, time = -1, Fraction(-1)
        is_untimed = self.is_live and self._container.format.name in _UNTIMED
        began = monotonic()
        for number, image in enumerate(self._demux_and_decode()):
            if image.is_corrupt:
                self._note_damage()
            pts = -1 if image.pts is None else image.pts * self.video.time_base - self.start
            if is_untimed:
                arrival = round((monotonic() - began) / _MILLISECOND) * _MILLISECOND
                pts = max(arrival, time + _MILLISECOND)
            time = Fraction(pts) if pts > time and pts >= 0 else self.end
            self.end = time + (image.duration * self.video.time_base or 1 / self.rate)
            yield DecodedFrame(number, time, image)
        if number < 0:
            self.error = self.error or "there is no picture in it that can be decoded"
        elif self.error:
            self.error += f"; {number + 1:,} frames could be read"

    def _demux_and_decode(self) -> Iterator[av.VideoFrame]:
        decoder = self.video.codec_context
        reached = 0.0
        try:
            check_pixels(decoder.width, decoder.height)
            for packet in self._container.demux():
                if not packet.size:
                    continue
                if packet.pts is not None:
                    reached = max(reached, float((packet.pts + (packet.duration or 0)) * packet.time_base))
                # Transport streams flag every join as corrupt; the decoder finds real damage in them.
                if packet.is_corrupt and self._container.format.name != "mpegts":
                    self._note_damage()
                if packet.stream is self.video:
                    try:
                        yield from decoder.decode(packet)
                    except av.FFmpegError:
                        self._note_damage()
                elif packet.stream in self.audio and not packet.is_corrupt:
                    self._sound.append(packet)
        except InputError as error:
            self.error = str(error)
        except (av.FFmpegError, OSError) as error:
            if self.source.kind != "stream" or error.errno != errno.EIO:  # how a server's hanging up reads
                self.error = f"the video broke off: {error.strerror}"
        try:
            yield from decoder.decode(None)
        except av.FFmpegError:
            self._note_damage()
        if self._container.format.name == "mpegts" and self.source.kind == "video":
            size = self.source.stamp[0]
            if all(size % packet_size for packet_size in _TS_PACKET_SIZES):
                self._note_damage()
        is_exact = self._container.format.name.startswith(_EXACT_DURATIONS)
        if is_exact and reached < self.duration - 0.1 - 2 / self.rate:
            self.error = f"the video is cut short at {reached:.1f} s of {self.duration:.1f} s"

    def _note_damage(self) -> None:
        if not self.is_live:  # joining a live stream between key frames is no fault
            self.error = "the video is cut short or damaged"

    def to_pixels(self, image: av.VideoFrame) -> Pixels:
        """Upright BGR, in memory of its own: drawing must not spoil the decoder's reference frames."""
        pixels: Any = self._reformatter.reformat(image, format="bgr24").to_ndarray()
        turns = round(image.rotation / 90) % 4
        self.is_transposed = turns % 2 == 1
        if turns:
            pixels = cv2.rotate(pixels, _ROTATIONS[turns])
        elif image.format.name == "bgr24":
            pixels = pixels.copy()
        return cast(Pixels, pixels)

    def take_sound(self) -> list[Any]:
        return [self._sound.popleft() for _ in range(len(self._sound))]

    def close(self) -> None:
        with suppress(av.FFmpegError):
            self._container.close()


def _open(source: Source) -> Any:
    location, driver, options = source.location, None, {}
    if location.startswith(CAMERA):
        location, driver = _camera(location.removeprefix(CAMERA))
        options = {"framerate": "30"} if driver == "avfoundation" else {}
    elif source.kind == "stream":
        options = {"analyzeduration": "1000000"}
        if location.lower().startswith("rtsp"):
            options["rtsp_flags"] = "prefer_tcp"
    timeout = NETWORK_TIMEOUT if source.kind == "stream" else None
    return av.open(location, "r", driver, container_options=options, timeout=timeout)


def _camera(name: str) -> tuple[str, str]:
    if sys.platform == "darwin":
        return name, "avfoundation"
    if sys.platform == "win32":
        return f"video={name}", "dshow"
    return f"/dev/video{name}" if name.isdigit() else name, "v4l2"
