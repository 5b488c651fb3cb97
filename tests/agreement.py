"""How results are compared with other implementations'."""

import numpy as np


def assert_close(actual, expected, tolerance=1e-4):
    """Finite, and within `tolerance` of the largest expected value."""
    assert actual.shape == expected.shape
    assert np.isfinite(actual).all()
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max(initial=0))


def assert_rows_close(actual, expected, tolerance=1e-4):
    """For rows that mix scores with coordinates: on the scale of pixels, any score would pass."""
    assert actual.shape == expected.shape
    for column in range(expected.shape[-1]):
        assert_close(actual[..., column], expected[..., column], tolerance)


def as_rows(found):
    """Detections as [label, confidence, x1, y1, x2, y2] rows."""
    return [[*row[:2], *row[2]] for row in zip(found.labels, found.confidence, found.xyxy, strict=True)]


def iou(a, b):
    shared = np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0).prod()
    return shared / max(np.subtract(a[2:], a[:2]).prod() + np.subtract(b[2:], b[:2]).prod() - shared, 1e-9)


def is_partner(row, other):
    """The same label, with the score and the box each within its own tolerance."""
    return row[0] == other[0] and abs(row[1] - other[1]) <= 0.03 and iou(row[2:], other[2:]) >= 0.9


def assert_detections_agree(actual, expected):
    """In both directions, 98% of the confident rows have a partner. Both map a photo to its rows."""
    for ours, theirs in ((actual, expected), (expected, actual)):
        partnered = [
            any(is_partner(row, other) for other in theirs[photo])
            for photo, rows in ours.items()
            for row in rows
            if row[1] >= 0.3
        ]
        assert partnered
        assert np.mean(partnered) >= 0.98
