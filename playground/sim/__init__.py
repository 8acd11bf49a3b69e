"""The simulator: runs a kernel for a GPU, checking and counting as it goes.

There are two ways in. `backends/sim/` reads the thread-level MLIR, which is the kernel as written,
and `loader/` reads the final PTX. Both give a `Program`.

The files, in an order for reading:

    program, values                 what the simulator runs, and what it computes with
    simulation                      one launch, cut into batches of blocks
    batch, lanes, steps             which threads run next, and what each instruction does to them
    operations, integers, floats    arithmetic
    barriers, warps, spins          the ways in which threads wait for each other
    memory, accesses, atomics       loads and stores
    races, shadow, handoffs         which accesses are ordered, and which are not
    diagnoses, race_error           the words and the picture for what went wrong
    hardware/                       tensor cores, asynchronous copies and their barriers
    counters, costs                 what `pg.profile` reports
    isa/, loader/                   what each PTX instruction means; a PTX kernel as a program
    junk, replicas, meetings        what compiled code may do, and source code may not
    recursion, c_library            recursive calls; CUDA's printf and assert
"""
