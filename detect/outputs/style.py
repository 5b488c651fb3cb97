"""How an annotated copy looks."""

from dataclasses import dataclass

from detect.errors import InputError
from detect.regions import Points

MAX_LINE_WIDTH = 1000


@dataclass(frozen=True)
class Style:
    labels: bool = True
    line_width: int | None = None
    """In pixels; by default it follows each box's size."""
    blur: bool = False
    """Hide what was found, and draw nothing."""
    zones: tuple[Points, ...] = ()
    lines: tuple[Points, ...] = ()
    """Both are outlined."""

    def __post_init__(self) -> None:
        if self.line_width is not None and self.line_width not in range(1, MAX_LINE_WIDTH + 1):
            raise InputError(
                f"The line width must be 1 to {MAX_LINE_WIDTH} whole pixels, not {self.line_width}."
            )
