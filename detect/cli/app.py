"""Finds the command that was asked for, and turns errors into messages and exit statuses."""

import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from io import TextIOWrapper
from typing import Any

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

INPUT_FAILED, COULD_NOT_START, INTERRUPTED = 1, 2, 130


class _Main(TyperCommand):
    """`detect SOURCE...`, which hands over when its first word names a command."""

    def make_context(self, info_name: str | None, args: list[str], parent: Any = None, **extra: Any) -> Any:
        if args and args[0] in COMMANDS:
            return _build(args[0]).make_context(f"{info_name} {args[0]}", args[1:], parent, **extra)
        return super().make_context(info_name, args, parent, **extra)

    def invoke(self, ctx: Any) -> Any:
        return super().invoke(ctx) if ctx.command is self else ctx.command.invoke(ctx)


def _build(name: str, **settings: Any) -> Any:
    app = typer.Typer(add_completion=name == "run", rich_markup_mode="rich")
    register = app.command(name, context_settings={"help_option_names": ["-h", "--help"]}, **settings)
    register(with_option_groups(import_module(f"detect.cli.{name}").command))
    return typer.main.get_command(app)


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs the command line, and always ends in SystemExit."""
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
