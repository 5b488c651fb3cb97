"""Addresses and checksums of downloadable files, and the built-in weights."""
