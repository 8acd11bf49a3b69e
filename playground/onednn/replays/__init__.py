"""From an entry to a fused kernel of ours.

plan        which tensors the entry has, or why it cannot be replayed
inputs      data for them
primitives  the maths, as a function for `pg.fuse`
reference   the maths again, in NumPy, with how far rounding may move each result
result      runs the one, and holds it to the other
"""
