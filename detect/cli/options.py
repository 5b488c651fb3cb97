"""Options that several commands share.

A command's parameter of type `Options` stands for the flags of all its entries, and one whose type is a dataclass
for all of that class's fields:

    def command(options: Options, model: ModelName = DEFAULT_MODEL) -> None:
        detector = Detector(model, **options)
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import is_dataclass
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any, get_args, get_type_hints

from typer import Option

from detect.errors import InputError
from detect.options import DEFAULTS, DeviceOptions, FilterOptions, Flag, ModelOptions, Options, TileOptions

MODEL, FILTER, DEVICE, OUTPUT, VIDEO = "Model", "What to keep", "Device and speed", "Output", "Video"
_PANELS = {ModelOptions: MODEL, TileOptions: MODEL, FilterOptions: FILTER, DeviceOptions: DEVICE}


def option(panel: str | None, help: str, *names: str, metavar: str = "", **settings: Any) -> Any:
    """An option, under one of the headings of --help. With no metavar, typer would print `<bool>` by a switch."""
    return Option(*names, help=help, rich_help_panel=panel, metavar=metavar, **settings)


ModelName = Annotated[
    str,
    option(
        MODEL,
        "A name from `detect models`, a .weights, .caffemodel or .onnx file, or a .toml config.",
        "--model",
        "-m",
        metavar="MODEL",
    ),
]
Json = Annotated[bool, option(OUTPUT, "Print JSON in place of tables.", "--json")]
Output = Annotated[
    str | None, option(OUTPUT, "Where files go. Default: ./detections", "--output", "-o", metavar="DIR")
]
NoSave = Annotated[bool, option(OUTPUT, "Write no annotated photos or videos.", "--no-save")]
ShowTiming = Annotated[bool, option(DEVICE, "Print the time per op and per stage.", "--timing")]
Top = Annotated[int, option(DEVICE, "List the N slowest ops; 0 lists all.", metavar="N", min=0)]
TOP = 15
TraceFile = Annotated[
    Path | None, option(DEVICE, "Write a timeline of ops and threads, for Perfetto.", metavar="FILE.json")
]


@contextmanager
def tracing_to(path: Path | None) -> Iterator[None]:
    """Writes a trace of what happens inside, even if that is cut short."""
    if path is None:
        yield
        return
    from detect.cli.console import print_note, printable
    from detect.outputs.timings import write_trace
    from detect.timing import MAX_SPANS, tracing

    file_to_write(path, "--trace", ".json")
    with tracing() as spans:
        try:
            yield
        finally:
            if any(span.op for span in spans):
                write_trace(spans, path)
                cut = f", up to its limit of {MAX_SPANS:,} events" if len(spans) >= MAX_SPANS else ""
                print_note(f"Saved the trace to {printable(path)}{cut}. ui.perfetto.dev opens it.")


def file_to_write(path: Path, flag: str, suffix: str) -> Path:
    """Checked before the work starts. The suffix keeps a forgotten file name from costing the user an input."""
    if path.suffix.lower() != suffix or path.is_dir():
        raise InputError(f"{flag} takes the name of a {suffix} file to write, not {path}.")
    return path


def _spelling(name: str) -> str:
    return "--" + name.replace("_", "-")


def _option_parameters() -> Iterator[Parameter]:
    for group, panel in _PANELS.items():
        for name, hint in get_type_hints(group, include_extras=True).items():
            value_type, flag = get_args(hint)
            names = f"{_spelling(name)}/{flag.opposite}" if flag.opposite else _spelling(name)
            described = option(panel, flag.help, names, metavar=flag.metavar)
            annotation = Annotated[str | None if flag.parse else value_type, described]  # type: ignore[valid-type]
            yield Parameter(name, Parameter.KEYWORD_ONLY, default=DEFAULTS.get(name), annotation=annotation)


def _parse_options(**values: Any) -> dict[str, Any]:
    hints = get_type_hints(Options, include_extras=True)
    for name, text in values.items():
        flag: Flag = get_args(hints[name])[1]
        if flag.parse and text is not None:
            try:
                values[name] = flag.parse(text)
            except ValueError as expected:
                raise InputError(f"{_spelling(name)} takes {expected}, not {text!r}") from None
    return values


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """The command with each group spread into its members, for typer to read.

    A parameter of the command's own takes the place of a member with the same name.
    """
    own = signature(command).parameters
    groups: dict[str, tuple[Callable[..., object], list[Parameter]]] = {}
    for name, parameter in own.items():
        if (group := parameter.annotation) is Options:
            groups[name] = _parse_options, [one for one in _option_parameters() if one.name not in own]
        elif isinstance(group, type) and is_dataclass(group):
            groups[name] = group, list(signature(group).parameters.values())
    spread = [parameter for name, parameter in own.items() if name not in groups]
    spread += [member for _, members in groups.values() for member in members]

    @wraps(command)
    def gather(**values: Any) -> None:
        for name, (build, members) in groups.items():
            values[name] = build(**{member.name: values.pop(member.name) for member in members})
        command(**values)

    keywords = [parameter.replace(kind=Parameter.KEYWORD_ONLY) for parameter in spread]
    gather.__signature__ = Signature(keywords)  # type: ignore[attr-defined]
    gather.__annotations__ = {parameter.name: parameter.annotation for parameter in spread}
    return gather
