"""One thread's loads and stores for a tile in shared memory, `ldmatrix` and `stmatrix` too."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace

from mlir import ir
from mlir.dialects import llvm, nvvm

from playground.backends.nvidia.tiles import integers, layouts, registers, swizzles, tile_ir
from playground.backends.nvidia.tiles.integers import Int, is_first, when
from playground.backends.nvidia.tiles.layouts import Bit, Layout, Shape
from playground.backends.nvidia.tiles.swizzles import Swizzle
from playground.ir import edit
from playground.ir.locations import name_of

_WORD_BYTES, _ROW_BYTES = 4, 16


@dataclass(frozen=True)
class Stored:
    """A tile in shared memory. `shape` and `swizzle` are as its reader sees it."""

    start: ir.Value
    name: str
    element: ir.Type
    shape: Shape
    swizzle: Swizzle
    flipped: bool = False

    @classmethod
    def at(cls, op: ir.OpView) -> Stored:
        """What a transfer reads or writes."""
        buffer, is_ring = op.base, op.base.type.rank > len(op.in_bounds)
        start = (
            tile_ir.slot_pointer(buffer, op.indices[0]) if is_ring else tile_ir.pointer_to(buffer)
        )
        shape, element = tuple(buffer.type.shape[is_ring:]), buffer.type.element_type
        return cls(start, name_of(buffer) or "", element, shape, tile_ir.swizzle_of(buffer))

    @property
    def itemsize(self) -> int:
        return edit.size_of(self.element)

    def transposed(self) -> Stored:
        columns = layouts.log2(self.shape[1])
        swizzle = self.swizzle[columns:] + self.swizzle[:columns]
        return replace(self, shape=self.shape[::-1], swizzle=swizzle, flipped=not self.flipped)


class Addresses:
    """Where a thread finds each element. `threads` gives the element bit of each thread bit.

    `extra` is a part of the offset that is known at run time, with the bits that it can have.
    """

    def __init__(
        self, tile: Stored, threads: Sequence[Bit], extra: tuple[Int, int] | None = None
    ) -> None:
        images = [0 if bit is None else tile.swizzle[bit] for bit in threads]
        self._tile, self._own = tile, integers.xor_of(integers.thread_number(), images)
        self._varying = functools.reduce(operator.or_, images)
        if extra:
            self._own, self._varying = self._own ^ extra[0], self._varying | extra[1]
        self._pointers: dict[int, ir.Value] = {}

    def of(self, element: int) -> ir.Value:
        """Clear of the threads' bits, XOR is a sum, which an instruction has room for."""
        offset = swizzles.offset_of(element, self._tile.swizzle)
        if (mixed := offset & self._varying) not in self._pointers:
            self._pointers[mixed] = tile_ir.plus_bytes(self._tile.start, self._own ^ mixed)
        return tile_ir.plus_bytes(self._pointers[mixed], offset & ~self._varying)


def _vectors(tile: Stored, layout: Layout) -> tuple[list[int], list[int]]:
    """The first element of each vector, and what to add for the others."""
    within = swizzles.vector_bits(tile.swizzle, layout, tile.itemsize)
    firsts = layouts.combinations(bit for bit in layout.registers if bit not in within)
    return firsts, layouts.combinations(within)


def load(tile: Stored, layout: Layout, extra: tuple[Int, int] | None = None) -> ir.Value:
    addresses, (firsts, steps) = Addresses(tile, layout.threads, extra), _vectors(tile, layout)
    type_ = tile.element if len(steps) == 1 else registers.vector_type(len(steps), tile.element)
    found: dict[int, ir.Value] = {}
    for first in firsts:
        op = llvm.LoadOp(type_, addresses.of(first), alignment=len(steps) * tile.itemsize)
        tile_ir.mark(op, "pg.tensor", tile.name)
        numbers = [op.result] if len(steps) == 1 else registers.unpack(op.result)
        found |= {first | step: number for step, number in zip(steps, numbers, strict=True)}
    return registers.pack([found[element] for element in layout.elements])


def store(tile: Stored, layout: Layout, share: ir.Value, has_stmatrix: bool) -> None:
    numbers = dict(zip(layout.elements, registers.unpack(share), strict=True))
    word = layout.registers[: layouts.log2(max(_WORD_BYTES // tile.itemsize, 1))]
    with when(is_first(layout.copies)):
        if has_stmatrix and _is_row(tile, (*word, *layout.lanes[:2])) and None not in layout.lanes:
            _store_matrices(tile, layout, word, numbers)
            return
        addresses, (firsts, steps) = Addresses(tile, layout.threads), _vectors(tile, layout)
        for first in firsts:
            run = [numbers[first | step] for step in steps]
            value = run[0] if len(run) == 1 else registers.pack(run)
            op = llvm.StoreOp(value, addresses.of(first), alignment=len(run) * tile.itemsize)
            tile_ir.mark(op, "pg.tensor", tile.name)


def _is_row(tile: Stored, bits: Sequence[Bit]) -> bool:
    """Whether these bits step through 16 aligned bytes, which is a row of an 8 by 8 matrix."""
    everything = Layout(len(tile.swizzle), ())
    found = swizzles.vector_bits(tile.swizzle, everything, tile.itemsize)
    return list(bits) == found and tile.itemsize << len(found) == _ROW_BYTES


def _matrix_attributes(transposed: bool) -> tuple[ir.Attribute, ...]:
    order = "col" if transposed else "row"
    texts = f"mma_layout<{order}>", "ld_st_matrix_shape<m = 8, n = 8>", "ld_st_matrix_elt_type<b16>"
    return tuple(ir.Attribute.parse(f"#nvvm.{text}") for text in texts)


def _row_addresses(
    tile: Stored, layout: Layout, rows: Sequence[Bit], group: Sequence[int]
) -> Addresses:
    """Lane l names row l % 8 of matrix l // 8, whichever lanes the data is for."""
    return Addresses(tile, (*rows, *layouts.padded(group, 2), *layout.warps))


def _store_matrices(
    tile: Stored, layout: Layout, word: Sequence[int], numbers: dict[int, ir.Value]
) -> None:
    group, rest = layout.registers[len(word) :][:2], layout.registers[len(word) + 2 :]
    addresses = _row_addresses(tile, layout, layout.lanes[2:], group)
    for first in layouts.combinations(rest):
        words = [
            registers.as_word(
                [numbers[first | matrix | step] for step in layouts.combinations(word)]
            )
            for matrix in layouts.combinations(group)
        ]
        op = nvvm.stmatrix(addresses.of(first), words, *_matrix_attributes(False))
        tile_ir.mark(op, "pg.tensor", tile.name)


class Fragments:
    """A tensor core's operand, fetched four 32-bit words at a time when one of them is asked for.

    `word` has the element bits within a word, and `group` the two that are fetched together.
    """

    def __init__(
        self, tile: Stored, layout: Layout, word: Sequence[int], group: Sequence[int]
    ) -> None:
        self._tile, self._word, self._group = tile, word, group
        self._words: dict[int, ir.Value] = {}
        along, across = (*word, *layout.lanes[:2]), layout.lanes[2:]
        self._transposed = tile.itemsize == 2 and _is_row(tile, across)
        self._by_matrix = self._transposed or _is_row(tile, along)
        if self._by_matrix:
            self._addresses = _row_addresses(
                tile, layout, along if self._transposed else across, group
            )
        else:
            self._addresses = Addresses(tile, layout.threads)

    def __call__(self, element: int) -> ir.Value:
        if element not in self._words:
            self._words |= self._matrices(element) if self._by_matrix else self._gathered(element)
        return self._words[element]

    def _matrices(self, element: int) -> dict[int, ir.Value]:
        steps, word = layouts.combinations(self._group), edit.integer_type(32)
        first, count = element & ~steps[-1], len(steps)
        type_ = word if count == 1 else registers.struct_type(count, word)
        attributes = _matrix_attributes(self._transposed)
        loaded = nvvm.ldmatrix(type_, self._addresses.of(first), count, *attributes)
        tile_ir.mark(loaded.owner, "pg.tensor", self._tile.name)
        words = [loaded] if count == 1 else registers.fields(loaded, count, word)
        return {first | step: each for step, each in zip(steps, words, strict=True)}

    def _gathered(self, element: int) -> dict[int, ir.Value]:
        """`ldmatrix` transposes only 16-bit numbers."""
        tile, numbers = self._tile, []
        for step in layouts.combinations(self._word):
            op = llvm.LoadOp(
                tile.element, self._addresses.of(element | step), alignment=tile.itemsize
            )
            tile_ir.mark(op, "pg.tensor", tile.name)
            numbers.append(op.result)
        return {element: registers.as_word(numbers)}
