"""Compares detect with other runtimes. docs/speed.md has the method and the figures."""
