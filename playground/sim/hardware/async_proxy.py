"""Races in shared memory in which TMA or wgmma takes part.

These two reach memory by another path than a thread's own accesses, the *async proxy*, and always
in aligned chunks of 16 bytes. For each chunk this keeps the last TMA load, and the last read by
each unit. The accesses of threads stay in the shadow memory of races.py.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from playground.errors import KernelError
from playground.limits import BLOCK_THREADS
from playground.sim import diagnostics, race_error, stamps
from playground.sim.accesses import Access
from playground.sim.batch import Batch
from playground.sim.hardware.clocks import Clock
from playground.sim.hardware.tensor_maps import CHUNK
from playground.sim.program import Instruction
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
        assert batch.clocks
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
                    later = race_error.Side(access.instruction, int(lanes[k]), writes)
                    self._report(int(chunks[k]), int(times[k]), wrote, later)

    def read(self, time: int, chunks: Ints, clock: Clock, column: int) -> None:
        """Check and note a read by the unit of `column`, whose threads know `clock`."""
        reader, width = self._side(time, writes=False), self._batch.width
        self._require_loaded(chunks, clock, reader)
        for kind, some, threads, times in self._stamps(chunks, ("async write", "write")):
            if kind == "async write":
                self._refuse(times != 0, some, threads, times, True, reader, None)
            else:
                self._refuse(times > clock[threads], some, threads, times, True, reader, _UNORDERED)
                unfenced = times > clock[width + threads]
                self._refuse(unfenced, some, threads, times, True, reader, _NO_FENCE)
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
                chunk = int(chunks[early.argmax()])
                self._report(chunk, int(table[chunk]), False, writer)
        for kind, some, threads, times in self._stamps(chunks, stamps.KINDS, forget=True):
            if kind == "async write":
                self._refuse(times != 0, some, threads, times, True, writer, None)
            else:
                early = times > clock[threads]
                self._refuse(early, some, threads, times, "read" not in kind, writer, _UNORDERED)
        self._require_loaded(chunks, clock, writer)
        self._loaded_at[chunks], self._loaded_by[chunks] = time, column
        self._touched[chunks] = False
        return time

    def _stamps(
        self, chunks: Ints, kinds: tuple[str, ...], forget: bool = False
    ) -> Iterator[tuple[str, Ints, Ints, Ints]]:
        """What threads have done in these chunks: each kind, with chunks, threads and times."""
        chunks, shadow = chunks[self._touched[chunks]], self._batch.pool.shadow
        if not (len(chunks) and shadow):
            return
        cells = [index for _, index in shadow.cells(chunks * CHUNK, CHUNK, CHUNK)]
        index, chunks = np.concatenate(cells), np.tile(chunks, len(cells))
        for kind, table, serials, times in stamps.recorded(shadow, index, kinds):
            yield kind, chunks, np.where(times != 0, serials % BLOCK_THREADS, 0), times
            if forget:
                table[index] = 0

    def _require_loaded(self, chunks: Ints, clock: Clock, later: race_error.Side) -> None:
        if (early := self._loaded_at[chunks] > clock[self._loaded_by[chunks]]).any():
            chunk = int(chunks[early.argmax()])
            self._report(chunk, int(self._loaded_at[chunk]), True, later)

    def _require_filled(self, chunks: Ints, reader: race_error.Side) -> None:
        batch = self._batch
        assert batch.pool.filled is not None
        tags = batch.pool.filled.reshape(-1, CHUNK).take(chunks, axis=0)
        if tags.all():
            return
        places = (chunks[:, None] * CHUNK + np.arange(CHUNK))[tags == 0]

        def error() -> KernelError:
            what = (
                f"has this {reader.instruction.attributes['unit']} read byte "
                f"{places[0] % batch.pool.pitch} of shared memory, which nothing has written"
            )
            fix = "fill the whole tile first, and check the address and the layout that it is given"
            return diagnostics.misuse(
                "uninitialized", batch, reader.instruction, reader.lane, what, fix
            )

        batch.simulation.read_uninitialized(reader.instruction, batch.pool, places, error)

    def _name(self, chunk: int) -> str:
        return f"byte {chunk * CHUNK % self._batch.pool.pitch} of shared memory"

    def _side(self, time: int, writes: bool, lane: int | None = None) -> race_error.Side:
        instruction = self._batch.simulation.history[time]
        assert instruction is not None
        lane = self.issuers[time] if lane is None else lane
        return race_error.Side(instruction, lane, writes)

    def _refuse(
        self,
        wrong: Mask,
        chunks: Ints,
        threads: Ints,
        times: Ints,
        wrote: bool,
        later: race_error.Side,
        advice: tuple[str, str] | None,
    ) -> None:
        """Report the first of the `wrong` accesses by threads, if there is one."""
        if wrong.any():
            k, width = int(wrong.argmax()), self._batch.width
            lane = later.lane // width * width + int(threads[k])
            self._report(int(chunks[k]), int(times[k]), wrote, later, lane, advice)

    def _report(
        self,
        chunk: int,
        time: int,
        wrote: bool,
        later: race_error.Side,
        lane: int | None = None,
        advice: tuple[str, str] | None = None,
    ) -> None:
        """With no `advice`, the earlier side is asynchronous work that may not have finished."""
        if not self._batch.simulation.failure:
            self._batch.simulation.drop_deferred_error(time)
            earlier = self._side(time, wrote, lane)
            raise race_error.between(self._batch, self._name(chunk), earlier, later, advice)
