"""Replays an entry of a log as a fused kernel of ours.

operands    its tensors and their data types workload    the entry's tensors and settings, which
`kinds` fills in or refuses inputs      data for the tensors primitives  the maths, as a function
for `pg.fuse`, with `activations` reference   the maths again, in NumPy, with how far rounding may
move each result replay      runs the fused function, and compares it with the reference
"""
