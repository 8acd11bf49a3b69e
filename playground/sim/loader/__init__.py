"""Makes a program for the engine out of one kernel of a PTX module.

The files, in an order for reading:

    code                the result, and how a launch of it begins
    layout              where each variable is
    context, bodies     one function's statements as instructions, labels, jumps and calls
    idioms              patterns in compiled code that only look like faults
    linker              one graph of basic blocks, with a copy of a function for each call
    schedule            their order, the ends of their loops, and when each value dies
    status_record       which accesses are our own compiler's reports to the host
    inline              statements of inline PTX, put into a program that was read from MLIR
"""
