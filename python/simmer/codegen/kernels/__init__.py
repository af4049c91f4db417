"""The kernels of each operator: their memory needs, cost models and C code."""
