"""What reading a source gives: its frames, and word of how it ended."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import TYPE_CHECKING, Any

from detect.arrays import Pixels
from detect.media.sources import Source

if TYPE_CHECKING:
    from detect.media.video import Clip


@dataclass(slots=True)
class Frame:
    source: Source
    pixels: Pixels
    """Upright (height, width, 3) BGR."""
    profile: bytes | None = None
    index: int = 0
    time: Fraction | None = None
    """Seconds from the start of the clip."""
    clip: "Clip | None" = None
    sound: Sequence[Any] = ()
    """The audio packets that were read since the frame before."""


@dataclass(slots=True)
class End:
    """Follows a clip's frames, and stands in for a photo that could not be read."""

    source: Source
    error: str | None = None
    stopped: bool = False
    """The user stopped the run before the file's end."""
    sound: Sequence[Any] = ()
    release: Callable[[], None] = lambda: None
    """Closes the clip, once its sound is no longer needed."""
