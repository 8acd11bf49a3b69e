"""Lets threads store the same bits to one place in any order, without hiding any other race.

The stores to a cell form *runs*. A run begins with a store that changes the cell, or that follows a
read or an atomic. The other stores in it are *silent*: they write the bits that are there already.

    thread 0:   store 5   read   | store 1             |
    thread 1:                    |           store 1   |   read
                  the run before |       one run       |

The stores of one run need no order among themselves. But each must come after all that came before
the run, and whatever follows the run must come after each of them. So a cell remembers two runs:

                        its last store       its other stores, if they are in no order
    the current run     "write"              "silent store"
    the run before      "replaced write"     "replaced store"

Of the other stores, the lowest and the highest thread's are enough where only the barriers of whole
blocks order accesses. Any other kernel also keeps them all, in the shadow's `StoreLog`.
"""

from __future__ import annotations

import numpy as np

from playground.sim.cells import Cell
from playground.sim.stamps import ENDS, RUN_STARTS, USES
from playground.sim.store_log import pairs_of
from playground.sim.values import Ints, Mask

# Where atomics order threads, each pair of a lane and a logged store may cost a search. If one
# access makes more pairs than this at a cell, only its first and last lane there meet every store.
_MOST_PAIRS = 1 << 17


def have_been_made(cell: Cell) -> bool:
    """Whether any stores to this memory have been in no order. In most kernels none are."""
    return "highest silent store" in cell.shadow.tables


def follows_a_use(cell: Cell) -> Mask:
    """Where there has been a read or an atomic since the last write."""
    found = np.zeros(len(cell.index), np.bool_)
    for kind in USES:
        for earlier in cell.ends(kind):
            found |= cell.since_write(earlier)
    return found


def require_after_run(cell: Cell, among: Mask | bool = True) -> None:
    """These lanes must come after the current run's stores. The caller checks its last one."""
    if have_been_made(cell) and np.any(among):
        _require_after(cell, "silent store", among)


def require_after_replaced_run(cell: Cell, among: Mask) -> None:
    if (table := cell.shadow.tables.get("replaced write")) is not None:
        earlier = table[cell.index]
        cell.require_acquired(earlier, cell.unordered(earlier) & among)
    _require_after(cell, "replaced store", among)


def _require_after(cell: Cell, kind: str, among: Mask | bool) -> None:
    doubtful = np.zeros(len(cell.index), np.bool_)
    for earlier in cell.ends(kind):
        cell.require_acquired(earlier, cell.unordered(earlier) & among)
        doubtful |= cell.not_behind_barrier(earlier) & ~cell.warp_has_met(earlier) & among
    if doubtful.any():  # What orders those two stores may not order the ones between them.
        _require_after_logged(cell, kind, np.flatnonzero(doubtful))


def _require_after_logged(cell: Cell, kind: str, positions: Ints) -> None:
    wanted = cell.index[positions]
    stamps, firsts, counts = cell.shadow.logged(kind, wanted)
    if cell.access.batch.recorder:
        counts *= _compared(wanted, counts)
    for owners, ranks in pairs_of(counts):
        pairs, earlier = cell.at(positions[owners]), stamps[firsts[owners] + ranks]
        pairs.require_acquired(earlier, pairs.unordered(earlier))


def _compared(index: Ints, counts: Ints) -> Mask:
    """The lanes that are compared with the log, of those at these cells with so many stores."""
    _, firsts, groups, sizes = np.unique(
        index, return_index=True, return_inverse=True, return_counts=True
    )
    _, from_the_end = np.unique(index[::-1], return_index=True)
    found: Mask = counts * sizes[groups] <= _MOST_PAIRS
    found[firsts] = found[len(index) - 1 - from_the_end] = True
    return found


def begin_run(cell: Cell, begins: Mask) -> None:
    """In these lanes, the current run becomes the run before."""
    shadow = cell.shadow
    if cell.last_write.any():
        some = _those(begins)
        shadow.table("replaced write")[cell.index[some]] = cell.last_write[some]
    if not (have_been_made(cell) and begins.any()):
        return
    index = cell.index[begins if cell.crowded is None else begins & ~cell.crowded]
    for end in ENDS:
        silent = shadow.table(f"{end} silent store")
        shadow.table(f"{end} replaced store")[index] = silent[index]
        silent[index] = 0
    starts = shadow.table(RUN_STARTS["silent store"])
    shadow.table(RUN_STARTS["replaced store"])[index] = starts[index]
    starts[index] = cell.access.batch.simulation.time


def remember(cell: Cell, beside_write: Mask) -> None:
    """Add to the run the stores that are in no order with another one.

    Those are the `crowded` lanes', and in the lanes `beside_write` the last write and their own.
    """
    joining = beside_write if cell.crowded is None else beside_write | cell.crowded
    if not joining.any():
        return
    some = _those(joining)
    index, stamps = cell.index[some], cell.stamps[some]
    for end, inversion in ENDS.items():
        table = cell.shadow.table(f"{end} silent store")
        kept = table[cell.index]
        table[index] = (kept * cell.not_behind_barrier(kept ^ inversion))[some]
    _add(cell, index, stamps)
    if cell.crowded is not None:  # One lane at each cell is enough to add its last write.
        beside_write = beside_write & ~cell.crowded
    _add(cell, cell.index[beside_write], cell.last_write[beside_write])


def _those(lanes: Mask) -> Mask | slice:
    """An index for these lanes, which copies nothing if they are all of them."""
    return slice(None) if lanes.all() else lanes


def _add(cell: Cell, index: Ints, stamps: Ints) -> None:
    cell.add("silent store", index, stamps)
    if cell.access.batch.simulation.code.orders_some_threads:
        cell.shadow.stores.add(index, stamps)
