"""From the source of a Python function to MLIR, with a location on every op.

The front end *traces* a kernel: it interprets the syntax tree, works out whatever is known at
compile time, and emits ops for the rest. Start at trace.py, and then read tracer.py.
"""
