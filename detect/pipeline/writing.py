"""Results become drafts of files, on other threads, and are passed on in order once those are written."""

import errno
import math
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import TYPE_CHECKING

from detect.media.frames import End, Frame
from detect.media.sources import Source
from detect.outputs.best_crops import BestCrops
from detect.outputs.drafts import Draft, Stamp, checksum
from detect.outputs.result import Outcome, Result
from detect.outputs.saver import COPY, PARTIAL, PARTIAL_PATTERN, Saver
from detect.pipeline.reading import Reading
from detect.pipeline.stages import Detected
from detect.pipeline.threads import QUEUED_PER_THREAD, in_order, queue_length
from detect.timing import Timing

if TYPE_CHECKING:
    from detect.media.video import Clip
    from detect.outputs.recording import Recording

THUMBNAIL_SECONDS = 5
"""The least time between a video's thumbnails."""


def write(items: Iterable[Detected | End], saver: Saver, reading: Reading) -> Generator[Outcome]:
    photos = ThreadPoolExecutor(reading.threads, "detect-write")
    videos = ThreadPoolExecutor(1, "detect-record")  # one, to keep the frames in order
    clips: dict[str, _ClipWriter] = {}
    """By location, since live sources come interleaved."""
    most = QUEUED_PER_THREAD * reading.threads

    def add(frame: Frame, result: Result) -> Outcome:
        assert frame.clip
        if frame.source.location not in clips:
            clips[frame.source.location] = _ClipWriter(frame.clip, saver, reading.timing)
        return clips[frame.source.location].add(frame, result)

    def finish(end: End) -> Outcome:
        try:
            if writer := clips.pop(end.source.location, None):
                return writer.end(end)
            return (
                Outcome.failure(end.source, end.error)
                if end.error
                else Outcome(end.source, None, not end.stopped)
            )
        finally:
            end.release()

    def submitted() -> Iterator[tuple[Future[Outcome], int]]:
        for item in items:
            if isinstance(item, End):
                yield videos.submit(finish, item), 0
                continue
            length = queue_length(item.frame.pixels.nbytes, most)
            if item.frame.clip:
                yield videos.submit(add, *item), 0 if item.frame.clip.is_live else length
            else:
                yield photos.submit(write_photo, *item, saver, reading.timing), length

    try:
        yield from in_order(submitted())
    finally:
        photos.shutdown(cancel_futures=True)
        videos.shutdown(cancel_futures=True)
        for writer in clips.values():
            writer.abandon()


def write_photo(frame: Frame, result: Result, saver: Saver, timing: Timing) -> Outcome:
    try:
        return Outcome(frame.source, result, True, saver.save(frame, result, timing), frame.checksum)
    except Exception as error:
        return Outcome.failure(frame.source, _cause(error))


def _cause(error: Exception) -> str:
    """Why one source's output could not be written. A full disk ends the run, since all would fail."""
    if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
        raise error
    return f"its output could not be written: {getattr(error, 'strerror', None) or error}"


class _ClipWriter:
    """Writes one video's frames, in order."""

    def __init__(self, clip: "Clip", saver: Saver, timing: Timing) -> None:
        from detect.outputs.overlay import Overlay

        self._source: Source = clip.source
        self._is_live, self._length = clip.is_live, clip.length
        self._saver, self._timing = saver, timing
        self._recording: Recording | None = None
        self._recording_name = ""
        self._labels: set[str] = set()
        self._next_thumbnail = -math.inf
        self._error: str | None = None
        self._overlay = Overlay(saver.style.lines)
        self._crops = BestCrops(saver)

    def add(self, frame: Frame, result: Result) -> Outcome:
        drafts: list[Draft] = []
        self._labels.update(result.detections.labels)
        try:
            if self._error is None:
                if "crops" in self._saver.formats:
                    drafts += self._crops.add(frame, result)
                drafts += self._saver.save(
                    frame, result, self._timing, self._overlay, self._takes_thumbnail(result)
                )
                if self._saver.annotates(self._source):
                    with self._timing.stage("write"):
                        drafts += self._record(frame)
        except Exception as error:
            if self._is_live and isinstance(error, OSError):  # it has no end at which to tell
                raise OSError(error.errno, error.strerror, self._saver.drafts.folder) from None
            self._error = _cause(error)
        return Outcome(self._source, result, False, drafts, length=self._length, is_live=self._is_live)

    def _takes_thumbnail(self, result: Result) -> bool:
        """The first frame does, and then now and again one with something in it."""
        time = result.time or 0
        if self._next_thumbnail > -math.inf and (time < self._next_thumbnail or not result.boxes):
            return False
        self._next_thumbnail = time + THUMBNAIL_SECONDS if result.boxes else time
        return True

    def _record(self, frame: Frame) -> Iterator[Draft]:
        from detect.outputs.recording import Recording

        assert frame.clip
        if self._recording is None:
            drafts, (height, width, _) = self._saver.drafts, frame.pixels.shape
            name = self._saver.reserve_recording(self._source) if self._is_live else drafts.new_name()
            self._recording, self._recording_name = (
                Recording(drafts.path(name), frame.clip, width, height),
                name,
            )
            if self._is_live:
                yield Draft(COPY, name, name, Stamp(0, 0, 0))
        self._recording.add(frame)

    def end(self, end: End) -> Outcome:
        drafts, crc = list[Draft](), None
        try:
            drafts += self._finish_recording(end)
            drafts += self._crops.finish()
            if not end.stopped:
                drafts += self._saver.sort(self._source, self._labels)
            if self._saver.is_recorded and not self._source.is_remote:
                with suppress(OSError):
                    crc = checksum(self._source.location) if not end.stopped else None
        except Exception as error:
            self.abandon()
            self._error = self._error or _cause(error)
        cause = end.error or self._error
        result = Result.failure(self._source.name, cause) if cause else None
        return Outcome(self._source, result, not end.stopped, drafts, crc, is_live=self._is_live)

    def _finish_recording(self, end: End) -> Iterator[Draft]:
        if self._recording is None:
            return
        is_whole = not end.stopped and not self._error
        if is_whole:
            self._recording.add_sound(end.sound)
        self._recording.finish(is_whole and not self._is_live)
        if not self._is_live:
            format, pattern = (COPY, "{picture}") if is_whole else (PARTIAL, PARTIAL_PATTERN)
            yield Draft(format, pattern, self._recording_name, Stamp.of(self._recording.path))

    def abandon(self) -> None:
        """A live recording stays, and plays as far as it was written."""
        if self._recording:
            self._recording.abandon()
