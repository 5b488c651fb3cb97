"""Scores a detector on a labelled data set."""
