"""Tensor memory: where sm_100's tensor cores keep their accumulators, and its races.

A block has 128 *lanes* by 512 *columns* of 32-bit cells, and allocates whole columns. An address is

    | lane (16 bits) | column (16 bits) |

Every access is asynchronous, and belongs to a *unit* of clocks.py: a warp's loads, a warp's stores,
or the *pipeline* of one thread's `tcgen05.mma` and `tcgen05.cp`. No access takes less than a *band*
of 16 lanes, so the last write and each unit's last read are kept for each column of each band.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from playground.errors import KernelError
from playground.sim import diagnostics, memory, memory_ops, race_error, warps
from playground.sim.batch import Batch
from playground.sim.hardware.async_proxy import AsyncProxy
from playground.sim.hardware.clocks import Clock
from playground.sim.hardware.collectives import WARP
from playground.sim.lanes import Group
from playground.sim.program import Instruction
from playground.sim.race_error import Side
from playground.sim.values import Array, Ints

LANES, COLUMNS, BAND = 128, 512, 16
_SIZES = 32, 64, 128, 256, 512


class Use(NamedTuple):
    """One instruction's use of tensor memory, by a thread or by the warp that it leads."""

    batch: Batch
    instruction: Instruction
    lane: int
    clock: Clock  # What it knows to have finished.
    time: int
    unit: int  # Its column in the clocks.

    @classmethod
    def begin(cls, batch: Batch, instruction: Instruction, lanes: Ints, unit: int) -> Use:
        time = batch.state(AsyncProxy).issue(instruction, int(lanes[0]))
        return cls(batch, instruction, int(lanes[0]), batch.clocks.of(lanes), time, unit)

    @property
    def memory(self) -> TensorMemory:
        return memory_of(self.batch, self.lane)

    def error(self, what: str, fix: str, kind: str = "bounds") -> KernelError:
        what = f"gives this {self.instruction.attributes['unit']} {what}"
        return diagnostics.misuse(kind, self.batch, self.instruction, self.lane, what, fix)


class TensorMemory:
    """One block's. `lanes` are whole bands in order, and with `columns` they make a rectangle."""

    def __init__(self) -> None:
        self.cells = np.zeros((LANES, COLUMNS), np.uint32)
        # By first column: the number of columns, and the use that allocated them.
        self.allocations: dict[int, tuple[int, Use]] = {}
        self.is_allocated = np.zeros(COLUMNS, np.bool_)
        self.largest_allowed = COLUMNS  # It is 0 once the block has given up its permit.
        self._written_at, self._written_by = np.zeros((2, LANES // BAND, COLUMNS), np.int32)
        self._read_at: dict[int, Clock] = {}  # By unit.

    def read(self, use: Use, lanes: Ints, columns: Ints, to_add: bool = False) -> Array:
        """A product's read of its accumulator, `to_add` to it, is checked as a write."""
        where = self._check(use, lanes, columns, writes=to_add)
        if not (times := self._written_at[where]).all():
            self._read_unwritten(use, lanes, columns, times == 0)
        if use.unit not in self._read_at:
            self._read_at[use.unit] = np.zeros_like(self._written_at)
        self._read_at[use.unit][where] = use.time
        return self.cells[lanes[:, None], columns]

    def write(self, use: Use, lanes: Ints, columns: Ints, cells: Array) -> None:
        where = self._check(use, lanes, columns, writes=True)
        self._written_at[where], self._written_by[where] = use.time, use.unit
        self.cells[lanes[:, None], columns] = cells

    def free(self, use: Use, first: int) -> None:
        """The columns may go to another block, so this is checked as a write to them all."""
        columns = first + np.arange(self.allocations.pop(first)[0])
        where = self._check(use, np.arange(LANES), columns, writes=True)
        self.is_allocated[columns] = False
        for table in (self._written_at, *self._read_at.values()):
            table[where] = 0

    def _check(self, use: Use, lanes: Ints, columns: Ints, writes: bool) -> tuple[Ints, Ints]:
        """Returns the rectangle's index into the tables."""
        outside = (columns < 0) | (columns >= COLUMNS) | ~self.is_allocated[columns % COLUMNS]
        if outside.any():
            what = f"column {columns[outside.argmax()]} of tensor memory, which is not allocated"
            fix = "add to the address that tcgen05.alloc gave, and stay within its columns"
            raise use.error(what, fix)
        where = lanes[::BAND, None] // BAND, columns
        tables: list[tuple[Clock, Clock | int, bool]]
        tables = [(self._written_at, self._written_by[where], True)]
        if writes:
            tables += [(table, unit, False) for unit, table in self._read_at.items()]
        for table, units, wrote in tables:
            times = table[where]
            for time in np.unique(times[times > use.clock[units]]).tolist():
                band, column = np.argwhere(times == time)[0]
                place = _place(lanes[BAND * band], columns[column])
                _require_pipelined(use, writes, time, wrote, place)
        return where

    def _read_unwritten(self, use: Use, lanes: Ints, columns: Ints, unwritten: Array) -> None:
        rows, across = np.nonzero(unwritten.repeat(BAND, axis=0))

        def error() -> KernelError:
            what = f"{_place(lanes[rows[0]], columns[across[0]])}, which nothing has written"
            fix = "write it first: with tcgen05.st, or with a tcgen05.mma that does not add to it"
            return use.error(what, fix, "uninitialized")

        data = self.cells.reshape(-1).view(np.uint8)
        places = 4 * (lanes[rows] * COLUMNS + columns[across])[:, None] + np.arange(4)
        storage = memory.Storage("tensor", data, 0, len(data))
        use.batch.simulation.read_uninitialized(use.instruction, storage, places.ravel(), error)


def _place(lane: int, column: int) -> str:
    return f"lane {lane}, column {column} of tensor memory"


def _require_pipelined(use: Use, writes: bool, time: int, wrote: bool, place: str) -> None:
    """The work of `time` may not be over. That is safe only if `use` queues up behind it.

    Nothing makes a product wait to read an operand that an earlier product is still computing.
    """
    batch = use.batch
    earlier = Side(batch.simulation.history[time], batch.state(AsyncProxy).issuers[time], wrote)
    both_queue = all("pipelined" in x.attributes for x in (earlier.instruction, use.instruction))
    needs_result = earlier.instruction.op == "tcgen05.mma" and not writes
    if both_queue and not needs_result and use.clock[earlier.lane % batch.cluster_width] >= time:
        return
    if not batch.simulation.failure:
        batch.simulation.drop_deferred_error(time)
        raise race_error.between(
            batch, place, earlier, Side(use.instruction, use.lane, writes), None
        )


class _Memories:
    def __init__(self, batch: Batch) -> None:
        self.by_block: dict[int, TensorMemory] = {}


def memory_of(batch: Batch, lane: int) -> TensorMemory:
    memories, block = batch.state(_Memories).by_block, lane // batch.width
    if block not in memories:
        memories[block] = TensorMemory()
    return memories[block]


def split_address(address: int) -> tuple[int, int]:
    """Its lane and its column."""
    return address >> 16 & 0xFFFF, address & 0xFFFF


def warp_unit(batch: Batch, name: str, lane: int) -> int:
    return batch.clocks.column((name, lane % batch.width // WARP), lane)


def by_warp(
    instruction: Instruction, batch: Batch, group: Group, uniform: int
) -> list[tuple[Use, list[int]]]:
    """Each warp's use, with its first `uniform` operands, on which its threads must agree."""
    given = [group.pick(group.values[each]) for each in instruction.operands[:uniform]]
    found = []
    for number, lanes in enumerate(group.lanes.reshape(-1, WARP)):
        unit = warp_unit(batch, instruction.attributes["unit"], int(lanes[0]))
        use = Use.begin(batch, instruction, lanes, unit)
        operands = [each[WARP * number : WARP * (number + 1)] for each in given]
        if any((each != each[0]).any() for each in operands):
            what = "an operand that other threads of its warp do not"
            raise use.error(what, "compute it from the warp's number, not the thread's")
        found.append((use, [int(each[0]) for each in operands]))
    return found


def allocate(instruction: Instruction, batch: Batch, group: Group) -> None:
    """It takes the last free columns, so that a kernel which ignores the address goes wrong."""
    warps.converge(batch, group.lanes)
    for use, (pointer, count) in by_warp(instruction, batch, group, 2):
        own = use.memory
        if count not in _SIZES:
            raise use.error(f"{count} columns", "ask for a power of two from 32 to 512")
        if not own.largest_allowed:
            what = "more to allocate after tcgen05.relinquish_alloc_permit"
            raise use.error(what, "give up the permit after the block's last allocation")
        if count > own.largest_allowed:
            what = f"{count} columns after one that took {own.largest_allowed}"
            raise use.error(what, "make a block's allocations from the largest to the smallest")
        free = np.flatnonzero(~own.is_allocated.reshape(-1, count).any(axis=1))
        if not len(free):
            what = f"{count} columns while its block holds {own.is_allocated.sum()} of {COLUMNS}"
            raise use.error(f"{what}, so it waits for ever", "free some with tcgen05.dealloc first")
        first, own.largest_allowed = int(free[-1]) * count, count
        own.allocations[first] = count, use
        own.is_allocated[first : first + count] = True
        leader, address = np.array([use.lane]), np.array([pointer])
        for access in memory_ops.request(batch, instruction, leader, address, "shared"):
            memory_ops.write(access, np.array([first], np.uint32))
    warps.converge(batch, group.lanes)


def deallocate(instruction: Instruction, batch: Batch, group: Group) -> None:
    for use, (address, count) in by_warp(instruction, batch, group, 2):
        if address not in use.memory.allocations or use.memory.allocations[address][0] != count:
            what = f"{count} columns at address {address:#x}, which is not what was allocated"
            raise use.error(what, "give it the address and the count of one tcgen05.alloc, once")
        use.memory.free(use, address)


def relinquish(instruction: Instruction, batch: Batch, group: Group) -> None:
    for lane in group.lanes[::WARP].tolist():
        memory_of(batch, lane).largest_allowed = 0


def require_freed(batch: Batch) -> None:
    for each in batch.state(_Memories).by_block.values():
        for count, use in each.allocations.values():
            what = f"has ended with its block, which still holds these {count} columns"
            fix = "free them with tcgen05.dealloc on every path to the end of the kernel"
            what = f"{what} of tensor memory"
            raise diagnostics.misuse("barrier", batch, use.instruction, use.lane, what, fix)
