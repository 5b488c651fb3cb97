"""Catches libjpeg's warnings, so that each can be given its file's name.

libjpeg prints them to descriptor 2, and OpenCV has no other way to learn of them. That descriptor belongs to the
whole process, so nothing is caught until a program that owns its process calls `capture`.
"""

import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Condition, Lock

_STDERR = 2
_LIBJPEG_WARNING = re.compile(
    rb"((?:Corrupt JPEG|Premature end|Invalid SOS|Inconsistent progression|Unknown Adobe|Warning: unknown JFIF).*)\n"
)


class _Redirect:
    """Points descriptor 2 at a file, for as long as any thread is decoding."""

    def __init__(self, stderr: int) -> None:
        from tempfile import TemporaryFile

        self._stderr = stderr
        self._file = TemporaryFile(buffering=0)  # noqa: SIM115
        self._decoding = 0
        self._idle = Condition()
        self._entry = Lock()

    def call[T](self, decode: Callable[[], T]) -> tuple[T, list[str]]:
        with self._entry:
            self._enter()
        with self._leaving():
            result = decode()
            if not self._file.tell():
                return result, []
        # Any thread may have printed it, so this file is decoded once more, alone.
        with self._entry:
            with self._idle:
                self._idle.wait_for(lambda: not self._decoding)
            self._drain()
            self._enter()
            with self._leaving():
                decode()
            return result, self._drain()

    def _enter(self) -> None:
        with self._idle:
            if not self._decoding:
                os.dup2(self._file.fileno(), _STDERR)
            self._decoding += 1

    @contextmanager
    def _leaving(self) -> Iterator[None]:
        try:
            yield
        finally:
            with self._idle:
                self._decoding -= 1
                if not self._decoding:
                    os.dup2(self._stderr, _STDERR)
                    self._idle.notify_all()

    def _drain(self) -> list[str]:
        """Takes libjpeg's lines, and passes on what other libraries printed meanwhile."""
        self._file.seek(0)
        text = self._file.read()
        self._file.seek(0)
        self._file.truncate()
        if others := _LIBJPEG_WARNING.sub(b"", text):
            os.write(self._stderr, others)
        return [line.decode().strip() for line in _LIBJPEG_WARNING.findall(text)]


_stderr_copy: int | None = None
_redirect: _Redirect | None = None
_creating = Lock()


def capture() -> None:
    """Moves `sys.stderr` to a descriptor of its own, which leaves descriptor 2 free to be redirected."""
    global _stderr_copy
    stderr = sys.__stderr__
    if stderr is not None and stderr is sys.stderr:
        _stderr_copy = os.dup(_STDERR)
        sys.stderr = os.fdopen(_stderr_copy, "w", 1, stderr.encoding, stderr.errors)


def call[T](decode: Callable[[], T]) -> tuple[T, list[str]]:
    """The result of `decode`, and the warnings that libjpeg printed for it."""
    global _redirect
    if _stderr_copy is None:
        return decode(), []
    with _creating:
        _redirect = _redirect or _Redirect(_stderr_copy)
    return _redirect.call(decode)
