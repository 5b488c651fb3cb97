"""The reader of Darknet's cfg and weights files."""

from detect.formats.darknet.reader import read

__all__ = ["read"]
