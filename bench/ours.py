"""detect's side of each row. These functions run in its worker, the only process that touches OpenCL."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bench.worker import Work
from detect.arrays import Array, Pixels
from detect.models.model import Model


def detect_with(model: Model, photos: Sequence[Pixels], **options: Any) -> Work:
    from detect import Detector

    detector = Detector(model, batch=len(photos), **options)

    def work() -> list[Array]:
        results = [detector(photos[0])] if len(photos) == 1 else detector.map(photos)
        return [np.column_stack([found.xyxy, found.confidence, found.class_id]) for found in results]

    return work
