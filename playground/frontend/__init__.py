"""From the source of a Python function to MLIR, with a location on every op."""
