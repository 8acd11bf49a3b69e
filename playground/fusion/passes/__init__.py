"""Passes on a graph. Read: expansion, groups, partition, and for a user's passes, to/from_mlir."""
