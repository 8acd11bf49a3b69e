"""What the tests of pg.nv share."""

import numpy as np

from playground.backends.nvidia import assembler


def small_integers(shape, dtype, seed=0):
    """Every dtype holds these exactly, and so do their sums."""
    low = 0 if dtype.is_unsigned else -4
    return np.random.default_rng(seed).integers(low, 5, shape).astype(dtype.numpy)


def assert_assembles_quietly(compiled):
    """The assembler reports a wgmma that it has had to make wait as `info`, with a code."""
    log = assembler.assemble(compiled._build, compiled.target).log
    assert "warning" not in log and "(C7" not in log, log


def run_both_ways(kernel, chip, threads, *args):
    """Run on `sim` and `ptx`, which must agree, and assemble. The last argument is the output."""
    as_written = args[-1].copy()
    kernel.on(f"sim:{chip}")[1, threads](*args[:-1], as_written)
    kernel.on(f"ptx:{chip}")[1, threads](*args)
    np.testing.assert_array_equal(args[-1], as_written)
    assert_assembles_quietly(kernel.compile(*args, target=chip))
