"""Tensor cores and asynchronous copies, modelled from the text of the PTX ISA.

It shares no layout code with the compiler, so that the two cannot share a mistake.

Asynchronous work is carried out when it is issued, but counts as unfinished until a wait covers it.
Whatever could tell the difference is a race, and is reported.

The files, in an order for reading:

    shapes, assembly                what tensor cores take; the inline PTX that MLIR has for wgmma
    collectives, commit_groups      ops that a whole warp runs together; commit and wait groups
    fragments, matrices             which lane holds which element; ldmatrix, stmatrix and mma
    wmma                            fragments that are loaded and stored as whole matrices
    copies                          cp.async
    clocks                          vector clocks: what each thread knows to have finished
    named_barriers, mbarriers       the ways in which some of a block's threads wait for others
    clusters, cluster_barrier       another block's shared memory; the barrier of several blocks
    tensor_maps, tma                boxes of a tensor, and their copies
    descriptors, wgmma              matrices in shared memory, and their products
    async_proxy, accumulators       races with TMA and wgmma, in shared memory and in registers
    tensor_memory, tensor_moves     sm_100's tensor memory and its races; its loads and stores
    small_floats, scaled_mma        floats of 4 and 6 bits, and scales; sm_120's products of them
    instruction_descriptors         the shape and the types of a product into tensor memory
    tcgen05                         those products, and copies into tensor memory
    handlers                        the table of all these ops, for steps.py
"""
