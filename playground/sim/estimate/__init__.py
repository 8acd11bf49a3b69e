"""Estimates a launch's time on a GPU that is not here. docs/estimate.md explains the model.

The files, in an order for reading:

    gpus                each GPU's published figures
    slicing             which PTX instructions decide where a thread goes, and what it touches
    loops               how to skip most iterations of a long loop
    walk                runs that slice for a few blocks, and counts what each PTX line does
    requests            what one access by each warp asks of memory
    caches              how much of that gets past L1, and how much past L2
    sass, frequencies   the machine code, and how often each of its instructions runs
    units               which unit of an SM an instruction needs, and for how long
    latency             how long a warp takes when it has the SM to itself
    model               from warps to blocks, from blocks to waves, and from waves to seconds
"""
