"""Kernels as Python objects: binding arguments, compiling, caching and launching."""
