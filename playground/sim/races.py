"""Finds two accesses to one place, not both reads, with nothing to say which comes first.

The order in which the simulator happens to run them plays no part. An access comes before another
if one thread makes both, if a barrier of their block or their warp lies between them, or if atomics
release it in one thread and acquire it in the other (release_acquire.py). Named barriers and
mbarriers order accesses too (hardware/clocks.py).

Each cell of shadow memory holds the stamps (stamps.py) of earlier accesses. Thousands of threads
may read a cell, but two stamps are enough: those of the lowest and the highest thread whose reads
no barrier has yet retired. If any reader differs from a later writer, in its block, its warp or its
thread, then one of those two does. cells.py compares an access with them.

Threads that store the same bits do not race with each other, since any order gives one result.
equal_stores.py sees that this hides no race with a third access.
"""

from __future__ import annotations

import numpy as np

from playground import limits
from playground.sim import equal_stores, race_error
from playground.sim.accesses import Access
from playground.sim.cells import Cell, cells_of
from playground.sim.hardware.async_proxy import AsyncProxy
from playground.sim.stamps import USES
from playground.sim.values import Mask, Value


def read(access: Access) -> None:
    _check_async_proxy(access, writes=False)
    for cell in cells_of(access):
        _require_after_writes(cell)
        cell.require_after("atomic")
        cell.remember("read")


def redundant_read(access: Access) -> None:
    """As `read`, but a race is only noted, to be judged later. redundant_loads.py says why."""
    poison = access.batch.simulation.poison
    assert poison
    for cell in cells_of(access):
        if access.instruction not in poison.reads:
            try:
                _require_after_writes(cell)
                cell.require_after("atomic")
            except race_error.RaceError as error:
                poison.note_race(access.instruction, error, access.window.storage, access.places[0])
        cell.remember("redundant")


def atomic_read(access: Access) -> None:
    _check_async_proxy(access, writes=False)
    for cell in cells_of(access):
        _require_after_writes(cell)
        cell.remember("atomic read")


def atomic(access: Access) -> None:
    _check_async_proxy(access, writes=True)
    for cell in cells_of(access):
        _require_after_writes(cell)
        cell.require_after("read")
        cell.note_redundant_loads()
        cell.remember("atomic")


def _require_after_writes(cell: Cell) -> None:
    if "write" in cell.shadow.tables:
        cell.require_no_async_write()
        cell.require_acquired(cell.last_write, cell.unordered(cell.last_write))
        equal_stores.require_after_run(cell)


def write(access: Access, old: Value, new: Value, left: Value) -> None:
    """Each lane found the words `old` and stored `new`. Once all had stored, `left` was there."""
    _check_async_proxy(access, writes=True)
    # One lane's first cell may be another's second, so each step is taken for all the cells.
    cells = cells_of(access)
    for cell in cells:
        cell.stamp_write()
    verdicts = [_check_write(cell, old, new, left) for cell in cells]
    for cell, (begins, _) in zip(cells, verdicts, strict=True):
        equal_stores.begin_run(cell, begins)
    for cell, (_, beside_write) in zip(cells, verdicts, strict=True):
        equal_stores.remember(cell, beside_write)


def _check_write(cell: Cell, old: Value, new: Value, left: Value) -> tuple[Mask, Mask]:
    """Gives the lanes that begin a run of stores, and those that join one in no order."""
    earlier, winners = cell.last_write, cell.find_crowded()
    begins = changes = cell.differs(old, new)
    beside_write = cell.unordered(earlier)
    cell.require_no_async_write(changes)
    if beside_write.any() or equal_stores.have_been_made(cell):
        cell.require_acquired(earlier, beside_write & changes)
        begins = changes | equal_stores.follows_a_use(cell) | (earlier == 0)
        beside_write &= ~begins
        equal_stores.require_after_run(cell, begins)
        equal_stores.require_after_replaced_run(cell, beside_write)
    for kind in USES:
        cell.require_after(kind, beside_write)
    if cell.crowded is not None and (lost := cell.differs(left, new)).any():
        cell.report(winners, int(lost.argmax()))
    cell.note_redundant_loads(beside_write)
    return begins, beside_write


def begin_async_write(access: Access) -> None:
    """The write that was just made is asynchronous, so even its own thread must not touch it.

    Several writes of the same bits may be under way at one cell, so they are counted.
    """
    for cell in cells_of(access):
        cell.shadow.table("async write")[cell.index] = cell.stamps
        np.add.at(cell.shadow.table("async writes under way"), cell.index, 1)


def complete_async_write(access: Access) -> None:
    """Its thread has waited for that write, which now counts as a plain one made at this time."""
    for cell in cells_of(access):
        _end_async_write(cell)
        cell.stamp_write()
        cell.find_crowded()
        equal_stores.remember(cell, cell.unordered(cell.last_write))


def clear_async_write(access: Access) -> None:
    """As `complete_async_write`, but the write counts as made when it was issued."""
    for cell in cells_of(access):
        _end_async_write(cell)


def _end_async_write(cell: Cell) -> None:
    counts = cell.shadow.table("async writes under way")
    np.subtract.at(counts, cell.index, 1)
    cell.shadow.table("async write")[cell.index[counts[cell.index] == 0]] = 0


def _check_async_proxy(access: Access, writes: bool) -> None:
    if access.batch.needs_clocks and access.window.storage.space == "shared":
        access.batch.state(AsyncProxy).access(access, writes)


def release_and_acquire(access: Access, changes: Mask) -> None:
    """An atomic that changes a word releases, and one whose result is looked at acquires."""
    batch = access.batch
    if batch.recorder is None or access.window.storage.shadow is None:
        return
    if access.window.storage.space == "shared":
        blocks = batch.serials[0] // limits.BLOCK_THREADS + access.places // batch.pool.pitch
        places = ~(blocks << 20 | access.offsets)
    else:
        places = access.offsets + batch.simulation.storage_origins[access.window.storage]
    if access.instruction.attributes["observed"]:
        batch.recorder.acquire(access.lanes, places)
    batch.recorder.release(access.lanes[changes], places[changes])
