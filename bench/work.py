"""What a contender's set-up returns, and ways to make one."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import Any

type Work = Callable[[], Any]


@dataclass(frozen=True)
class Checked:
    """Work whose result takes steps to read that should not be timed."""

    work: Work
    result: Work

    def __call__(self) -> Any:
        return self.work()


def imported(module: str, function: str, *arguments: object) -> Any:
    """Calls a function whose module only the worker's environment can import."""
    return getattr(import_module(module), function)(*arguments)


def refuse(reason: str) -> Work:
    raise NotImplementedError(reason)
