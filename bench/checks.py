"""Whether a peer's results are ours. Each function says what differs, or returns None."""

from collections.abc import Sequence

import numpy as np

from detect.arrays import Array

SCORE_TOLERANCE = 0.05
"""Peers round resized pixels to bytes, and some compute in float16."""
MATCHED_SHARE = 0.9
"""Boxes whose scores or overlaps are near a tie fall either way."""


def boxes_differ(ours: Sequence[Array], theirs: Sequence[Array]) -> str | None:
    """Takes rows of (x1, y1, x2, y2, score, class), best first, for each photo."""
    if len(ours) != len(theirs):
        return f"{len(theirs)} photos for {len(ours)}"
    for one, other in ((ours, theirs), (theirs, ours)):
        matched = np.concatenate([_matched(*pair) for pair in zip(one, other, strict=True)])
        if not matched.size:
            return "no boxes to compare"
        if matched.mean() < MATCHED_SHARE:
            return f"{matched.sum()} of {matched.size} boxes match"
    return None


def _matched(rows: Array, others: Array) -> Array:
    """For the better half of the rows, which is clear of the threshold, whether each has a partner."""
    rows = rows[: (len(rows) + 1) // 2, None]
    slack = 1 + 0.1 * (rows[..., 2:4] - rows[..., :2]).max(-1, keepdims=True)
    gaps = np.abs(rows - others)
    close = (gaps[..., :4] <= slack).all(-1) & (gaps[..., 4] <= SCORE_TOLERANCE) & (gaps[..., 5] == 0)
    return np.asarray(close.any(1))


def arrays_differ(ours: Array, theirs: Array) -> str | None:
    if ours.size != theirs.size:
        return f"{theirs.size} values for {ours.size}"
    # ROI pooling rounds the edges of its bins, so the last bit of a division can move a few.
    close = np.isclose(ours.ravel(), theirs.ravel(), rtol=1e-3, atol=1e-3).mean()
    return None if close >= 0.99 else f"{close:.1%} of the values match"
