"""Results become files, on other threads, and are passed on in order once they are written."""

import errno
from collections.abc import Generator, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, NamedTuple

from detect.media.frames import End, Frame
from detect.media.sources import Source
from detect.outputs.folder import discard
from detect.outputs.names import Names
from detect.outputs.result import Result
from detect.outputs.saver import Saver
from detect.pipeline.reading import Reading
from detect.pipeline.stages import Detected
from detect.pipeline.threads import QUEUED_PER_THREAD, in_order, queue_length
from detect.timing import Timing

if TYPE_CHECKING:
    from detect.outputs.recording import Recording


class Outcome(NamedTuple):
    source: Source
    result: Result | None
    """None for the end of a video that was read whole, or stopped."""
    is_last: bool
    """Whether this finishes the source."""
    length: int | None = None
    """How many frames the video has, if it says."""


def write(
    items: Iterable[Detected | End], saver: Saver, names: Mapping[str, Names], reading: Reading
) -> Generator[Outcome]:
    timing = reading.timing
    photos = ThreadPoolExecutor(reading.threads, "detect-write")
    videos = ThreadPoolExecutor(1, "detect-record")  # one, to keep the frames in order
    clips = _ClipWriter(saver, names, timing)
    most = QUEUED_PER_THREAD * reading.threads

    def write_photo(frame: Frame, result: Result) -> Outcome:
        try:
            saver.save(frame, result, names[frame.source.location], timing)
        except Exception as error:
            result = Result.failure(result.source, _cause(error))
        return Outcome(frame.source, result, True)

    def submitted() -> Iterator[tuple[Future[Outcome], int]]:
        for item in items:
            if isinstance(item, End):
                yield videos.submit(clips.end, item), 0
            elif item.frame.clip:
                length = 0 if item.frame.clip.is_live else queue_length(item.frame.pixels.nbytes, most)
                yield videos.submit(clips.add, *item), length
            else:
                yield photos.submit(write_photo, *item), queue_length(item.frame.pixels.nbytes, most)

    try:
        yield from in_order(submitted())
    finally:
        photos.shutdown(cancel_futures=True)
        videos.shutdown(cancel_futures=True)
        clips.salvage()


def _cause(error: Exception) -> str:
    """Why one source's output could not be written. A full disk ends the run, since all would fail."""
    if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
        raise error
    return f"its output could not be written: {getattr(error, 'strerror', None) or error}"


class _ClipWriter:
    """Writes one video at a time."""

    def __init__(self, saver: Saver, names: Mapping[str, Names], timing: Timing) -> None:
        self._saver, self._names, self._timing = saver, names, timing
        self._recording: Recording | None = None
        self._error: str | None = None

    def add(self, frame: Frame, result: Result) -> Outcome:
        assert frame.clip
        try:
            if self._error is None:
                self._saver.save(frame, result, self._names[frame.source.location], self._timing)
                if self._saver.annotates(frame.source):
                    with self._timing.stage("write"):
                        self._record(frame)
        except Exception as error:
            self._error = _cause(error)
        return Outcome(frame.source, result, False, frame.clip.length)

    def _record(self, frame: Frame) -> None:
        from detect.outputs.recording import Recording

        assert frame.clip
        if self._recording is None:
            height, width, _ = frame.pixels.shape
            self._recording = Recording(self._saver.folder.draft(), frame.clip, width, height)
        self._recording.add(frame)

    def end(self, end: End) -> Outcome:
        try:
            if self._recording and not end.stopped and not self._error:
                self._recording.add_sound(end.sound)
            self._finish(whole=not end.stopped and not self._error)
        except Exception as error:
            self._error = self._error or _cause(error)
        error_text, self._error = end.error or self._error, None
        end.release()
        result = Result.failure(end.source.name, error_text) if error_text else None
        return Outcome(end.source, result, not end.stopped)

    def _finish(self, whole: bool) -> None:
        recording, self._recording = self._recording, None
        if recording is None:
            return
        folder, source = self._saver.folder, recording.clip.source
        names = self._names[source.location]
        try:
            recording.finish(whole and not recording.clip.is_live)
            folder.publish(recording.path, names.picture if whole else names.unfinished)
        except BaseException:
            recording.abandon()
            discard(recording.path)
            raise
        if whole:
            discard(folder / names.unfinished)

    def salvage(self) -> None:
        """Keeps what was recorded before the run broke off, if it can."""
        try:
            self._finish(whole=False)
        except Exception:  # the cause of the break is the one to report
            return
