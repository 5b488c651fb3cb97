"""The other runtimes, doing the same work as detect. This code runs in their environment, without OpenCL."""
