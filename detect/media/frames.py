"""What reading a source gives: a photo, or frames and word of how they ended."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import TYPE_CHECKING

from detect.arrays import Pixels
from detect.media.sources import Source

if TYPE_CHECKING:
    from detect.media.video import Clip, Sound


@dataclass(frozen=True)
class Photo:
    pixels: Pixels
    """Upright (height, width, 3) BGR."""
    profile: bytes | None = None
    """The ICC profile that gives those pixels their colours."""
    captured: str | None = None
    """When it was taken, in ISO 8601."""
    warnings: Sequence[str] = ()
    """What the decoder said of the file."""
    checksum: int | None = None
    """The CRC-32 of the file."""


def rgb_profile(profile: object) -> bytes | None:
    """A grey or CMYK profile does not describe the converted pixels."""
    return profile if isinstance(profile, bytes) and profile[16:20] == b"RGB " else None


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
    sound: Sequence["Sound"] = ()
    """The audio packets that were read since the frame before."""
    captured: str | None = None
    checksum: int | None = None


@dataclass(slots=True)
class End:
    """Follows a clip's frames, and stands in for a photo that could not be read."""

    source: Source
    error: str | None = None
    stopped: bool = False
    """The user stopped the run before the file's end."""
    sound: Sequence["Sound"] = ()
    release: Callable[[], None] = lambda: None
    """Closes the clip, once its sound is no longer needed."""
