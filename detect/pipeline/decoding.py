"""Feature maps made elsewhere, in place of a photo's own."""

from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

from detect.arrays import Array, Pixels
from detect.detections import Detections

if TYPE_CHECKING:
    from detect.detector import Detector


class Decoder:
    """Stands in for a Detector in `Job.run`: it takes only the size from a photo."""

    def __init__(self, detector: "Detector", maps: Array | Mapping[str, Array]) -> None:
        self._detector, self._maps = detector, maps
        self.names = detector.names
        self.settings = detector.settings | {"model": "feature maps"}

    def __call__(self, image: Pixels) -> Detections:
        return self._detector.decode(self._maps, (image.shape[0], image.shape[1]))

    def map(self, images: Iterable[Pixels]) -> Iterator[Detections]:
        return map(self, images)
