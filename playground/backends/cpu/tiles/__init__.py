"""Tile kernels on the CPU: from whole tiles to loops that one gang runs, a vector at a time."""
