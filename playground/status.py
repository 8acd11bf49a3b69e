"""The status record: how threads tell the host of failures and prints, and are told to stop.

It is an array of u64 words, all zero at the launch but for the log's address and capacity.
passes/status.mlir writes to it.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from playground import limits

Words = npt.NDArray[np.uint64]
Dim3 = tuple[int, int, int]

INTERRUPTED = 0  # The host sets this to stop the kernel.
FAILURE = 1  # Not zero once a check has failed.
FAILURE_COUNT = 2
LOG_LENGTH = 3  # Records offered to the log, which may be more than it holds.
MESSAGES_BEGUN = 4
LOG_ADDRESS = 5
LOG_CAPACITY = 6
STOPPED_IN = 7  # One more than the site of the loop that a thread left when it was told to stop.
FAILURE_SLOTS = 32  # 256 of (key, a, b). Words 8 to 23 hold the claims of `to_file`.
WORDS = FAILURE_SLOTS + 256 * 3

# A record is (who << TAG_BITS | tag, bits), where `who` is 1024 * block + thread.
LOG_RECORDS = 1 << 20
TAG_BITS = 20
_WHO_BITS = 44


def coordinates(who: int, block: Dim3, grid: Dim3) -> tuple[Dim3, Dim3]:
    """A thread's (x, y, z) in its block, and that block's in the grid."""

    def unravel(number: int, shape: Dim3) -> Dim3:
        return number % shape[0], number // shape[0] % shape[1], number // (shape[0] * shape[1])

    block_number, thread_number = divmod(who, limits.BLOCK_THREADS)
    return unravel(thread_number, block), unravel(block_number, grid)


def position_text(place: Dim3, shape: Dim3) -> str:
    """A thread's or block's coordinates, leaving out the axes that the launch does not use."""
    rank = 3 if shape[2] > 1 else 2 if shape[1] > 1 else 1
    return str(place[:rank]) if rank > 1 else str(place[0])


class Failure(NamedTuple):
    site: int
    who: int
    a: int
    b: int


@dataclass(frozen=True)
class Report:
    """What one launch left behind. `log` has a row for each record, each thread's in order."""

    failure: Failure | None = None
    log: Words = field(default_factory=lambda: np.empty((0, 2), np.uint64))
    messages_begun: int = 0
    interrupt: KeyboardInterrupt | None = None  # Given if that is what ended the launch.
    stopped_in: int | None = None  # The site of a loop that the interrupt ended.


def read_interrupted(words: Words, interrupt: KeyboardInterrupt) -> Report:
    """The report of a launch that was stopped, whose failures and prints are dropped."""
    loop = int(words[STOPPED_IN])
    return Report(interrupt=interrupt, stopped_in=loop - 1 if loop else None)


def write_failure(words: Words, failure: Failure) -> None:
    """Record a failure that the host has found, as a thread would."""
    key = ~np.uint64(failure.site << _WHO_BITS | min(failure.who, (1 << _WHO_BITS) - 1))
    words[WORDS - 3 : WORDS] = key, failure.a, failure.b
    words[FAILURE] = key


def read_report(words: Words, log: Words | None = None) -> Report:
    """Copy the contents out of a record and its log, so that both can be used again."""
    failure = None
    if words[FAILURE]:
        slots = words[FAILURE_SLOTS:WORDS].reshape(-1, 3)
        best = slots[slots[:, 0].argmax()]
        site, who = divmod(int(~best[0]), 1 << _WHO_BITS)
        failure = Failure(site, who, *map(int, best[1:].view(np.int64)))
    if log is None:
        return Report(failure)
    records = log.reshape(-1, 2)[: int(words[LOG_LENGTH])].copy()
    return Report(failure, records, int(words[MESSAGES_BEGUN]))
