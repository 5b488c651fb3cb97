"""The reader of Caffe's prototxt and caffemodel files."""

from detect.models.caffe.reader import read

__all__ = ["read"]
