"""Annotated video: H.264 in MP4, with each frame at its own time and the sound kept."""

from collections.abc import Iterable
from contextlib import suppress
from fractions import Fraction
from typing import Any

import av
import cv2
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

from detect.arrays import Pixels
from detect.media.frames import Frame
from detect.media.video import Clip

ENCODER_OPTIONS = {"preset": "superfast", "crf": "23", "bf": "0"}
_BROWSER_AUDIO = {"aac", "mp3"}
_MATRICES = {1: Colorspace.ITU709, 5: Colorspace.ITU601, 6: Colorspace.ITU601}
"""By FFmpeg's number for the colour space."""
_BT709, _UNSPECIFIED = 1, 2


class Recording:
    def __init__(self, path: str, clip: Clip, width: int, height: int) -> None:
        self.path = path
        self.clip = clip
        self._size = width, height
        self._container: Any = av.open(path, "w", "mp4", container_options={"movflags": "+faststart"})
        self._reformatter = VideoReformatter()
        self._pending: Any = None
        self._last_pts = -1
        source = clip.video.codec_context
        video = self._video = self._container.add_stream("libx264", clip.rate, dict(ENCODER_OPTIONS))
        encoder = video.codec_context
        encoder.width, encoder.height = width + width % 2, height + height % 2  # 4:2:0 needs even sides
        encoder.pix_fmt = "yuv420p"
        encoder.thread_type = "FRAME"
        # The source's own clock keeps times exact, unless it is too coarse to part two frames or too fine for MP4.
        is_usable = not clip.is_live and Fraction(1, 1_000_000) <= clip.video.time_base <= 1 / clip.rate
        self._time_base: Fraction = clip.video.time_base if is_usable else Fraction(1, 90_000)
        video.time_base = encoder.time_base = self._time_base
        if aspect := clip.video.sample_aspect_ratio:
            encoder.sample_aspect_ratio = 1 / aspect if clip.is_transposed else aspect
        # Going back through the source's own matrix keeps its colours in players that guess or ignore it.
        space = _BT709 if source.colorspace > max(_MATRICES) else source.colorspace
        self._matrix = _MATRICES.get(space, Colorspace.ITU601)
        encoder.colorspace = space if space in _MATRICES else _UNSPECIFIED
        encoder.color_range = ColorRange.MPEG
        encoder.color_primaries = source.color_primaries
        encoder.color_trc = source.color_trc
        self._tracks = {track.index: _AudioTrack(self._container, track, clip.start) for track in clip.audio}

    def add(self, frame: Frame) -> None:
        assert frame.time is not None
        pixels = np.ascontiguousarray(self._fit(frame.pixels))
        image = self._reformatter.reformat(
            av.VideoFrame.from_numpy_buffer(pixels, "bgr24"),
            format="yuv420p",
            dst_colorspace=self._matrix,
            dst_color_range=ColorRange.MPEG,
        )
        image.pts = self._last_pts = max(round(frame.time / self._time_base), self._last_pts + 1)
        image.time_base = self._time_base
        self._mux(self._video.encode(image))
        self.add_sound(frame.sound)

    def _fit(self, pixels: Pixels) -> Any:
        """Frames of another size are scaled into the first one's, keeping their shape."""
        fitted: Any = pixels
        height, width = pixels.shape[:2]
        if (width, height) != self._size:
            scale = min(self._size[0] / width, self._size[1] / height)
            fitted = cv2.resize(pixels, (max(int(width * scale), 1), max(int(height * scale), 1)))
        encoder = self._video.codec_context
        pad_y, pad_x = encoder.height - fitted.shape[0], encoder.width - fitted.shape[1]
        if not pad_y and not pad_x:
            return fitted
        border = cv2.BORDER_REPLICATE if max(pad_y, pad_x) == 1 else cv2.BORDER_CONSTANT
        top, left = pad_y // 2, pad_x // 2
        return cv2.copyMakeBorder(fitted, top, pad_y - top, left, pad_x - left, border)

    def _mux(self, packets: Iterable[Any]) -> None:
        """A packet is held until the next one tells how long it shows."""
        for packet in packets:
            self._mux_pending(packet.pts)
            self._pending = packet

    def _mux_pending(self, until: int) -> None:
        if self._pending is not None:
            self._pending.duration = max(until - self._pending.pts, 1)
            self._container.mux(self._pending)

    def add_sound(self, packets: Iterable[Any]) -> None:
        for packet in packets:
            self._tracks[packet.stream.index].add(packet)

    def finish(self, whole: bool) -> None:
        self._mux(self._video.encode(None))
        one_more = self._last_pts + round(1 / self.clip.rate / self._time_base)
        self._mux_pending(round(self.clip.end / self._time_base) if whole else one_more)
        for track in self._tracks.values():
            track.flush()
        self._container.close()

    def abandon(self) -> None:
        with suppress(av.FFmpegError, OSError):
            self._container.close()


class _AudioTrack:
    """One track: copied if browsers play it, else turned into AAC."""

    def __init__(self, container: Any, source: Any, start: Fraction) -> None:
        self._container = container
        self._decoder = source.codec_context
        self._shift = round(start / source.time_base)
        self._next_pts: int | None = None
        self._is_copy = self._decoder.codec.canonical_name in _BROWSER_AUDIO and self._decoder.rate >= 16_000
        if self._is_copy:
            self._track = container.add_stream_from_template(source, opaque=True)
        else:
            rate = self._decoder.rate if self._decoder.rate in (44_100, 48_000) else 48_000
            layout = "mono" if self._decoder.channels == 1 else "stereo"
            self._track = container.add_stream("aac", rate, layout=layout)

    def add(self, packet: Any) -> None:
        if self._is_copy:
            stated = None if packet.pts is None else packet.pts - self._shift
            packet.pts = packet.dts = self._place(stated, packet.duration or 1)
            packet.stream = self._track
            self._container.mux(packet)
            return
        with suppress(av.InvalidDataError):  # a damaged packet is a moment of silence
            for sound in self._decoder.decode(packet):
                samples_per_tick = packet.time_base * sound.sample_rate
                stated = None if sound.pts is None else round((sound.pts - self._shift) * samples_per_tick)
                sound.pts = self._place(stated, sound.samples)
                sound.time_base = Fraction(1, sound.sample_rate)
                self._container.mux(self._track.encode(sound))

    def _place(self, stated: int | None, length: int) -> int:
        """The stated time, unless it is missing or runs backwards."""
        start = max((pts for pts in (stated, self._next_pts) if pts is not None), default=0)
        self._next_pts = start + length
        return start

    def flush(self) -> None:
        if not self._is_copy:
            self._container.mux(self._track.encode(None))
