"""Replays an entry of a log as a fused kernel of ours.

operands      the tensors of a replay, and their data types
workload      an entry's tensors and settings
kinds         fills the workload in for each kind of primitive, or refuses the entry
inputs        random data for the tensors
primitives    the maths, as a function for `pg.fuse`. `activations` has the elementwise part
reference     the maths again, in NumPy, with how far rounding may move each result
replay        runs the fused function, and compares its result with the reference
"""
