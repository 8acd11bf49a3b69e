"""Facade ops and `pg.fuse`: from a function on whole arrays to a few tile kernels.

Read the layers in this order. Each imports only those before it.

    memory, options    the arrays of a call, and the options of `pg.fuse`
    graph/             the graph of ops on whole arrays, and each op's rule for dtypes and shapes
    tracing/           runs the user's function on symbolic arrays, which records a graph
    passes/            expands the graph's facade ops, and partitions its ops into groups
    codegen/           turns one group into a tile kernel
    launchers          launches a group's kernel on the arrays of a call
    updates            checks the arguments that a call changes in place
    program            does all of the above for one kind of call, and keeps the result
    compiled, fused    `layer.compile(...)` and `pg.fuse`
    facade             `pg.FacadeOp`, which can also be called in a kernel or on real arrays
"""
