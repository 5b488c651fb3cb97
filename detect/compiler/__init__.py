"""A graph and a device's traits become a plan: layout, kernel choice and memory. No OpenCL."""
