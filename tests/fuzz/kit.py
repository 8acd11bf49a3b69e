"""What the fuzzers share. A seed fixes a program, its arguments and the targets that run it.

Each fuzzer runs its first few seeds by default. For a long run, name the first seed and the number
of programs for each fuzzer:

    PLAYGROUND_FUZZ_SEED=1000 PLAYGROUND_FUZZ_EXAMPLES=500 pytest tests/fuzz
"""

import os
import runpy

from playground.backends.nvidia.driver import device
from tests.kit import PTX_TARGETS


def seeds(count):
    """The seeds to run: `count` of them, unless the environment asks for others."""
    first = int(os.environ.get("PLAYGROUND_FUZZ_SEED", 0))
    return range(first, first + int(os.environ.get("PLAYGROUND_FUZZ_EXAMPLES", count)))


def simulators(seed):
    """The kernel as written, and its PTX for one of the chips."""
    return ["sim", PTX_TARGETS[seed % len(PTX_TARGETS)]]


def targets(seed):
    """The CPU, both simulators, and the GPU if there is one."""
    if device.problem():
        return ["cpu", *simulators(seed)]
    return ["cpu", *simulators(seed), "cuda"]


def define(source, folder, **names):
    """The function `program` of this source, run from a file so that the compiler can read it."""
    path = folder / "program.py"
    path.write_text(source)
    return runpy.run_path(path, names)["program"]
