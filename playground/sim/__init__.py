"""The simulator: runs the thread-level IR that a GPU would get, checking and counting as it goes.

The files, in an order for reading:

    codegen, flatten, decode        IR -> basic blocks of instructions, in the worker process
    program, values                 what the simulator runs, and what it computes with
    launch, simulation              one launch, cut into batches of blocks
    batch, lanes, steps             which threads run next, and what each instruction does to them
    operations, integers, floats    arithmetic
    barriers, warps, spins          the ways in which threads wait for each other
    memory, accesses, atomics       loads and stores
    races, shadow, handoffs         which accesses are ordered, and which are not
    diagnoses, race_error           the words and the picture for what went wrong
    hardware/                       tensor cores, asynchronous copies and their barriers
    counters, costs                 what `pg.profile` reports
"""
