"""What each PTX instruction means, as the PTX ISA defines it.

A function under `@decodes("add")` is given a `Decoder` for one statement. It takes the modifiers
that it understands, and says what to compute or which of the engine's ops to run. A modifier that
is left over is an error, so nothing is ever ignored. decoder.py has an example.
"""

# Importing these registers their instructions.
from playground.sim.isa import (  # noqa: F401
    bits,
    clusters,
    comparisons,
    conversions,
    copies,
    floats,
    integers,
    matrices,
    mbarriers,
    memory,
    moves,
    synchronization,
    tcgen05,
    video,
    wgmma,
    wmma,
)
