"""The reader of Caffe's prototxt and caffemodel files."""

from detect.formats.caffe.reader import read

__all__ = ["read"]
