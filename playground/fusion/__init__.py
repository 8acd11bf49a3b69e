"""Facade ops and `pg.fuse`: from a function on whole arrays to a few tile kernels.

The way through, by module:

    tracing     runs the function on symbols, and records a graph of ops
    printing    writes that as MLIR, and `reading` reads back what a user's passes made of it
    expansion   replaces each facade op by what its `expand` computes
    fusion      sorts the ops into groups, each of which one kernel can do
    steps       lays each group over the arrays of a call, and launches it
    kernels     has the three tile kernels, in which `blocks` traces a group's ops
"""
