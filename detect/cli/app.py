"""Finds the command that was asked for, and turns errors into messages and exit statuses."""

import atexit
import gc
import os
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from io import TextIOWrapper
from typing import Any, get_args

import typer
from typer.core import TyperCommand

from detect.cli.console import print_error
from detect.cli.options import with_option_groups
from detect.errors import DetectError

COMMANDS = {
    "bench": "time a model, op by op",
    "decode": "get boxes from feature maps that were made elsewhere",
    "devices": "list the OpenCL devices",
    "eval": "score a model on labelled photos",
    "models": "list the named models",
}
"""Each is the function `command` of the module with its name, which is imported only when it runs."""

_TEXT_TYPES = (str, str | None, list[str], list[str] | None)

INPUT_FAILED, COULD_NOT_START, INTERRUPTED = 1, 2, 130


class _Command(TyperCommand):
    def get_help_option(self, ctx: Any) -> Any:
        option = super().get_help_option(ctx)
        _convert_only_if_needed(option, is_text=False)
        _hide_python_type(option)
        return option


class _Main(_Command):
    """`detect SOURCE...`, which hands over when its first word names a command."""

    def make_context(self, info_name: str | None, args: list[str], parent: Any = None, **extra: Any) -> Any:
        if args and args[0] in COMMANDS:
            return _build(args[0], cls=_Command).make_context(
                f"{info_name} {args[0]}", args[1:], parent, **extra
            )
        return super().make_context(info_name, args, parent, **extra)

    def invoke(self, ctx: Any) -> Any:
        return super().invoke(ctx) if ctx.command is self else ctx.command.invoke(ctx)


def _build(name: str, **settings: Any) -> Any:
    app = typer.Typer(add_completion=name == "run", rich_markup_mode="rich")
    register = app.command(name, context_settings={"help_option_names": ["-h", "--help"]}, **settings)
    function = register(with_option_groups(import_module(f"detect.cli.{name}").command))
    command = typer.main.get_command(app)
    for parameter in command.params:
        annotation = function.__annotations__.get(parameter.name or "")
        _convert_only_if_needed(parameter, next(iter(get_args(annotation)), None) in _TEXT_TYPES)
        _hide_python_type(parameter)
    return command


def _hide_python_type(parameter: Any) -> None:
    """Typer would print `<bool>` beside a flag, and `<list[str]>` beside the sources."""
    if getattr(parameter, "is_flag", True):  # only options have the attribute
        parameter.display_type_rich = lambda *_, **__: ""


def _convert_only_if_needed(parameter: Any, is_text: bool) -> None:
    """Defaults and text need no converting, and typer's converters take a fifth of a photo's run to import."""
    convert = parameter.process_value

    def process_value(context: Any, value: Any) -> Any:
        is_default = value is parameter.default and not parameter.required
        if is_default or (is_text and value and isinstance(value, str | tuple)):
            return value
        return convert(context, value)

    parameter.process_value = process_value


def _tune_process() -> None:
    gc.set_threshold(200_000, 2, 2)  # importing makes many objects and little garbage
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # idle BLAS threads spin on the cores that PoCL needs


def _leave(statuses: list[int]) -> None:
    """Skips taking apart Python and the driver's compiler, which is a tenth of a photo's run."""
    with suppress(OSError, ValueError):
        sys.stdout.flush()
        sys.stderr.flush()
        if statuses:
            os._exit(statuses[0])


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs the command line, and always ends in SystemExit."""
    statuses: list[int] = []
    if arguments is None:
        _tune_process()
        atexit.register(_leave, statuses)  # first in, so that it runs after every other handler
    try:
        _run(arguments)
    except SystemExit as ending:
        statuses += [ending.code] if isinstance(ending.code, int) else []
        raise


def _run(arguments: Sequence[str] | None) -> None:
    listing = "".join(f"\n  detect {name:<9} {summary}" for name, summary in COMMANDS.items())
    root = _build(
        "run", cls=_Main, no_args_is_help=True, epilog=f"Other commands, each with --help:{listing}"
    )
    warnings.filterwarnings("ignore", module="PIL")  # about metadata that is not used
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        root.main(arguments, prog_name="detect")
    except (DetectError, OSError) as error:
        print_error(error)
        raise SystemExit(COULD_NOT_START) from None
