"""Runs plans on an OpenCL device. The only package that calls pyopencl."""

from detect.runtime.discovery import configure_drivers

configure_drivers()  # before any module here imports pyopencl
