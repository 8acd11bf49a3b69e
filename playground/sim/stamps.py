"""Logical time, and the *stamps* with which shadow memory records who made an access, and when.

A stamp is one int64:

    | block (23 bits) | thread (10 bits) | time (30 bits) |

Blocks are numbered in the order in which they start. The block and the thread together are the
thread's *serial*.
"""

from __future__ import annotations

from playground import limits
from playground.sim.program import Instruction

TIME_BITS = 30
TIME_MASK = (1 << TIME_BITS) - 1
MOST_BLOCKS = 1 << 23
# Where many threads touch a cell, only the highest and the lowest are kept, in a table for each.
# The stamps in a table are XORed with its entry here, so that in both the largest value wins.
ENDS = {"highest": 0, "lowest": (MOST_BLOCKS * limits.BLOCK_THREADS - 1) << TIME_BITS}
# The kinds of access that shadow memory records. An "async write" is one that no wait has covered
# yet, and equal_stores.py explains the silent and the replaced ones.
USES = "read", "atomic", "atomic read"
WRITES = "async write", "write", "silent store"
KINDS = *WRITES, "replaced write", "replaced store", *USES
# The tables of the times at which each cell's two runs of stores began.
RUN_STARTS = {"silent store": "start of run", "replaced store": "start of replaced run"}
_NO_ACCESS = Instruction("barrier")


class Timeline:
    """A logical clock that ticks at each access and each barrier."""

    def __init__(self) -> None:
        self.history = [_NO_ACCESS]  # The access that was made at each time.

    @property
    def time(self) -> int:
        return len(self.history) - 1

    def tick(self, access: Instruction = _NO_ACCESS) -> int:
        self.history.append(access)
        return len(self.history) - 1
