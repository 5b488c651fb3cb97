"""Networks as lists of ops, and passes over them. No OpenCL."""
