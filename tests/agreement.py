"""How results are compared with other implementations'."""

import numpy as np


def assert_close(actual, expected, tolerance=1e-4):
    """Finite, and within `tolerance` of the largest expected value."""
    assert actual.shape == expected.shape
    assert np.isfinite(actual).all()
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max(initial=0))


def as_rows(found):
    """Detections as [label, confidence, x1, y1, x2, y2] rows."""
    return [[*row[:2], *row[2]] for row in zip(found.labels, found.confidence, found.xyxy, strict=True)]


def iou(a, b):
    shared = np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0).prod()
    return shared / max(np.subtract(a[2:], a[:2]).prod() + np.subtract(b[2:], b[:2]).prod() - shared, 1e-9)


def assert_detections_agree(actual, expected):
    """In both directions, 98% of the confident rows have a partner. Both map a photo to its rows."""
    for ours, theirs in ((actual, expected), (expected, actual)):
        partnered = [
            any(
                o[0] == row[0] and abs(o[1] - row[1]) <= 0.03 and iou(o[2:], row[2:]) >= 0.9
                for o in theirs[photo]
            )
            for photo, rows in ours.items()
            for row in rows
            if row[1] >= 0.3
        ]
        assert partnered
        assert np.mean(partnered) >= 0.98
