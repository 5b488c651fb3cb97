"""Overlaps reading, detecting and writing."""
