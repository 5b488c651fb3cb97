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
from detect.media.pixels import HLG, PQ
from detect.media.video import Clip, Sound

ENCODER_OPTIONS = {"preset": "superfast", "crf": "23", "bf": "0"}
_LIVE_ENCODER_OPTIONS = ENCODER_OPTIONS | {"tune": "zerolatency", "g": "60"}
_MUXER_OPTIONS = {"movflags": "+faststart"}
_LIVE_MUXER_OPTIONS = {
    "movflags": "+empty_moov+default_base_moof",
    "frag_duration": "1000000",  # microseconds
    "max_interleave_delta": "1000000",
    "flush_packets": "1",
}
_BROWSER_AUDIO = {"aac", "mp3"}
_LEAST_GAP = 0.05
"""Seconds by which sound may seem late, for rounding and resampling, before it is moved."""
_MATRICES = {1: Colorspace.ITU709, 5: Colorspace.ITU601, 6: Colorspace.ITU601}
"""By FFmpeg's number for the colour space."""
_BT709, _UNSPECIFIED = 1, 2


class Recording:
    """Of a live source it is written in fragments of a second, so that it plays however the run ends."""

    def __init__(self, path: str, clip: Clip, width: int, height: int) -> None:
        self.path = path
        self.clip = clip
        self._size = width, height
        options = _LIVE_MUXER_OPTIONS if clip.is_live else _MUXER_OPTIONS
        self._container: Any = av.open(path, "w", "mp4", container_options=dict(options))
        self._reformatter = VideoReformatter()
        self._pending: Any = None
        self._last_pts = -1
        source = clip.format
        options = _LIVE_ENCODER_OPTIONS if clip.is_live else ENCODER_OPTIONS
        video = self._video = self._container.add_stream("libx264", clip.rate, dict(options))
        encoder = video.codec_context
        encoder.width, encoder.height = width + width % 2, height + height % 2  # 4:2:0 needs even sides
        encoder.pix_fmt = "yuv420p"
        encoder.thread_type = "SLICE" if clip.is_live else "FRAME"  # frame threads hold frames back
        # The source's own clock keeps times exact, unless it is too coarse to part two frames or too fine for MP4.
        is_usable = not clip.is_live and Fraction(1, 1_000_000) <= source.time_base <= 1 / clip.rate
        self._time_base = source.time_base if is_usable else Fraction(1, 90_000)
        video.time_base = encoder.time_base = self._time_base
        if aspect := source.sample_aspect_ratio:
            encoder.sample_aspect_ratio = 1 / aspect if clip.is_transposed else aspect
        # Going back through the source's own matrix keeps its colours in players that guess or ignore it.
        space = _BT709 if source.matrix > max(_MATRICES) else source.matrix
        self._matrix = _MATRICES.get(space, Colorspace.ITU601)
        encoder.colorspace = space if space in _MATRICES else _UNSPECIFIED
        encoder.color_range = ColorRange.MPEG
        is_tone_mapped = source.transfer in (PQ, HLG)
        encoder.color_primaries = _BT709 if is_tone_mapped else source.primaries
        encoder.color_trc = _BT709 if is_tone_mapped else source.transfer
        self._tracks = [_AudioTrack(self._container, clip, track) for track in range(len(clip.audio))]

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

    def add_sound(self, sounds: Iterable[Sound]) -> None:
        for sound in sounds:
            if sound.track < len(self._tracks):  # a camera may come back with more tracks
                self._tracks[sound.track].add(sound)

    def finish(self, whole: bool) -> None:
        self._mux(self._video.encode(None))
        one_more = self._last_pts + round(1 / self.clip.rate / self._time_base)
        self._mux_pending(round(self.clip.end / self._time_base) if whole else one_more)
        for track in self._tracks:
            track.flush()
        self._container.close()

    def abandon(self) -> None:
        with suppress(av.FFmpegError, OSError):
            self._container.close()


class _AudioTrack:
    """One track: copied if browsers play it, else turned into AAC. A live source's may change, so is never copied."""

    def __init__(self, container: Any, clip: Clip, track: int) -> None:
        self._container = container
        decoder = clip.audio_decoders[track]
        self._next_pts: int | None = None
        self._resampler: Any = None
        self._resampled: object = None
        is_playable = decoder.codec.canonical_name in _BROWSER_AUDIO and decoder.rate >= 16_000
        self._is_copy = is_playable and not clip.is_live
        if self._is_copy:
            self._track = container.add_stream_from_template(clip.audio[track], opaque=True)
        else:
            rate = decoder.rate if decoder.rate in (44_100, 48_000) else 48_000
            self._track = container.add_stream(
                "aac", rate, layout="mono" if decoder.channels == 1 else "stereo"
            )

    def add(self, sound: Sound) -> None:
        packet = sound.packet
        if self._is_copy:
            stated = None if packet.pts is None else packet.pts + round(sound.shift / packet.time_base)
            packet.pts = packet.dts = self._place(stated, packet.duration or 1)
            packet.stream = self._track
            self._container.mux(packet)
            return
        with suppress(av.InvalidDataError):  # a damaged packet is a moment of silence
            for frame in sound.decoder.decode(packet):
                self._encode(frame, None if frame.pts is None else frame.pts * packet.time_base + sound.shift)

    def _encode(self, frame: Any, time: Fraction | None) -> None:
        rate, kind = self._track.codec_context.rate, (frame.format.name, frame.layout.name, frame.sample_rate)
        if kind != self._resampled:
            self._resampler, self._resampled = (
                av.AudioResampler("fltp", self._track.codec_context.layout, rate),
                kind,
            )
        frame.pts = None
        for resampled in self._resampler.resample(frame):
            stated = None if time is None else round(time * rate)
            is_gap = self._next_pts is None or (stated or 0) - self._next_pts > _LEAST_GAP * rate
            resampled.pts = self._place(stated if is_gap else None, resampled.samples)
            resampled.time_base = Fraction(1, rate)
            self._container.mux(self._track.encode(resampled))

    def _place(self, stated: int | None, length: int) -> int:
        """The stated time, unless it is missing or runs backwards."""
        start = max((pts for pts in (stated, self._next_pts) if pts is not None), default=0)
        self._next_pts = start + length
        return start

    def flush(self) -> None:
        if not self._is_copy:
            self._container.mux(self._track.encode(None))
