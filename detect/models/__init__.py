"""A name or a path becomes a graph, its preprocessing and its labels. No OpenCL."""
