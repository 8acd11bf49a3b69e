"""How fast a kernel is, and why.

bench, sweep, tune, roofline and history are each in the file of that name. They time *candidates*
(candidates.py) with one `Runner` (runner.py), which gives a `Timing` for each (results.py).
`profile/` counts a kernel's memory traffic in the simulator, and `counting/` its flops and bytes.
`estimate/` gives a `Timing` for a GPU that is not here, which the others use if they get `gpu=`.
"""
