"""One thread's loads and stores for a tile in shared memory, `ldmatrix` and `stmatrix` too."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace

from mlir import ir
from mlir.dialects import nvvm

from playground.backends.nvidia import thread_ir
from playground.backends.nvidia.thread_ir import Int, is_leader, when
from playground.backends.nvidia.tiles import fragments, layouts, swizzles, tile_ir
from playground.backends.nvidia.tiles.layouts import Bit, Layout, Shape
from playground.backends.nvidia.tiles.swizzles import Swizzle
from playground.ir import attributes, edit
from playground.ir.locations import name_of

_WORD_BYTES, _ROW_BYTES = 4, 16


@dataclass(frozen=True)
class SharedTile:
    """A tile in shared memory. `shape` and `swizzle` are as its reader sees it."""

    start: ir.Value
    name: str
    element: ir.Type
    shape: Shape
    swizzle: Swizzle
    transposed: bool = False

    @classmethod
    def at(cls, op: tile_ir.Transfer) -> SharedTile:
        """The tile that a transfer reads or writes."""
        buffer, shape, element = op.base, edit.shape(op.base), edit.element_type(op.base)
        if len(shape) > len(op.in_bounds):  # The buffer is a ring.
            start, shape = tile_ir.slot_pointer(buffer, op.indices[0]), shape[1:]
        else:
            start = tile_ir.pointer_to(buffer)
        return cls(start, name_of(buffer) or "", element, shape, tile_ir.swizzle_of(buffer))

    @property
    def itemsize(self) -> int:
        return edit.size_of(self.element)

    def transpose(self) -> SharedTile:
        columns = layouts.log2(self.shape[1])
        shape, swizzle = self.shape[::-1], self.swizzle[columns:] + self.swizzle[:columns]
        return replace(self, shape=shape, swizzle=swizzle, transposed=not self.transposed)

    def panels(self) -> tuple[Shape, int, Swizzle]:
        """For a descriptor: the shape as stored, a panel's width in bytes, and plain offsets."""
        rows, columns = self.shape[::-1] if self.transposed else self.shape
        plain = swizzles.panels((rows, columns), self.itemsize)
        if self.transposed:
            plain = plain[layouts.log2(columns) :] + plain[: layouts.log2(columns)]
        return (rows, columns), swizzles.panel_bytes([columns], self.itemsize), plain

    def _vectors(self, layout: Layout) -> tuple[list[int], list[int]]:
        """The first element of each of a thread's vectors, and the steps from it to the others."""
        within = swizzles.vector_bits(self.swizzle, layout, self.itemsize)
        firsts = layouts.combinations(bit for bit in layout.registers if bit not in within)
        return firsts, layouts.combinations(within)

    def load(self, layout: Layout, extra: tuple[Int, int] | None = None) -> ir.Value:
        addresses = Addresses(self, layout.threads, extra)
        firsts, steps = self._vectors(layout)
        found: dict[int, ir.Value] = {}
        for first in firsts:
            loaded = fragments.load(addresses.of(first), len(steps), self.element, self.name)
            numbers = fragments.unpack(loaded)
            found |= {first | step: number for step, number in zip(steps, numbers, strict=True)}
        return fragments.pack([found[element] for element in layout.elements])

    def store(self, layout: Layout, fragment: ir.Value, has_stmatrix: bool) -> None:
        numbers = dict(zip(layout.elements, fragments.unpack(fragment), strict=True))
        word = layout.registers[: layouts.log2(max(_WORD_BYTES // self.itemsize, 1))]
        by_matrix = has_stmatrix and self.is_row((*word, *layout.lanes[:2]))
        with when(is_leader(layout.replicas)):
            if by_matrix and None not in layout.lanes:
                _store_matrices(self, layout, word, numbers)
                return
            addresses, (firsts, steps) = Addresses(self, layout.threads), self._vectors(layout)
            for first in firsts:
                value = fragments.join([numbers[first | step] for step in steps])
                fragments.store(addresses.of(first), value, self.name)

    def is_row(self, bits: Sequence[Bit]) -> bool:
        """Whether these bits step through 16 aligned bytes, which is a row of an 8 by 8 matrix."""
        everything = Layout(len(self.swizzle), ())
        found = swizzles.vector_bits(self.swizzle, everything, self.itemsize)
        return list(bits) == found and self.itemsize << len(found) == _ROW_BYTES


class Addresses:
    """The address of each of a thread's elements. `threads` is as in a `Layout`.

    `extra` is a further offset that is known only at run time, and the mask of its possible bits.
    """

    def __init__(
        self, tile: SharedTile, threads: Sequence[Bit], extra: tuple[Int, int] | None = None
    ) -> None:
        images = [0 if bit is None else tile.swizzle[bit] for bit in threads]
        self._tile, self._own = tile, thread_ir.xor_of(thread_ir.thread_number(), images)
        self._varying = functools.reduce(operator.or_, images)
        if extra:
            self._own, self._varying = self._own ^ extra[0], self._varying | extra[1]
        self._pointers: dict[int, ir.Value] = {}

    def of(self, element: int) -> ir.Value:
        """Bits that no thread's offset has are added, not XORed, so they become an immediate."""
        offset = swizzles.offset_of(element, self._tile.swizzle)
        if (mixed := offset & self._varying) not in self._pointers:
            self._pointers[mixed] = tile_ir.plus_bytes(self._tile.start, self._own ^ mixed)
        return tile_ir.plus_bytes(self._pointers[mixed], offset & ~self._varying)


def _matrix_attributes(transposed: bool) -> tuple[ir.Attribute, ...]:
    order = "col" if transposed else "row"
    texts = f"mma_layout<{order}>", "ld_st_matrix_shape<m = 8, n = 8>", "ld_st_matrix_elt_type<b16>"
    return tuple(ir.Attribute.parse(f"#nvvm.{text}") for text in texts)


def _row_addresses(
    tile: SharedTile, layout: Layout, rows: Sequence[Bit], group: Sequence[int]
) -> Addresses:
    """The addresses for `ldmatrix` and `stmatrix`: lane l gives row l % 8 of matrix l // 8."""
    return Addresses(tile, (*rows, *layouts.padded(group, 2), *layout.warps))


def _store_matrices(
    tile: SharedTile, layout: Layout, word: Sequence[int], numbers: dict[int, ir.Value]
) -> None:
    group, rest = layout.registers[len(word) :][:2], layout.registers[len(word) + 2 :]
    addresses = _row_addresses(tile, layout, layout.lanes[2:], group)
    steps = layouts.combinations(word)
    for first in layouts.combinations(rest):
        starts = [first | matrix for matrix in layouts.combinations(group)]
        words = [fragments.as_word([numbers[start | step] for step in steps]) for start in starts]
        op = nvvm.stmatrix(addresses.of(first), words, *_matrix_attributes(False))
        attributes.TENSOR.set(op, tile.name)


class OperandReader:
    """Reads a tensor core's operand on demand, in 32-bit words, up to four at a time.

    `word` has the element bits within a word, and `group` the two that are fetched together.
    """

    def __init__(
        self, tile: SharedTile, layout: Layout, word: Sequence[int], group: Sequence[int]
    ) -> None:
        self._tile, self._word, self._group = tile, word, group
        self._words: dict[int, ir.Value] = {}
        along, across = (*word, *layout.lanes[:2]), layout.lanes[2:]
        self._transposed = tile.itemsize == 2 and tile.is_row(across)
        self._by_matrix = self._transposed or tile.is_row(along)
        if self._by_matrix:
            rows = along if self._transposed else across
            self._addresses = _row_addresses(tile, layout, rows, group)
        else:
            self._addresses = Addresses(tile, layout.threads)

    def __call__(self, element: int) -> ir.Value:
        if element not in self._words:
            self._words |= self._matrices(element) if self._by_matrix else self._gathered(element)
        return self._words[element]

    def _matrices(self, element: int) -> dict[int, ir.Value]:
        steps, word = layouts.combinations(self._group), edit.integer_type(32)
        first, count = element & ~steps[-1], len(steps)
        type_ = word if count == 1 else fragments.struct_type(count, word)
        options = _matrix_attributes(self._transposed)
        loaded = nvvm.ldmatrix(type_, self._addresses.of(first), count, *options)
        attributes.TENSOR.set(loaded.owner, self._tile.name)
        words = [loaded] if count == 1 else fragments.fields(loaded, count, word)
        return {first | step: each for step, each in zip(steps, words, strict=True)}

    def _gathered(self, element: int) -> dict[int, ir.Value]:
        """Load a word's elements one by one, where `ldmatrix` would have to transpose them."""
        tile, steps = self._tile, layouts.combinations(self._word)
        pointers = (self._addresses.of(element | step) for step in steps)
        numbers = [fragments.load(pointer, 1, tile.element, tile.name) for pointer in pointers]
        return {element: fragments.as_word(numbers)}
