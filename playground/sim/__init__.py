"""The simulator: runs a kernel for a GPU, checking and counting as it goes.

There are two ways in. `backends/sim/` reads the thread-level MLIR, which is the kernel as written,
and `loader/` reads the final PTX. Both give a `Program`.

The files, in an order for reading:

    program, values                 what the simulator runs, and what it computes with
    simulation, state               one launch, cut into batches of blocks; what they share
    batch, lanes, scheduler         the threads of a batch, and which of them run next
    steps                           what each instruction does to them
    operations, floats              arithmetic; that on integers is in playground/integers.py
    barriers, warps, spins          the ways in which threads wait for each other
    memory, accesses, memory_ops    address spaces, and loads and stores in them
    atomics, release_acquire        atomic updates, and the order that they put on other accesses
    races, cells, stamps, shadow    the race detector, and its record of earlier accesses
    equal_stores, store_log         stores of the same bits, which do not race with each other
    diagnostics                     the words that errors share
    race_error, deadlocks           the errors for a race, and for a wait that cannot end
    hardware/                       tensor cores, asynchronous copies and their barriers
    counters, costs                 what `pg.profile` reports
    isa/, loader/                   what each PTX instruction means; a PTX kernel as a program
    poison, redundant_loads         reads that compiled code may make, and source code may not
    divergent_sync                  one barrier or shuffle that PTX spells as several instructions
    recursion, c_library            recursive calls; CUDA's printf and assert

Imports go one way. `state` and `batch` hold data, and know of no instruction's handler. Handlers
take a `Batch`, and keep any state of their own in `batch.state(...)`. `steps` has the table of
handlers, and `scheduler` and `simulation` run them.
"""
