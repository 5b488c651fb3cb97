"""Reads Caffe prototxt and caffemodel files."""
