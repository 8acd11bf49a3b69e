"""Races in shared memory in which TMA or wgmma takes part.

These two reach memory by another path than a thread's own accesses, the *async proxy*, and always
in aligned chunks of 16 bytes. For each chunk this keeps the last TMA load, and the last read by
each unit. The accesses of threads stay in the shadow memory of races.py.
"""

from __future__ import annotations

import numpy as np

from playground.errors import KernelError
from playground.sim import diagnostics, race_error
from playground.sim.accesses import Access
from playground.sim.batch import Batch
from playground.sim.hardware import clusters
from playground.sim.hardware.clocks import Clock
from playground.sim.hardware.tensor_maps import CHUNK
from playground.sim.program import Instruction
from playground.sim.race_error import Advice, Side
from playground.sim.stamps import TIME_MASK
from playground.sim.values import Ints, Mask

_UNORDERED = (
    "nothing orders them",
    "put a barrier between them, or have the one arrive at an mbarrier that the other waits on",
)
_NO_FENCE = (
    "no fence.proxy.async is between them, so the write may not have reached the async proxy",
    "run fence.proxy.async in the writing threads, after the write and before their barrier",
)


class AsyncProxy:
    def __init__(self, batch: Batch) -> None:
        self._batch, self._clocks = batch, batch.clocks
        self.issuers: dict[int, int] = {}  # The lane that issued each TMA copy and wgmma, by time.
        chunks = len(batch.pool.data) // CHUNK
        self._loaded_at, self._loaded_by = np.zeros((2, chunks), np.int32)  # A time and a column.
        self._read_at: dict[int, Clock] = {}  # By column.
        self._touched = np.zeros(chunks, np.bool_)  # By a thread, since the last load.

    def issue(self, instruction: Instruction, lane: int) -> int:
        """Give a TMA copy or a wgmma its time, by which it is known from then on."""
        time = self._batch.simulation.tick(instruction)
        self.issuers[time] = lane
        return time

    def access(self, access: Access, writes: bool) -> None:
        """Check an access by threads."""
        known, lanes = self._clocks.known, access.lanes
        for within in range(0, access.nbytes, CHUNK):
            chunks = (access.places + within) // CHUNK
            self._touched[chunks] = True
            tables: list[tuple[Clock, Clock | int, bool]]
            tables = [(self._loaded_at, self._loaded_by[chunks], True)]
            if writes:
                tables += [(table, column, False) for column, table in self._read_at.items()]
            for table, columns, wrote in tables:
                times = table[chunks]
                if (early := times > known[lanes, columns]).any():
                    k = int(early.argmax())
                    later = Side(access.instruction, int(lanes[k]), writes)
                    self._report(chunks[k], times[k], self._side(times[k], wrote), later)

    def read(self, time: int, chunks: Ints, clock: Clock, column: int) -> None:
        """Check and note a read by the unit of `column`, whose threads know `clock`."""
        reader = self._side(time, writes=False)
        self._require_loaded(chunks, clock, reader)
        self._require_after_threads(chunks, clock, reader)
        self._require_filled(chunks, reader)
        if column not in self._read_at:
            self._read_at[column] = np.zeros_like(self._loaded_at)
        self._read_at[column][chunks] = time

    def write(self, instruction: Instruction, lane: int, chunks: Ints, column: int) -> int:
        """Check and note a TMA load that ends at the mbarrier of `column`. Returns its time."""
        time, clock = self.issue(instruction, lane), self._clocks.of(np.array([lane]))
        writer = self._side(time, writes=True)
        for unit, table in self._read_at.items():
            if (early := table[chunks] > clock[unit]).any():
                chunk = chunks[early.argmax()]
                self._report(chunk, table[chunk], self._side(table[chunk], writes=False), writer)
        self._require_after_threads(chunks, clock, writer)
        self._require_loaded(chunks, clock, writer)
        self._loaded_at[chunks], self._loaded_by[chunks] = time, column
        self._touched[chunks] = False
        return time

    def _require_after_threads(self, chunks: Ints, clock: Clock, later: Side) -> None:
        """Check against what threads have done in these chunks. A write then wipes that record."""
        batch, width = self._batch, self._batch.cluster_width
        chunks, shadow = chunks[self._touched[chunks]], batch.pool.shadow
        if not (len(chunks) and shadow):
            return
        cells = [index for _, index in shadow.cells(chunks * CHUNK, CHUNK, CHUNK)]
        index, chunks = np.concatenate(cells), np.tile(chunks, len(cells))
        for kind, positions, stamps in shadow.recorded(index, writes_only=not later.writes):
            times = stamps & TIME_MASK
            threads = np.where(times != 0, self._clocks.columns_of(stamps), 0)
            faults: dict[Advice | None, Mask] = {}
            if kind == "async write":
                faults[None] = times != 0
            else:
                faults[_UNORDERED] = times > clock[threads]
                if not later.writes:
                    faults[_NO_FENCE] = times > clock[width + threads]
            for advice, wrong in faults.items():
                if wrong.any():
                    k = wrong.argmax()
                    lane = later.lane // width * width + int(threads[k])
                    earlier = Side(batch.simulation.history[times[k]], lane, "read" not in kind)
                    self._report(chunks[positions[k]], times[k], earlier, later, advice)
        if later.writes:
            shadow.forget(index)

    def _require_loaded(self, chunks: Ints, clock: Clock, later: Side) -> None:
        if (early := self._loaded_at[chunks] > clock[self._loaded_by[chunks]]).any():
            chunk = chunks[early.argmax()]
            time = self._loaded_at[chunk]
            self._report(chunk, time, self._side(time, writes=True), later)

    def _require_filled(self, chunks: Ints, reader: Side) -> None:
        batch, (instruction, lane, _) = self._batch, reader
        assert batch.pool.filled is not None
        tags = batch.pool.filled.reshape(-1, CHUNK).take(chunks, axis=0)
        if tags.all():
            return
        places = (chunks[:, None] * CHUNK + np.arange(CHUNK))[tags == 0]

        def error() -> KernelError:
            unit, byte = instruction.attributes["unit"], places[0] % batch.pool.pitch
            what = f"has this {unit} read byte {byte} of shared memory, which nothing has written"
            fix = "fill the whole tile first, and check the address and the layout that it is given"
            return diagnostics.misuse("uninitialized", batch, instruction, lane, what, fix)

        batch.simulation.read_uninitialized(instruction, batch.pool, places, error)

    def _side(self, time: int, writes: bool) -> Side:
        """The TMA copy or the wgmma that was issued at this time."""
        return Side(self._batch.simulation.history[time], self.issuers[time], writes)

    def _report(
        self, chunk: int, time: int, earlier: Side, later: Side, advice: Advice | None = None
    ) -> None:
        """With no `advice`, the `earlier` side, made at `time`, is work that may not be over."""
        if not self._batch.simulation.failure:
            self._batch.simulation.drop_deferred_error(time)
            slot, byte = divmod(chunk * CHUNK, self._batch.pool.pitch)
            name = f"byte {byte} of shared memory"
            if {earlier.lane // self._batch.width, later.lane // self._batch.width} != {slot}:
                name += f" in {clusters.block_name(self._batch, slot)}"
            raise race_error.between(self._batch, name, earlier, later, advice)
