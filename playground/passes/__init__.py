"""Passes over thread-level IR, one to a file, and the pipelines that list them."""
