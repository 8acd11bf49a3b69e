"""What the targets share for a *cooperative* launch, in which all the blocks run at once."""

from __future__ import annotations

import math

import numpy as np

from playground.backends.abi import Job
from playground.errors import LaunchError
from playground.passes.expand_grid_barriers import WORDS

BARRIER_BYTES = 8 * WORDS


def new_words() -> np.ndarray:
    """The memory that a grid barrier needs at the start of a launch."""
    return np.zeros(WORDS, np.int64)


def require_resident(job: Job, most: int, holder: str) -> None:
    if math.prod(job.grid) > most:
        raise too_many_blocks(job, most, holder)


def too_many_blocks(job: Job, most: int, holder: str) -> LaunchError:
    """`holder`, such as "the simulator", can keep `most` of the job's blocks resident."""
    return LaunchError(
        f"a grid barrier needs all {math.prod(job.grid):,} blocks to run at once, and {holder} can "
        f"hold {most:,} blocks of this kernel with {math.prod(job.block):,} threads each",
        f"launch at most {most:,} blocks and let each loop over the data, or split the kernel in "
        "two at the barrier",
    )
