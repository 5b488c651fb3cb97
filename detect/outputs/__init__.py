"""Drawings and result files out."""
