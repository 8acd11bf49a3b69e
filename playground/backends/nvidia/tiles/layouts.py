"""Which register of which thread holds each element of a tile.

A tile's sizes are powers of two, so the row-major number of an element is its coordinates' bits
side by side. A layout says which of those bits each bit of the lane and warp number stands for.
The bits that are left over number a thread's registers. This is a tensor core's 16 by 8 result:

    element bit     6     5    4    3    2    1     0
    coordinate     row8  row4 row2 row1 col4 col2  col1
    given by       reg2  l16   l8   l4   l2   l1   reg1        l4 is the lane bit worth 4

A thread bit may stand for no element bit (None). Threads that differ only in it hold replicas.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

Shape = tuple[int, ...]
Bit = int | None
LANE_BITS = 5


def log2(size: int) -> int:
    return size.bit_length() - 1


def axis_bits(shape: Sequence[int]) -> list[range]:
    """For each axis, the bits of an element's number that are its coordinate."""
    widths = list(map(log2, shape))
    return [range(sum(widths[k + 1 :]), sum(widths[k:])) for k in range(len(shape))]


def coordinates(element: int, shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(element >> bits.start & (1 << len(bits)) - 1 for bits in axis_bits(shape))


def without(bits: int, dropped: Collection[int]) -> list[Bit]:
    """Each bit's new position when some are dropped and the higher ones shift down."""
    return [None if b in dropped else b - sum(d < b for d in dropped) for b in range(bits)]


def move(element: int, moves: Sequence[Bit]) -> int:
    """An element's new number when each bit b becomes bit `moves[b]`, or is dropped."""
    return sum(1 << new for old, new in enumerate(moves) if new is not None and element >> old & 1)


def combinations(bits: Iterable[int]) -> list[int]:
    """Every number that has only these bits, with the first of them changing fastest."""
    numbers = [0]
    for bit in bits:
        numbers += [number | 1 << bit for number in numbers]
    return numbers


@dataclass(frozen=True)
class Layout:
    bits: int  # How many bits an element's number has.
    threads: tuple[Bit, ...]  # The element bit for each of the five lane bits, then each warp bit.

    def __post_init__(self) -> None:
        used = [bit for bit in self.threads if bit is not None]
        assert len(set(used)) == len(used) and all(0 <= bit < self.bits for bit in used)

    @property
    def lanes(self) -> tuple[Bit, ...]:
        return self.threads[:LANE_BITS]

    @property
    def warps(self) -> tuple[Bit, ...]:
        return self.threads[LANE_BITS:]

    @functools.cached_property
    def registers(self) -> tuple[int, ...]:
        return tuple(bit for bit in range(self.bits) if bit not in self.threads)

    @functools.cached_property
    def elements(self) -> list[int]:
        """The element in each register of thread 0. Another thread ORs its own bits into all."""
        return combinations(self.registers)

    @property
    def replicas(self) -> int:
        """The mask of the thread bits that stand for no element bit."""
        return sum(1 << k for k, bit in enumerate(self.threads) if bit is None)

    @property
    def contiguous_bits(self) -> int:
        """The log2 of how many neighbouring elements a thread holds in a row."""
        return min((bit for bit in self.threads if bit is not None), default=self.bits)

    def moved(self, moves: Sequence[Bit]) -> Layout:
        """The layout that leaves each element where it is, when bit b becomes `moves[b]`."""
        threads = tuple(None if bit is None else moves[bit] for bit in self.threads)
        return Layout(sum(bit is not None for bit in moves), threads)

    def dropping(self, bits: Collection[int]) -> Layout:
        return self.moved(without(self.bits, bits))

    def text(self, shape: Sequence[int]) -> str:
        """The form in the IR: each bit, lowest first, as the `axis:step` that it stands for."""
        names = _bit_names(tuple(shape))
        parts = {"registers": self.registers, "lanes": self.lanes, "warps": self.warps}
        return " ".join(f"{k}({' '.join(names[b] for b in bits)})" for k, bits in parts.items())


@functools.cache
def _bit_names(shape: Shape) -> dict[Bit, str]:
    axes = enumerate(axis_bits(shape))
    return {None: "-"} | {b: f"{k}:{1 << b - bits.start}" for k, bits in axes for b in bits}


@functools.cache
def parse(text: str, shape: Shape) -> Layout:
    bits = {name: bit for bit, name in _bit_names(shape).items()}
    _, lanes, warps = re.findall(r"\((.*?)\)", text)
    return Layout(len(bits) - 1, tuple(bits[name] for name in f"{lanes} {warps}".split()))


def padded(bits: Iterable[Bit], count: int) -> tuple[Bit, ...]:
    return (*bits, *[None] * count)[:count]


def coalesced(shape: Sequence[int], warps: int, width: int, full_vectors: bool = False) -> Layout:
    """The layout in which a thread holds `width` neighbours, and the next lane the next ones.

    Warps take the highest bits, so a row stays in one warp if there are enough rows. Unless
    `full_vectors` is set, the width is reduced where that gives more threads a part of the tile.
    """
    bits, warp_bits = sum(map(log2, shape)), log2(warps)
    first = log2(min(width, shape[-1])) if shape else 0
    if not full_vectors:
        first = max(min(first, bits - LANE_BITS - warp_bits), 0)
    lanes = padded(range(first, bits), LANE_BITS)
    above = range(max(first + LANE_BITS, bits - warp_bits), bits)
    return Layout(bits, lanes + padded(above, warp_bits))
