"""The command line: options and printing, one file per command."""

from detect.cli.app import main

__all__ = ["main"]
