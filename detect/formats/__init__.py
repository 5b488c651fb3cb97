"""Darknet, Caffe and ONNX files become graphs, op for op."""
