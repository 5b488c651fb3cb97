"""A whole run: sources in, files and results out."""

import os
import sys
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import cache
from threading import Event
from typing import TYPE_CHECKING

from detect.errors import DetectError, InputError
from detect.media.sources import Source, Spec, find_sources
from detect.outputs import labels as label_files
from detect.outputs.drafts import Drafts
from detect.outputs.folder import Folder, has_record, without_outputs
from detect.outputs.names import Mirror, Namer
from detect.outputs.result import Outcome, Result
from detect.outputs.saver import IMAGES, Saver, source_formats
from detect.outputs.store import Store
from detect.outputs.style import Style
from detect.outputs.tables import TABLES
from detect.outputs.timings import TIMING_CSV, timing_csv
from detect.pipeline import resuming
from detect.pipeline.analysis import Analysis
from detect.pipeline.backend import Backend, Task, Threads
from detect.pipeline.reading import Reader, Reading
from detect.regions import Points, PointsSpec, Zones

if TYPE_CHECKING:
    from detect.detector import Detector

DEFAULT_OUTPUT = "detections"
_HELD_BYTES = 64 << 20
"""The pixels that may wait for a commit."""

type Progress = Callable[[str, int, int | None, str], None]
"""Takes what is being done, how much of how much is, and in what unit."""
type Later = Callable[[Event], Iterable[Sequence[Spec]]]
"""Gives more sources, in groups, until the event is set. A group is asked for once all before it have results."""


class Job:
    """What `detect SOURCE...` does. Making one finds the sources; `run` it once.

    `save` lists result formats, and `annotate` is for copies with boxes drawn. Cameras and streams are recorded
    only if `output` is given. With `show`, results carry annotated pixels even if no copy is written. The other
    keywords are the command's flags. With `later`, outputs mirror the inputs from the current folder.
    """

    def __init__(
        self,
        sources: Spec | Iterable[Spec],
        output: Spec | None = None,
        *,
        save: Iterable[str] = (),
        annotate: bool = True,
        only_found: bool = False,
        resume: bool = False,
        stride: int = 1,
        show: bool = False,
        labels: bool = True,
        line_width: int | None = None,
        blur: bool = False,
        zones: Iterable[PointsSpec] = (),
        track: bool = False,
        lines: Iterable[PointsSpec] = (),
        later: "Later | None" = None,
    ) -> None:
        self._save = frozenset([save] if isinstance(save, str) else save)
        formats = source_formats(self._save, annotate)
        self._reading = Reading(stride, keep_sound=annotate)
        crossed = Points.parse_all(lines, "line")
        self.is_tracking = track or bool(crossed or self._save & {"tracks", "mot"})
        self._analysis = Analysis(Zones(zones), self.is_tracking, crossed, blur)
        style = Style(labels, line_width, blur, self._analysis.zones.polygons, crossed)
        self._folder = os.path.abspath(DEFAULT_OUTPUT if output is None else output)
        self.passed_over: Counter[str] = Counter()
        """How many files of each kind the folders held that are not read."""
        self.sources = self._find(sources)
        if not self.sources and not later:
            raise InputError("There are no photos or videos to read. Earlier outputs do not count.")
        if resume and not (annotate or self._save):
            raise InputError("There is nothing to resume, since nothing is saved.")
        if (
            self.is_tracking
            and not later
            and all(one.kind == "photo" and not one.error for one in self.sources)
        ):
            raise InputError("Tracking and counting need a video or a camera, and these sources are photos.")
        mirror = Mirror.of([os.getcwd()] if later else (source.folder for source in self.sources))
        self._namer = Namer(self.sources, mirror, is_data_set=IMAGES in formats)
        self._saver = Saver(
            Drafts(self._folder), mirror, formats, style, only_found, output is not None, show
        )
        self.obstacle = self._obstacle()
        """A file that was in the way, because of which `output` is a subfolder of the one asked for."""
        if self.obstacle:
            self._folder = os.path.join(self._folder, DEFAULT_OUTPUT)
            self._saver = replace(self._saver, drafts=Drafts(self._folder))
            if name := self._obstacle():
                path = os.path.join(self._folder, name)
                raise InputError(f"{path} would be overwritten. Choose another output folder.")
        copies = any(self._saver.annotates(one) for one in self.sources if not one.error)
        writes = self._save or copies or (later and annotate)
        self.output = self._folder if writes else None
        """The folder that is written to, if any."""
        self.timing = self._reading.timing
        self.skipped = 0
        """How many sources an earlier run had finished."""
        self.kept: list[str] = []
        """The files that were not replaced, since a person put them there or edited them."""
        self.unwritten: dict[str, str] = {}
        """The files that the disk would not take, and why."""
        self.outdated = 0
        """How many files of other formats were removed, since they showed these sources' earlier results."""
        self.only_file: str | None = None
        """The annotated copy, if that is all that the run has written."""
        self.is_complete = False
        self._resume = resume
        self._reader: Reader | None = None
        self._later = later
        self.is_open_ended = later is not None
        self._unfinished = 0

    def _find(self, specs: Spec | Iterable[Spec]) -> list[Source]:
        return list(without_outputs(find_sources(specs, self.passed_over), self._folder))

    def _obstacle(self) -> str | None:
        """An input that a copy would replace; or, in a folder that is not yet detect's, any file in the way."""
        if not os.path.isdir(self._folder):
            return None
        is_ours = has_record(self._folder)
        names = [name for format in sorted(self._save & TABLES.keys()) for name in TABLES[format].names]
        if self._save & label_files.YOLO_FOLDERS.keys():
            names += [label_files.CLASS_LIST, label_files.DESCRIPTION]
        if not is_ours and (name := next((one for one in names if self._holds(one)), None)):
            return name
        real_folder = cache(os.path.realpath)
        for source in self.sources:
            if source.error or source.is_remote:
                continue
            if is_ours and not real_folder(os.path.dirname(source.location)).startswith(
                real_folder(self._folder)
            ):
                continue
            for pattern in self._saver.patterns(source):
                name = next(self._namer.proposals(source)).fill(pattern)
                if self._holds(name):
                    path = os.path.join(self._folder, name)
                    is_input = os.path.exists(path) and os.path.samefile(path, source.location)
                    if not pattern.startswith(IMAGES) if is_input else not is_ours:
                        return name
        return None

    def _holds(self, name: str) -> bool:
        return os.path.lexists(os.path.join(self._folder, name))

    def read_ahead(self) -> None:
        """Starts to read, for the caller to load the model meanwhile."""
        if not self._resume:
            self._reader = Reader(self.sources, self._reading)

    def stop(self) -> None:
        """Ends the run once what is under way is written. Any thread or signal handler may call it."""
        self._reading.stop.set()

    @property
    def is_stopped(self) -> bool:
        return self._reading.stop.is_set()

    def run(self, detector: "Detector | Backend") -> Iterator[Result]:
        """Each result, in order. A resumed run repeats the earlier ones.

        A photo's files are there when its result comes, a video's when it ends, and the tables when the run does.
        """
        backend = detector if isinstance(detector, Backend) else Threads(detector)
        with closing(self.outcomes(backend)) as outcomes:
            yield from (outcome.result for outcome in outcomes if outcome.result)

    def outcomes(self, backend: Backend, on_progress: Progress = lambda *_: None) -> Generator[Outcome]:
        """`run`, telling also where each source ends."""
        try:
            if self.output:
                yield from self._saved(backend, on_progress)
            else:
                for sources in self._groups():
                    yield from self._detect(sources, backend)
        finally:
            if self._reader:
                self._reader.close()
        self.is_complete = not (self.is_stopped and self._unfinished > 0)

    def _groups(self) -> Iterator[Sequence[Source]]:
        yield self.sources
        for specs in self._later(self._reading.stop) if self._later else ():
            yield self._find(specs)

    def _detect(self, sources: Sequence[Source], backend: Backend) -> Generator[Outcome]:
        self._unfinished += len(sources)
        saver = replace(self._saver, is_recorded=self.output is not None)
        reader, self._reader = self._reader, None
        with closing(
            backend.process(Task(sources, saver, self._analysis, self._reading, reader))
        ) as outcomes:
            for outcome in outcomes:
                self._unfinished -= outcome.is_last
                yield outcome

    def _saved(self, backend: Backend, on_progress: Progress) -> Generator[Outcome]:
        settings = backend.settings() | self._analysis.settings() | {"stride": self._reading.stride}
        if "timing" in self._save and not isinstance(backend, Threads):
            raise InputError("Timing can only be saved from a Detector in this process.")
        if "features" in self._save and not settings.get("features"):
            raise InputError("Saving features needs a Detector that was made with features=True.")
        with (
            closing(Folder(self._saver.drafts, self.sources, self._save)) as folder,
            closing(Store(folder, self._saver, self._namer)) as store,
        ):
            names = (next(self._namer.proposals(source)) for source in self.sources if not source.error)
            with folder.starting(settings, backend.classes, names if self._resume else None):
                plan = self._plan(self.sources, folder, store)
            try:
                for sources in self._groups():
                    if sources is not self.sources:
                        with folder.record.transaction():
                            plan = self._plan(sources, folder, store)
                    self._rewrite(plan, folder, on_progress)
                    self.skipped += sum(source.location in plan.recorded for source in sources)
                    left = [source for source in sources if source.location not in plan.recorded]
                    with closing(self._stored(self._detect(left, backend), store)) as fresh:
                        yield from self._in_turn(sources, fresh, plan.recorded, folder)
            except (GeneratorExit, Exception):
                with suppress(OSError, DetectError):  # the cause of the break is the one to report
                    store.commit()
                    folder.write_tables()
                raise
            folder.write_tables()
            if "timing" in self._save and isinstance(backend, Threads):
                ops = backend.detector.timing
                folder.write_file("timing", TIMING_CSV, timing_csv(ops, ops.stages | self.timing.stages))
            self.kept, self.unwritten = list(folder.record.kept), folder.record.refused
            self.outdated = folder.outdated
            if store.last_copy and len(self.sources) == 1 and not (self._save or self._later):
                self.only_file = os.path.join(self._folder, store.last_copy)

    def _plan(self, sources: Sequence[Source], folder: Folder, store: Store) -> resuming.Plan:
        return resuming.plan(sources if self._resume else (), folder, store, self._saver)

    def _rewrite(self, plan: resuming.Plan, folder: Folder, on_progress: Progress) -> None:
        """Writes the files that recorded sources lack. Those for which that fails are left to the model."""
        done, total = 0, sum(map(len, plan.lacking.values()))
        for formats, sources in plan.lacking.items():
            saver = replace(self._saver, formats=formats, show=False)
            plan.recorded -= {source.location for source in sources}
            with closing(Store(folder, saver, self._namer, from_record=True)) as store:
                for outcome in self._stored(resuming.rewrite(sources, folder, saver, self._reading), store):
                    if outcome.is_last and not (outcome.result and outcome.result.error):
                        plan.recorded.add(outcome.source.location)
                    done += outcome.is_last
                    on_progress("Writing from the record", done, total, "files")

    def _stored(self, outcomes: Generator[Outcome], store: Store) -> Generator[Outcome]:
        """Photos are held back until their batch is committed."""
        held: list[Outcome] = []
        held_bytes = 0
        with closing(outcomes):
            try:
                for outcome in outcomes:
                    store.add(outcome)
                    is_photo = outcome.source.kind == "photo"
                    if outcome.result and outcome.result.pixels is not None:
                        held_bytes += outcome.result.pixels.nbytes
                    is_full = held_bytes > _HELD_BYTES or self._saver.show
                    if store.is_due or (is_full if is_photo else held or not outcome.is_frame):
                        store.commit()
                    elif is_photo:
                        held.append(outcome)
                        continue
                    yield from held
                    yield outcome
                    held, held_bytes = [], 0
            except GeneratorExit:  # the caller has left its loop, which counts as a stop
                if not sys.is_finalizing():
                    self.stop()
                    for outcome in outcomes:
                        store.add(outcome)
                raise
        store.commit()
        yield from held

    def _in_turn(
        self, sources: Sequence[Source], fresh: Iterator[Outcome], recorded: set[str], folder: Folder
    ) -> Iterator[Outcome]:
        """The fresh outcomes, with those of recorded sources in their places. Streams come when they come."""
        streams = {source.location for source in sources if source.kind == "stream"}
        waiting = deque(source for source in sources if source.kind != "stream") if recorded else deque()

        def replayed() -> Iterator[Outcome]:
            while waiting and waiting[0].location in recorded and not self.is_stopped:
                yield from resuming.replay(waiting.popleft(), folder)

        yield from replayed()
        for outcome in fresh:
            yield outcome
            if waiting and outcome.is_last and outcome.source.location not in streams:
                waiting.popleft()
                yield from replayed()
        self._unfinished += len(waiting)
