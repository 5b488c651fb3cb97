"""Scores a model on labelled photos."""

from detect.evaluation.formats import read_dataset
from detect.evaluation.scoring import Report, evaluate

__all__ = ["Report", "evaluate", "read_dataset"]
