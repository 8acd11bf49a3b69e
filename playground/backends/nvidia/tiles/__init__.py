"""From a tile kernel to the program of one GPU thread. The cuda and sim targets share all of it.

`pipeline.py` lists the passes, each of which has a file of its own name. These files support them:

    machine                   the chip, the options, and what the launch says about the arrays
    layouts, swizzles         where an element is: in which register, or at which shared byte
    tile_ir, tensors, dots    questions about the IR: layouts, buffers, alignment, tensor cores
    operand_loads, slices     which loads `pipeline-loads` can start early
    lookahead                 copies of those loads, for a later iteration
    register_prefetch         loading ahead where there is no asynchronous copy
    async_ring, tma_ring      the ring buffers that the pass builds, filled by cp.async or by `tma`
    column_parts              an epilogue cut into the parts that `store-with-tma` stores
    block_scales              the scales of `pg.dot_scaled`; on sm_100, `scales_in_tensor_memory`
    tcgen05, tcgen05_jobs     the instructions that `use-tensor-memory` writes, and their waits

`distribute` writes each kind of op with `fragments`, `global_access`, `shared_access`,
`reductions`, `gathers`, `row_gathers`, `mma`, `wgmma` and `tensor_memory`.
"""
