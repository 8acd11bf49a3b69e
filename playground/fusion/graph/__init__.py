"""The graph of a fused function. Read: nodes, sizes, builder, numbers, elementwise, operations."""
