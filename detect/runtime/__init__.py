"""Runs a graph on an OpenCL device. The only package that calls pyopencl."""

from detect.runtime import pocl

pocl.configure()  # before any module here imports pyopencl
