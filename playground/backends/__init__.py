"""Where kernels run. Each target has a compiler half, `codegen`, and a launching half."""
