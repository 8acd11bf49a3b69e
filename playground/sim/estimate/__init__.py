"""Estimates a launch's time on a GPU that is not here. docs/estimate.md explains the model.

The files, in an order for reading:

    gpus                each GPU's published figures
    slicing             which PTX instructions decide where a thread goes, and what it touches
    loops               how to skip most iterations of a long loop
    turns               which threads run next
    walk, copies        runs that slice for a few blocks, and leaves the arrays as they were
    addresses, requests where an access goes, and what that asks of memory
    products            the shapes of tcgen05's products, and which of them each wait is for
    counts, sample      what each line of PTX does, in a few blocks that stand for the grid
    caches, sharing     how much traffic gets past L1, and how much past L2
    atomics             the queue at the busiest address
    sass, frequencies   the machine code, and how often each of its instructions runs
    units, demands      which units an instruction needs, and for how long
    latency             how long a warp takes when it has the SM to itself
    phases, model       from warps to blocks, from blocks to waves, and from waves to seconds
    analysis            all of these in turn
"""
