"""From a tile kernel to the program of one GPU thread. The cuda and sim targets share all of it.

What the passes reason with:

    machine                 the chip, the options, and what the launch says about the arrays
    layouts, swizzles       where an element is: in which register, or at which shared byte
    tile_ir, tensors, dots  reading the IR: layouts and buffers, alignment, how a dot is done

The passes, in order (`pipeline.py`):

    run_once, fold_sums, assign_layouts, cross_warps, stage_in_shared
    pipeline_loads (async_ring, tma_ring), store_with_tma (tma)
    place_buffers, place_barriers, specialize_warps
    distribute

What `distribute` writes for each kind of op:

    integers, registers     thread numbers and addresses; a thread's share of a tile
    global_access, shared_access, reductions, mma, wgmma
"""
