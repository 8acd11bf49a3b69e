"""mbarriers: objects in shared memory that count arrivals, and the bytes of TMA loads.

A *phase* ends when all its arrivals have come and no bytes are due, and then the next one begins.
A wait names only the parity of a phase, and goes on once the current phase has the other parity.

An arrival gives a *state token*, which is opaque. Here its lowest bit is the parity of the phase,
and the rest counts the arrivals that were pending before it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from playground.errors import KernelError
from playground.sim import diagnostics, memory_ops
from playground.sim.batch import Batch
from playground.sim.hardware import clocks, clusters, collectives, copies
from playground.sim.lanes import Group
from playground.sim.program import Instruction
from playground.sim.values import Ints, Value, positions_by_key

_BYTES = 8
_MOST = (1 << 20) - 1  # Of arrivals, and of bytes.
# The bits of an mbarrier are opaque. These stand for them, and show if a store has replaced them.
_MARK = np.frombuffer(b"mbarrier", np.uint64)[0]


@dataclass
class MBarrier:
    slot: int  # Its block's place in the batch.
    offset: int
    column: int
    creator: int  # A lane.
    created: int  # A time.
    expected: int
    pending: int
    bytes_due: int = 0
    phase: int = 0
    is_valid: bool = True
    last_load: int = 0
    awaited: int = 0  # The end of the latest phase that some thread has waited for.
    ends: tuple[int, int] = (0, 0)  # When the last phase but one ended, and when the last did.
    # What the arrivals so far know, and what a thread learns by waiting for the last phase.
    gathered: clocks.Clock = field(default_factory=clocks.NOTHING.copy)
    released: clocks.Clock = field(default_factory=clocks.NOTHING.copy)
    # The functions that finish each cp.async: those this phase waits for, and those of past phases.
    tracked: list[Callable[[], None]] = field(default_factory=list)
    finished: list[Callable[[], None]] = field(default_factory=list)

    def __str__(self) -> str:
        return f"the mbarrier at byte {self.offset}"

    def number(self, phase: int) -> int:
        """The number of a phase in release_acquire.py. The 16 named barriers come first."""
        return 16 + self.offset + phase % 2

    def settle(self, batch: Batch) -> None:
        """End the phase, if nothing is outstanding."""
        if not (self.pending or self.bytes_due):
            self.ends = self.ends[1], batch.simulation.tick()
            self.phase, self.pending = self.phase + 1, self.expected
            self.released = self.gathered.copy()
            self.released[self.column] = self.ends[1]
            self.finished, self.tracked = self.finished + self.tracked, []
            batch.simulation.changes += 1

    def deliver(self, batch: Batch, nbytes: int, time: int) -> None:
        """Count the bytes of the TMA load that was issued at `time`."""
        self.bytes_due, self.last_load = self.bytes_due - nbytes, time
        self.settle(batch)

    def unawaited_load(self) -> int | None:
        return self.last_load if self.last_load > self.awaited else None


class MBarriers:
    """The mbarriers of a batch, by their block's place in the batch and their offset."""

    def __init__(self, batch: Batch) -> None:
        self.table: dict[tuple[int, int], MBarrier] = {}


def place(batch: Batch, instruction: Instruction, lane: int, address: int) -> tuple[int, int]:
    return memory_ops.shared_place(batch, instruction, lane, address, _BYTES, _BYTES)


def find(batch: Batch, instruction: Instruction, lanes: Ints, slot: int, offset: int) -> MBarrier:
    """The mbarrier at this place, if these lanes of one block may use it."""
    is_remote = slot != lanes[0] // batch.width
    between = "cluster barrier" if is_remote else "barrier"

    def error(kind: str, lane: int, why: str, fix: str) -> KernelError:
        owner = f" in {clusters.block_name(batch, slot)}" if is_remote else ""
        what = f"uses the mbarrier at byte {offset} of shared memory{owner}, {why}"
        return diagnostics.misuse(kind, batch, instruction, lane, what, fix)

    barrier = batch.state(MBarriers).table.get((slot, offset))
    first = f"have one thread run mbarrier.init, and put a {between} between that and every use"
    if barrier is None or not barrier.is_valid:
        raise error("uninitialized", lanes[0], "which is not initialised", first)
    if batch.pool.words(_BYTES)[(slot * batch.pool.pitch + offset) // _BYTES] != _MARK:
        fix = f"keep its {_BYTES} bytes apart from every buffer while it is in use"
        raise error("uninitialized", lanes[0], "which has been overwritten", fix)
    early = batch.clocks.known[lanes, barrier.creator % batch.cluster_width] < barrier.created
    early &= lanes != barrier.creator
    if early.any():
        creator = batch.threads[barrier.creator]
        why = f"which thread {creator} initialises, with no {between} between them"
        raise error("race", lanes[early.argmax()], why, first)
    return barrier


def _each(
    instruction: Instruction, batch: Batch, group: Group
) -> Iterator[tuple[MBarrier, Ints, Ints]]:
    """Each mbarrier that the op names, with its lanes and their operand, which defaults to 1."""
    lanes, (addresses, *given) = collectives.active_operands(instruction, group)
    numbers = given[0] if given else np.ones_like(lanes)
    for some in positions_by_key(addresses * len(batch.blocks) + lanes // batch.width):
        slot, offset = place(batch, instruction, int(lanes[some[0]]), int(addresses[some[0]]))
        if slot != lanes[some[0]] // batch.width:
            clusters.visit(batch, instruction, lanes[some], np.full(len(some), slot))
        yield find(batch, instruction, lanes[some], slot, offset), lanes[some], numbers[some]


def _require_count(instruction: Instruction, batch: Batch, lane: int, count: int, low: int) -> None:
    if not low <= count <= _MOST:
        what, fix = f"gives an mbarrier a count of {count}", f"keep it from {low} to {_MOST:,}"
        raise diagnostics.misuse("barrier", batch, instruction, lane, what, fix)


def init(instruction: Instruction, batch: Batch, group: Group) -> None:
    lanes, (addresses, counts) = collectives.active_operands(instruction, group)
    now = batch.simulation.tick()
    for lane, address, count in np.stack([lanes, addresses, counts], axis=1).tolist():
        _require_count(instruction, batch, lane, count, 1)
        slot, offset = place(batch, instruction, lane, address)
        column = batch.clocks.column(("mbarrier", offset), lane)
        barrier = MBarrier(slot, offset, column, lane, now, count, count)
        batch.state(MBarriers).table[slot, offset] = barrier
        batch.pool.words(_BYTES)[(slot * batch.pool.pitch + offset) // _BYTES] = _MARK


def invalidate(instruction: Instruction, batch: Batch, group: Group) -> None:
    for barrier, _, _ in _each(instruction, batch, group):
        barrier.is_valid = False


def _count_bytes(
    instruction: Instruction, batch: Batch, barrier: MBarrier, lane: int, nbytes: Ints, sign: int
) -> None:
    """The limit is on the bytes that are due in all, as well as on each thread's."""
    barrier.bytes_due += sign * int(nbytes.sum())
    for count in (nbytes.min(), nbytes.max(), abs(barrier.bytes_due)):
        _require_count(instruction, batch, lane, int(count), 0)


def expect(instruction: Instruction, batch: Batch, group: Group) -> Value:
    tokens = np.zeros(batch.size, np.int64)
    for barrier, lanes, nbytes in _each(instruction, batch, group):
        _count_bytes(instruction, batch, barrier, lanes[0], nbytes, 1)
        if "arrive" in instruction.op:
            tokens[lanes] = _arrive(instruction, batch, barrier, lanes, np.ones_like(lanes))
        barrier.settle(batch)
    return tokens


def complete(instruction: Instruction, batch: Batch, group: Group) -> None:
    for barrier, lanes, nbytes in _each(instruction, batch, group):
        _count_bytes(instruction, batch, barrier, lanes[0], nbytes, -1)
        barrier.settle(batch)


def arrive(instruction: Instruction, batch: Batch, group: Group) -> Value:
    tokens = np.zeros(batch.size, np.int64)
    for barrier, lanes, counts in _each(instruction, batch, group):
        _require_count(instruction, batch, lanes[0], int(counts.min()), 1)
        tokens[lanes] = _arrive(instruction, batch, barrier, lanes, counts)
        if instruction.attributes.get("no_complete") and not (barrier.pending or barrier.bytes_due):
            what = f"ends phase {barrier.phase} of {barrier} with an arrival that is `.noComplete`"
            fix = "make the last arrival of a phase a plain one"
            raise diagnostics.misuse("barrier", batch, instruction, lanes[-1], what, fix)
        barrier.settle(batch)
    return tokens


def track_copies(instruction: Instruction, batch: Batch, group: Group) -> None:
    """The phase also waits for each thread's cp.async so far. With `.noinc`, that is an arrival."""
    for barrier, lanes, ones in _each(instruction, batch, group):
        barrier.tracked += copies.track(batch, lanes)
        if instruction.attributes["arrives"]:
            _arrive(instruction, batch, barrier, lanes, ones)
            barrier.settle(batch)
        else:
            barrier.gathered = clocks.joined(barrier.gathered, batch.clocks.of(lanes))


def _arrive(
    instruction: Instruction, batch: Batch, barrier: MBarrier, lanes: Ints, counts: Ints
) -> Ints:
    """Returns the state tokens."""
    count, why = int(counts.sum()), None
    is_remote = barrier.slot != lanes[0] // batch.width
    if count > barrier.pending:
        why = f"which brings {count} arrivals where it expects {barrier.pending} more"
    elif barrier.awaited != barrier.ends[1] and not is_remote:
        # The ISA asks for this wait. But in a working ring, one block may be a phase ahead.
        why = f"before any thread has waited for phase {barrier.phase - 1}"
    if why:
        owner = f" in {clusters.block_name(batch, barrier.slot)}" if is_remote else ""
        what = f"arrives in phase {barrier.phase} of {barrier}{owner}, {why}"
        fix = (
            f"make the count of mbarrier.init, now {barrier.expected}, that of the arrivals in one "
            "phase, and wait for each phase with its own parity"
        )
        raise diagnostics.misuse("race", batch, instruction, lanes[0], what, fix)
    tokens: Ints = barrier.pending - (counts.cumsum() - counts) << 1 | barrier.phase & 1
    barrier.pending -= count
    if instruction.attributes.get("drops"):
        barrier.expected -= count
    barrier.gathered = clocks.joined(barrier.gathered, batch.clocks.of(lanes))
    if batch.recorder:
        batch.recorder.arrive(lanes, barrier.number(barrier.phase), owner=barrier.creator)
    return tokens


def pending_count(token: Value) -> Value:
    return token >> 1


def may_pass(instruction: Instruction, batch: Batch, group: Group) -> Value:
    passing = np.zeros(batch.size, np.bool_)
    for barrier, lanes, parities in _each(instruction, batch, group):
        passing[lanes] = (parities ^ barrier.phase) & 1 != 0
    return passing


def wait(instruction: Instruction, batch: Batch, group: Group) -> None:
    for barrier, lanes, _ in _each(instruction, batch, group):
        barrier.awaited = barrier.ends[1]
        while barrier.finished:
            barrier.finished.pop()()
        # A thread that does not know of the phase before might, on a GPU, have come while that one
        # was current. It would have gone straight on, so the wait tells it nothing.
        sure = batch.clocks.known[lanes, barrier.column] >= barrier.ends[0]
        sure |= instruction.attributes.get("by_token", False)  # It has been in this very phase.
        batch.clocks.learn(lanes[sure], barrier.released)
        if batch.recorder:
            batch.recorder.leave(lanes[sure], barrier.number(barrier.phase - 1))


def test(instruction: Instruction, batch: Batch, group: Group) -> Value:
    """A wait that gives up at once, and says whether the phase has ended."""
    passing = may_pass(instruction, batch, group)
    if passing.any():
        wait(instruction, batch, Group(passing, group.values))
    return passing
