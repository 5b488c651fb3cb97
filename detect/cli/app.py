"""Finds the command that was asked for, and turns errors into messages and exit statuses."""

import atexit
import gc
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib import import_module
from inspect import signature
from io import TextIOWrapper
from typing import Any, get_type_hints

import typer
from typer.core import TyperCommand

from detect.cli.console import print_error, printing_log
from detect.cli.options import with_option_groups
from detect.errors import DetectError
from detect.media import native_warnings

COMMANDS = {
    "bench": "time a model, op by op",
    "decode": "get boxes from feature maps that were made elsewhere",
    "devices": "list the OpenCL devices",
    "eval": "score a model on labelled photos",
    "models": "list the named models",
}
"""Each is the function `command` of the module with its name, which is imported only when it runs."""

INPUT_FAILED, COULD_NOT_START, INTERRUPTED = 1, 2, 130


class _Root(TyperCommand):
    """`detect SOURCE...`, which hands over when its first word names a command. Shell completion follows."""

    def make_context(self, info_name: str | None, args: list[str], parent: Any = None, **extra: Any) -> Any:
        if args and args[0] in COMMANDS:
            command = _build(_function(args[0]))
            return command.make_context(f"{info_name} {args[0]}", args[1:], parent, **extra)
        return super().make_context(info_name, args, parent, **extra)

    def invoke(self, ctx: Any) -> Any:
        return super().invoke(ctx) if ctx.command is self else ctx.command.invoke(ctx)


def _function(name: str) -> Callable[..., None]:
    return with_option_groups(import_module(f"detect.cli.{name}").command)


def _build(function: Callable[..., None], *, completion: bool = False, **settings: Any) -> Any:
    app = typer.Typer(add_completion=completion, rich_markup_mode="rich")
    app.command(context_settings={"help_option_names": ["-h", "--help"]}, **settings)(function)
    return typer.main.get_command(app)


def _plain_values(function: Callable[..., None], root: Any, words: Sequence[str]) -> dict[str, Any] | None:
    """The values of a command line that holds only sources, switches and text; None for any other.

    These need no converting, and typer's converter takes a sixth of a photo's run to import.
    """
    types = get_type_hints(function)
    names = {flag: one.name for one in root.params if not one.callback for flag in one.opts}
    values: dict[str, Any] = {}
    for word in (remaining := iter(words)):
        if not word.startswith("-"):
            values.setdefault("sources", []).append(word)
        elif (name := names.get(word)) is None:
            return None
        elif types[name] is bool:
            values[name] = True
        elif types[name] in (str, str | None) and (text := next(remaining, None)):
            values[name] = text
        elif types[name] == list[str] | None and (text := next(remaining, None)):
            values.setdefault(name, []).append(text)
        else:
            return None
    if "sources" not in values or words[0] in COMMANDS:
        return None
    return {name: parameter.default for name, parameter in signature(function).parameters.items()} | values


def _run(words: Sequence[str]) -> None:
    warnings.filterwarnings("ignore", module="PIL")  # about metadata that is not used
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    listing = "".join(f"\n  detect {name:<9} {summary}" for name, summary in COMMANDS.items())
    epilog = f"Other commands, each with --help:{listing}"
    run = _function("run")
    root = _build(run, completion=True, cls=_Root, no_args_is_help=True, epilog=epilog)
    if values := _plain_values(run, root, words):
        root, words = _build(lambda: run(**values), add_help_option=False), []
    try:
        with printing_log():
            root.main(words, prog_name="detect")
    except (DetectError, OSError) as error:
        print_error(error)
        raise SystemExit(COULD_NOT_START) from None


def _exit_at_once(statuses: list[int]) -> None:
    """Skips taking apart Python and the driver's compiler, which is a tenth of a photo's run."""
    with suppress(OSError, ValueError):
        sys.stdout.flush()
        sys.stderr.flush()
        if statuses:
            os._exit(statuses[0])


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs the command line, and always ends in SystemExit. With no arguments, the process is ours to tune."""
    statuses: list[int] = []
    if arguments is None:
        arguments = sys.argv[1:]
        gc.set_threshold(200_000, 2, 2)  # importing makes many objects and little garbage
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # idle BLAS threads spin on PoCL's cores
        native_warnings.capture()
        atexit.register(_exit_at_once, statuses)  # first in, so that it runs after every other handler
    try:
        _run(arguments)
    except SystemExit as ending:
        if isinstance(ending.code, int):
            statuses.append(ending.code)
        raise
