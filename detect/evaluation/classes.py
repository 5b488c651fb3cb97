"""Matches a model's classes with a data set's, by name."""

import re
from collections.abc import Sequence

# Where VOC's and Darknet's word differs from COCO's.
_SYNONYMS = {"aeroplane": "airplane", "motorbike": "motorcycle", "sofa": "couch", "tvmonitor": "tv"}


def class_key(name: str) -> str:
    """The same for names that differ only in case, spacing or dialect: `Potted Plant` is `pottedplant`."""
    key = re.sub(r"[\s_-]+", "", name.casefold())
    return _SYNONYMS.get(key, key)


def positions(names: Sequence[str], among: Sequence[str]) -> list[int]:
    """Where each name stands in `among`, or -1. Classes that share a name count as one."""
    index = {class_key(name): position for position, name in enumerate(among)}
    return [index.get(class_key(name), -1) for name in names]
