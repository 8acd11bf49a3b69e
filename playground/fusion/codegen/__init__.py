"""From a group to a tile kernel. Read: coalescing, tiling, domain, emitter, kernels."""
