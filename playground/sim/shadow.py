"""Shadow memory: tables with one entry for each cell of the memory that they watch."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from playground.sim.stamps import ENDS, KINDS, RUN_STARTS, TIME_MASK, USES, WRITES
from playground.sim.store_log import StoreLog, pairs_of
from playground.sim.values import Ints, Mask

_PAGE_BITS = 10
_MOST_WITHOUT_PAGES = 1 << 22


class Shadow:
    """A cell is as large as the smallest access so far. A table is made when it is first needed.

    A large array is watched page by page, so the cost follows what is touched and not its size.
    """

    def __init__(self, nbytes: int) -> None:
        self.tables: dict[str, Ints] = {}
        self.stores = StoreLog()
        self.written_at = 0  # The time of the last write to any cell.
        self.cell_bytes = 16
        self._capacity = -(-nbytes // 16) * 16
        self._places: Ints | None = None  # Where in the tables each page is. Place 0 is unused.
        self._pages = 1
        if nbytes > _MOST_WITHOUT_PAGES:
            self._places = np.zeros((nbytes >> _PAGE_BITS) + 2, np.int64)
            self._capacity = 1 << _PAGE_BITS

    def table(self, name: str) -> Ints:
        if name not in self.tables:
            self.tables[name] = np.zeros(self._capacity // self.cell_bytes, np.int64)
        return self.tables[name]

    def cells(self, offsets: Ints, nbytes: int, alignment: int) -> Iterator[tuple[int, Ints]]:
        """For each cell that an access covers: how many bytes in it is, and its index by lane."""
        size = min(nbytes & -nbytes, alignment)
        if size < self.cell_bytes:
            factor, self.cell_bytes = self.cell_bytes // size, size
            self.tables = {name: table.repeat(factor) for name, table in self.tables.items()}
            self.stores.split(factor)
        for within in range(0, nbytes, self.cell_bytes):
            packed = self._pack(offsets + within if within else offsets)
            yield within, packed >> self.cell_bytes.bit_length() - 1

    def logged(self, kind: str, index: Ints) -> tuple[Ints, Ints, Ints]:
        """The logged stamps of one run of stores, and each cell's first of them and its count."""
        cells, stamps = self.stores.find(index, self.table(RUN_STARTS["replaced store"]))
        is_current = stamps & TIME_MASK >= self.table(RUN_STARTS["silent store"])[cells]
        of_kind = is_current if kind == "silent store" else ~is_current
        cells = cells[of_kind]
        firsts = cells.searchsorted(index)
        return stamps[of_kind], firsts, cells.searchsorted(index, "right") - firsts

    def recorded(self, index: Ints, writes_only: bool) -> Iterator[tuple[str, Ints, Ints]]:
        """What a later access must follow: a kind of access, positions in `index`, their stamps.

        What came before the last write is left out, since that has been checked against it.
        """
        written = self.tables["write"][index] & TIME_MASK if "write" in self.tables else 0
        positions = np.arange(len(index))
        for kind in WRITES if writes_only else (*WRITES, *USES):
            for table, inversion in self._tables_of(kind):
                stamps = table[index] ^ inversion
                if kind in USES:
                    stamps *= stamps & TIME_MASK > written
                yield kind, positions, stamps
        silent = self.tables.get("highest silent store")
        if silent is not None and len(positions := np.flatnonzero(silent[index])):
            stamps, firsts, counts = self.logged("silent store", index[positions])
            for owners, ranks in pairs_of(counts):
                yield "silent store", positions[owners], stamps[firsts[owners] + ranks]

    def has_record(self, offsets: Ints, nbytes: int, kinds: Sequence[str]) -> Mask:
        """Which of these elements, of `nbytes` each, have had an access of one of these kinds."""
        found = np.zeros(len(offsets), np.bool_)
        for _, index in self.cells(offsets, nbytes, nbytes):
            for kind in kinds:
                for table, _ in self._tables_of(kind):
                    found |= table[index] & TIME_MASK != 0
        return found

    def forget(self, index: Ints) -> None:
        """Wipe the record of these cells."""
        for kind in KINDS:
            for table, _ in self._tables_of(kind):
                table[index] = 0

    def _tables_of(self, kind: str) -> list[tuple[Ints, int]]:
        """Each table of one kind of access, and what its stamps are XORed with."""
        names = {kind: 0} | {f"{end} {kind}": inversion for end, inversion in ENDS.items()}
        return [(self.tables[name], names[name]) for name in names if name in self.tables]

    def _pack(self, offsets: Ints) -> Ints:
        if self._places is None:
            return offsets
        pages = offsets >> _PAGE_BITS
        places = self._places[pages]
        if not places.all():
            new = np.unique(pages[places == 0])
            self._places[new] = np.arange(self._pages, self._pages + len(new)) << _PAGE_BITS
            self._pages += len(new)
            if self._pages << _PAGE_BITS > self._capacity:
                self._grow(2 * self._pages << _PAGE_BITS)
            places = self._places[pages]
        packed: Ints = places | offsets % (1 << _PAGE_BITS)
        return packed

    def _grow(self, capacity: int) -> None:
        self._capacity = capacity
        for name in list(self.tables):
            old = self.tables.pop(name)
            self.table(name)[: len(old)] = old
