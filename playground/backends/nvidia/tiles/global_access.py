"""One thread's loads and stores for a tile in global memory."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache, partial

from mlir import ir
from mlir.dialects import arith, memref, nvvm, vector

from playground import limits
from playground.backends.alignment import ROUND_SIZE, Rows
from playground.backends.nvidia.thread_ir import Int, all_of, is_leader, when
from playground.backends.nvidia.tiles import fragments, layouts, tile_ir
from playground.backends.nvidia.tiles.layouts import Layout, Shape
from playground.backends.nvidia.tiles.shared_access import Addresses
from playground.backends.nvidia.tiles.tile_ir import Transfer
from playground.ir import attributes, edit
from playground.ir.control_flow import branch
from playground.ir.divisibility import multiple_of
from playground.ir.locations import tensor_name
from playground.language.allocation import static_strides


def sizes_and_strides(tensor: ir.Value) -> tuple[list[Int], list[Int | int]]:
    parts = memref.ExtractStridedMetadataOp(tensor)
    static = static_strides(edit.memref_type(tensor))
    strides: list[Int | int] = [
        Int(edit.as_i64(stride)) if known is None else known
        for stride, known in zip(parts.strides, static, strict=True)
    ]
    return [Int(edit.as_i64(size)) for size in parts.sizes], strides


def load_if(inside: Int | None, address: ir.Value, fill: ir.Value, name: str) -> ir.Value:
    """Load a number or a vector like `fill`, unless a test says that it is outside its tensor."""
    count = edit.shape(fill)[0] if edit.is_vector(fill) else 1

    def read() -> list[ir.Value]:
        return [fragments.load(address, count, edit.element_type(fill), name)]

    loaded = read() if inside is None else branch(inside.value, [fill.type], read, lambda: [fill])
    return loaded[0]


def start_copy(target: ir.Value, source: ir.Value, nbytes: Int, name: str) -> None:
    """A `cp.async`, which reads so many of 16 bytes and zeroes the rest."""
    past_l1 = nvvm.LoadCacheModifierKind.CG
    size = limits.VECTOR_BYTES
    op = nvvm.cp_async_shared_global(target, source, size, past_l1, cp_size=nbytes.value)
    attributes.TENSOR.set(op, name)


class GlobalTile:
    """The part of a tensor that a tile covers, as one thread sees it.

    A tile that is wholly inside the tensor moves in vectors of `width` elements, with no bounds
    tests. A tile at an edge tests each vector, or each element if the edge may cut a vector.
    """

    def __init__(self, op: Transfer, shape: Shape, layout: Layout, width: int, rows: Rows) -> None:
        self.shape, self.layout, self.element = shape, layout, edit.element_type(op.base)
        self.itemsize, self.name = edit.size_of(self.element), tensor_name(op, op.base)
        self.width = min(width, 1 << layout.contiguous_bits)
        self.edge_width = self.width if Rows.WHOLE in rows else 1
        self.sizes, self.strides = sizes_and_strides(op.base)
        self.corner = [Int(edit.as_i64(index)) for index in op.indices]
        self.own = [fragments.thread_bits(layout, bits) for bits in layouts.axis_bits(shape)]
        self.first = [k + own.to_i64() for k, own in zip(self.corner, self.own, strict=True)]
        # Then its sizes fit in an i32, and a tile that starts before the tensor also ends there.
        on_grid = all(multiple_of(k) >= size for k, size in zip(op.indices, shape, strict=True))
        self.is_simple = on_grid and Rows.MAPPABLE in rows
        is_small = max(shape[-2:]) <= ROUND_SIZE and math.prod(shape[:-2]) == 1
        self.is_uncut = on_grid and is_small and Rows.ROUND in rows  # All inside, or all outside.
        # The only masks are those of `lookahead`, which have one value for the whole tile.
        self.wanted = [] if op.mask is None else [Int(op.mask.owner.operands[0])]
        # The corner is added last, so that a loop has only to step one pointer.
        self.origin = tile_ir.pointer_to(op.base)
        for indices in ([own.to_i64() for own in self.own], self.corner):
            for index, stride in zip(indices, self.strides, strict=True):
                self.origin = edit.offset_pointer(self.origin, (index * stride).value, self.element)

    def is_inside(self) -> Int:
        parts = list(zip(self.corner, self.shape, self.sizes, strict=True))
        tests = [corner.compare("sle", size - extent) for corner, extent, size in parts]
        return all_of([*self.wanted, *tests, *(corner.compare("sge", 0) for corner in self.corner)])

    def _vectors(self, width: int, tested: bool) -> list[tuple[ir.Value, Int | None]]:
        """The address of each of the thread's vectors and, if `tested`, whether it is inside."""
        places = [layouts.coordinates(each, self.shape) for each in self.layout.elements[::width]]
        pointers: dict[tuple[int, ...], ir.Value] = {(): self.origin}
        for steps in places:
            for axis, step in enumerate(steps):
                if steps[: axis + 1] not in pointers:
                    pointers[steps[: axis + 1]] = self._step(pointers[steps[:axis]], axis, step)
        tests = self._tests(places) if tested else [None] * len(places)
        return [(pointers[steps], test) for steps, test in zip(places, tests, strict=True)]

    def _tests(self, places: list[tuple[int, ...]]) -> list[Int]:
        """Whether each of these places, counted from the thread's first element, is inside."""
        if self.is_uncut:
            inside = (k.compare("ult", n) for k, n in zip(self.corner, self.sizes, strict=True))
            return [all_of([*inside, *self.wanted])] * len(places)
        steps = [sorted(set(each)) for each in zip(*places, strict=True)]
        if self.is_simple and len(places) > 1:
            return self._tests_in_32_bits(places, steps.index(max(steps, key=len)))
        # A negative index is a huge unsigned one.
        tests = {
            (axis, step): (self.first[axis] + step).compare("ult", self.sizes[axis])
            for axis, each in enumerate(steps)
            for step in each
        }
        return [all_of([*self.wanted, *(tests[x] for x in enumerate(place))]) for place in places]

    def _tests_in_32_bits(self, places: list[tuple[int, ...]], axis: int) -> list[Int]:
        """One comparison for each place, and a few for each line of places along this axis."""
        rooms = [self._room(k) for k in range(len(self.shape))]

        @cache
        def room_along(*line: tuple[int, int]) -> Int:
            conditions = [*(rooms[k].compare("sgt", step) for k, step in line), *self.wanted]
            return all_of(conditions).select(rooms[axis], 0) if conditions else rooms[axis]

        lines = ([each for each in enumerate(place) if each[0] != axis] for place in places)
        pairs = zip(lines, places, strict=True)
        return [room_along(*line).compare("sgt", place[axis]) for line, place in pairs]

    def _room(self, axis: int) -> Int:
        """The elements from the thread's first to the tensor's end. It is negative past the end."""
        corner = Int(arith.minui(self.corner[axis].value, edit.integer(limits.MAPPED_SIZE)))
        return self.sizes[axis].to_i32() - self.own[axis] - corner.to_i32()

    def _step(self, pointer: ir.Value, axis: int, step: int) -> ir.Value:
        if step == 0:
            return pointer
        if isinstance(stride := self.strides[axis], int):
            return tile_ir.plus_bytes(pointer, stride * step * self.itemsize)
        return edit.offset_pointer(pointer, (stride * step).value, self.element)

    def _inside_or_at_edge(
        self, types: list[ir.Type], access: Callable[[int, bool], list[ir.Value]]
    ) -> list[ir.Value]:
        """Build `access(width, tested)` for both cases, unless one form serves for both."""
        # Single elements are worth a second form only where a loop loads them ahead.
        if (self.width == 1 and not self.wanted) or len(self.layout.elements) <= self.edge_width:
            return access(self.width, True)
        inside, at_edge = partial(access, self.width, False), partial(access, self.edge_width, True)
        return branch(self.is_inside().value, types, inside, at_edge)

    def load(self, fill: ir.Value) -> ir.Value:
        count = len(self.layout.elements)
        # Single elements leave a branch as they are. To pack them would be to wait for them.
        types = [fragments.vector_type(count, self.element)]
        if self.width == 1:
            types = [self.element] * count

        def access(width: int, tested: bool) -> list[ir.Value]:
            other = fill  # What a vector that is outside reads as.
            if width > 1:
                other = vector.broadcast(fragments.vector_type(width, self.element), fill)
            numbers = []
            for address, inside in self._vectors(width, tested):
                numbers += fragments.unpack(load_if(inside, address, other, self.name))
            return numbers if self.width == 1 else [fragments.pack(numbers)]

        loaded = self._inside_or_at_edge(types, access)
        return fragments.pack(loaded) if self.width == 1 else loaded[0]

    def store(self, fragment: ir.Value) -> None:
        numbers = fragments.unpack(fragment)

        def access(width: int, tested: bool) -> list[ir.Value]:
            for k, (address, inside) in enumerate(self._vectors(width, tested)):
                value = fragments.join(numbers[k * width : (k + 1) * width])
                with when(inside):
                    fragments.store(address, value, self.name)
            return []

        with when(is_leader(self.layout.replicas)):
            self._inside_or_at_edge([], access)

    def copy_async(self, target: Addresses) -> None:
        size, elements = limits.VECTOR_BYTES, self.layout.elements[:: self.width]
        with when(is_leader(self.layout.replicas)):
            sources = self._vectors(self.width, True)
            for element, (source, inside) in zip(elements, sources, strict=True):
                assert inside is not None
                nbytes = Int.of(size)
                if self.edge_width == 1:
                    left = self.sizes[-1] - self.first[-1] - element % self.shape[-1]
                    nbytes = left.clamp(0, self.width).to_i32() * self.itemsize
                start_copy(target.of(element), source, inside.select(nbytes, 0), self.name)
