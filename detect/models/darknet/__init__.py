"""Reads Darknet cfg and weights files."""
