"""One thread's loads and stores for a tile in global memory."""

from __future__ import annotations

from collections.abc import Callable

from mlir import ir
from mlir.dialects import llvm, memref, nvvm, scf, vector

from playground import limits
from playground.backends.alignment import Rows
from playground.backends.nvidia.tiles import layouts, registers, tensors, tile_ir
from playground.backends.nvidia.tiles.integers import Int, all_of, is_first, when
from playground.backends.nvidia.tiles.layouts import Layout, Shape
from playground.backends.nvidia.tiles.machine import Machine
from playground.backends.nvidia.tiles.shared_access import Addresses
from playground.ir import edit
from playground.ir.locations import tensor_name
from playground.language.allocation import static_strides


class Window:
    """The part of a tensor that a tile covers, as one thread sees it.

    A block whose tile is wholly inside moves 16 bytes at a time with no tests. One at an edge tests
    each vector, or each element if the edge may cut a vector in two.
    """

    def __init__(self, op: ir.OpView, shape: Shape, layout: Layout, run: int, whole: bool) -> None:
        self.shape, self.layout, self.element = shape, layout, op.base.type.element_type
        self.itemsize, self.name = edit.size_of(self.element), tensor_name(op, op.base)
        self.run = min(run, 1 << layout.run_bits)
        self.edge_run = self.run if whole else 1
        parts = memref.ExtractStridedMetadataOp(op.base)
        self.sizes = [Int(edit.as_i64(size)) for size in parts.sizes]
        self.strides: list[Int | int] = [
            Int(edit.as_i64(stride)) if known is None else known
            for stride, known in zip(parts.strides, static_strides(op.base.type), strict=True)
        ]
        self.corner = [Int(edit.as_i64(index)) for index in op.indices]
        own = (registers.thread_bits(layout, bits).wide() for bits in layouts.axis_bits(shape))
        self.first = [corner + step for corner, step in zip(self.corner, own, strict=True)]
        self.origin = tile_ir.pointer_to(op.base)
        for index, stride in zip(self.first, self.strides, strict=True):
            self.origin = edit.offset_pointer(self.origin, (index * stride).value, self.element)

    @staticmethod
    def facts(op: ir.OpView, machine: Machine) -> tuple[int, bool]:
        """`run` and `whole`, which must be found while the IR still has tiles."""
        return tensors.run_of(op, machine), Rows.WHOLE in tensors.rows_of(op, machine)

    def is_inside(self) -> Int:
        parts = list(zip(self.corner, self.shape, self.sizes, strict=True))
        tests = [corner.compare("sle", size - extent) for corner, extent, size in parts]
        return all_of([*tests, *(corner.compare("sge", 0) for corner in self.corner)])

    def places(self, run: int, tested: bool) -> list[tuple[ir.Value, Int | None]]:
        """The address of each of the thread's runs, and whether it is inside."""
        pointers: dict[tuple[int, ...], ir.Value] = {(): self.origin}
        tests, found = {}, []
        for element in self.layout.elements[::run]:
            steps = layouts.coordinates(element, self.shape)
            for axis, step in enumerate(steps):
                if steps[: axis + 1] not in pointers:
                    pointers[steps[: axis + 1]] = self._step(pointers[steps[:axis]], axis, step)
                if tested and (axis, step) not in tests:
                    # A negative index is a huge unsigned one.
                    tests[axis, step] = (self.first[axis] + step).compare("ult", self.sizes[axis])
            inside = all_of([tests[each] for each in enumerate(steps)]) if tested else None
            found.append((pointers[steps], inside))
        return found

    def _step(self, pointer: ir.Value, axis: int, step: int) -> ir.Value:
        if isinstance(stride := self.strides[axis], int) or not step:
            return tile_ir.plus_bytes(pointer, step and stride * step * self.itemsize)
        return edit.offset_pointer(pointer, (stride * step).value, self.element)

    def _either(
        self, types: list[ir.Type], side: Callable[[int, bool], list[ir.Value]]
    ) -> list[ir.Value]:
        if self.run == 1 or len(self.layout.elements) <= self.edge_run:
            return side(self.run, True)
        branch = scf.IfOp(self.is_inside().value, types, has_else=True)
        with ir.InsertionPoint(branch.then_block):
            scf.yield_(side(self.run, False))
        with ir.InsertionPoint(branch.else_block):
            scf.yield_(side(self.edge_run, True))
        return list(branch.results)

    def _type(self, run: int) -> ir.Type:
        return self.element if run == 1 else registers.vector_type(run, self.element)

    def load(self, fill: ir.Value) -> ir.Value:
        def one(address: ir.Value, run: int) -> ir.Value:
            op = llvm.LoadOp(self._type(run), address, alignment=run * self.itemsize)
            tile_ir.mark(op, "pg.tensor", self.name)
            return op.result

        def side(run: int, tested: bool) -> list[ir.Value]:
            numbers, outside = [], fill if run == 1 else vector.broadcast(self._type(run), fill)
            for address, inside in self.places(run, tested):
                if inside is None:
                    value = one(address, run)
                else:
                    branch = scf.IfOp(inside.value, [outside.type], has_else=True)
                    with ir.InsertionPoint(branch.then_block):
                        scf.yield_([one(address, run)])
                    with ir.InsertionPoint(branch.else_block):
                        scf.yield_([outside])
                    value = branch.result
                numbers += [value] if run == 1 else registers.unpack(value)
            return [registers.pack(numbers)]

        share = registers.vector_type(len(self.layout.elements), self.element)
        return self._either([share], side)[0]

    def store(self, share: ir.Value) -> None:
        numbers = registers.unpack(share)

        def side(run: int, tested: bool) -> list[ir.Value]:
            for k, (address, inside) in enumerate(self.places(run, tested)):
                value = numbers[k] if run == 1 else registers.pack(numbers[k * run : (k + 1) * run])
                with when(inside):
                    op = llvm.StoreOp(value, address, alignment=run * self.itemsize)
                    tile_ir.mark(op, "pg.tensor", self.name)
            return []

        with when(is_first(self.layout.copies)):
            self._either([], side)

    def copy_async(self, target: Addresses) -> None:
        """`cp.async` reads as many of its 16 bytes as it is told to. The rest become zeros."""
        size, elements = limits.VECTOR_BYTES, self.layout.elements[:: self.run]
        with when(is_first(self.layout.copies)):
            for element, (source, inside) in zip(
                elements, self.places(self.run, True), strict=True
            ):
                assert inside is not None
                nbytes = Int.of(size)
                if self.edge_run == 1:
                    left = self.sizes[-1] - self.first[-1] - element % self.shape[-1]
                    nbytes = left.clamp(0, self.run).narrow() * self.itemsize
                past_l1, wanted = nvvm.LoadCacheModifierKind.CG, inside.select(nbytes, 0).value
                op = nvvm.cp_async_shared_global(
                    target.of(element), source, size, past_l1, cp_size=wanted
                )
                tile_ir.mark(op, "pg.tensor", self.name)
