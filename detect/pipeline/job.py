"""A whole run: sources in, files and results out."""

import os
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from detect.errors import InputError
from detect.media.sources import Source, Spec, find_sources
from detect.outputs import labels
from detect.outputs.folder import CROPS, Folder, without_outputs
from detect.outputs.journal import Journal, Key
from detect.outputs.names import name_outputs
from detect.outputs.result import Result
from detect.outputs.saver import Saver
from detect.outputs.tables import TABLES
from detect.pipeline.backend import Backend, Task, Threads
from detect.pipeline.reading import Reader, Reading
from detect.pipeline.writing import Outcome

if TYPE_CHECKING:
    from detect.detector import Detector

DEFAULT_OUTPUT = "detections"


class Job:
    """What `detect SOURCE...` does. Making one finds the sources and names the outputs; `run` it once.

    `save` lists result formats, and `annotate` is for copies with boxes drawn. Cameras and streams are recorded
    only if `output` is given. With `show`, results carry annotated pixels even if no copy is written.
    """

    def __init__(
        self,
        sources: Spec | Iterable[Spec],
        output: Spec | None = None,
        *,
        save: Iterable[str] = (),
        annotate: bool = True,
        resume: bool = False,
        stride: int = 1,
        show: bool = False,
    ) -> None:
        folder, formats = Folder(DEFAULT_OUTPUT if output is None else output), frozenset(save)
        self._saver = Saver(folder, formats, annotate, output is not None, show)
        self._reading = Reading(stride, keep_sound=annotate)
        self.sources = list(without_outputs(find_sources(sources), folder.path))
        if not self.sources:
            raise InputError("There are no photos or videos to read. Earlier outputs do not count.")
        if resume and not (annotate or formats):
            raise InputError("There is nothing to resume, since nothing is saved.")
        self._names = name_outputs(self.sources)
        self._files = list(self._all_files())
        self.obstacle = folder.obstacle(self._files, self.sources)
        """A file that was in the way, because of which `output` is a subfolder of the one asked for."""
        if self.obstacle:
            folder = Folder(folder / DEFAULT_OUTPUT)
            self._saver = replace(self._saver, folder=folder)
            if name := folder.obstacle(self._files, self.sources):
                raise InputError(f"{folder / name} would be overwritten. Choose another output folder.")
        self.output = folder.path if self._files else None
        """The folder that is written to, if any."""
        self.timing = self._reading.timing
        self.skipped = 0
        """How many sources an earlier run had finished."""
        self.is_complete = False
        self._resume = resume
        self._reader: Reader | None = None

    @property
    def only_file(self) -> str | None:
        """The annotated copy, if that is all that the run has written."""
        pictures = [names.picture for names in self._names.values()]
        is_only = self.is_complete and self.output and len(pictures) == 1 and not self._saver.formats
        return self._saver.folder / pictures[0] if is_only else None

    def read_ahead(self) -> None:
        """Starts to read, for the caller to load the model meanwhile."""
        if not self._resume:
            self._reader = Reader(self.sources, self._reading)

    def stop(self) -> None:
        """Ends the run once what is under way is written. Any thread or signal handler may call it."""
        self._reading.stop.set()

    def run(self, detector: "Detector | Backend") -> Iterator[Result]:
        """Each result, in order, once its files are written. A resumed run repeats the earlier ones."""
        backend = detector if isinstance(detector, Backend) else Threads(detector)
        with closing(self.outcomes(backend)) as outcomes:
            yield from (outcome.result for outcome in outcomes if outcome.result)

    def outcomes(self, backend: Backend) -> Generator[Outcome]:
        """`run`, telling also where each source ends."""
        folder, classes = self._saver.folder, backend.classes
        with ExitStack() as stack:
            journal, tables = None, []
            if self._files:
                journal = Journal(folder, self._settings(backend), self._resume)
                stack.enter_context(folder.claiming(self._files))
                stack.enter_context(journal)
                for format in sorted(self._saver.formats & TABLES.keys()):
                    tables.append(stack.enter_context(closing(TABLES[format](folder, classes))))
                for name, data in self._class_files(classes).items():
                    folder.write(name, data)
            done = {id(source) for source in self.sources if journal and self._is_finished(source, journal)}
            self.skipped = len(done)
            left = [source for source in self.sources if id(source) not in done]
            fresh = backend.process(Task(left, self._saver, self._names, self._reading, self._reader))
            stack.enter_context(closing(fresh))
            for source in self.sources:
                if journal and id(source) in done:
                    outcomes = _replayed(source, journal.replay(self._key(source), source.name, classes))
                else:
                    outcomes = self._journaled(fresh, None if source.kind == "stream" else journal)
                outcome = None
                for outcome in outcomes:
                    if outcome.result and not outcome.result.error:
                        for table in tables:
                            table.add(outcome.result, self._names[source.location].relative)
                    yield outcome
                if outcome is None or not outcome.is_last:
                    return
            for table in tables:
                table.publish()
            self.is_complete = True

    def _journaled(self, fresh: Iterator[Outcome], journal: Journal | None) -> Iterator[Outcome]:
        """The outcomes of the next source."""
        for outcome in fresh:
            failed = outcome.result and outcome.result.error
            if journal and outcome.result:
                journal.add(outcome.result)
            if journal and outcome.is_last:
                journal.finish(None if failed else self._key(outcome.source))
            yield outcome
            if outcome.is_last:
                return

    def _key(self, source: Source) -> Key:
        names = self._names[source.location]
        return Key(names.picture, names.stem, *source.stamp)

    def _is_finished(self, source: Source, journal: Journal) -> bool:
        if not self._resume or source.error or self._key(source) not in journal:
            return False
        files = self._saver.files(source, self._names[source.location])
        return all(os.path.exists(self._saver.folder / name) for name in files)  # noqa: PTH110

    def _settings(self, backend: Backend) -> dict[str, Any]:
        saver = self._saver
        ours = {"save": sorted(saver.formats), "annotate": saver.annotate, "stride": self._reading.stride}
        return backend.settings() | ours

    def _class_files(self, classes: Sequence[str]) -> dict[str, bytes]:
        return labels.yolo_classes(classes) if self._saver.formats & {"yolo", "yolo-conf"} else {}

    def _all_files(self) -> Iterator[str]:
        for source in self.sources:
            if not source.error:
                names = self._names[source.location]
                yield from self._saver.files(source, names)
                if source.kind != "photo" and self._saver.annotates(source):
                    yield names.unfinished
        yield from (TABLES[format].name for format in sorted(self._saver.formats & TABLES.keys()))
        yield from self._class_files(())
        if "crops" in self._saver.formats:
            yield CROPS


def _replayed(source: Source, results: Iterable[Result]) -> Iterator[Outcome]:
    yield from (Outcome(source, result, source.kind == "photo") for result in results)
    if source.kind != "photo":
        yield Outcome(source, None, True)
