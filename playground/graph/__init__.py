"""Facade ops and `pg.fuse`: from a function on whole arrays to a few tile kernels.

tracing     runs the function on symbols, and records a graph of ops
expansion   replaces each facade op by what its `expand` computes
fusion      sorts the ops into groups, each of which one kernel can do
steps       lays each group over the arrays of a call, and launches it
"""
