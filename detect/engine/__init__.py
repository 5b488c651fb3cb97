"""Runs a graph on an OpenCL device. The only package that calls pyopencl."""
