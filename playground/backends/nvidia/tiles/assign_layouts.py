"""The pass that decides which thread holds each element of each tile."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import cast

from mlir import ir

from playground import limits
from playground.backends.nvidia.tiles import dots, layouts, tensors, tile_ir
from playground.backends.nvidia.tiles.dots import Dot
from playground.backends.nvidia.tiles.layouts import Layout
from playground.backends.nvidia.tiles.machine import Machine
from playground.backends.nvidia.tiles.tile_ir import DOT, READ, WRITE, Transfer, is_tile, shape_of
from playground.ir import edit
from playground.ir.pass_manager import Facts, Pass, Refusal

_REORDERS = ("vector.transpose", "vector.broadcast")
_REDUCE, _SCAN = "vector.multi_reduction", "vector.scan"
_STRUCTURED = ("scf.if", *tile_ir.LOOPS)
_SECTOR_BYTES = 32
# A tile this small is cheaper to load or store badly than to pass through shared memory.
_SMALL_BYTES = 2048


@dataclass(frozen=True)
class AssignLayouts(Pass):
    """Gives each tile a layout: the warp, lane and register that hold each element.

    Tensor cores dictate the layout of a dot, and it spreads to the tiles around it. Other tiles get
    one whose loads and stores are coalesced, and a conversion is put in where two layouts meet.
    """

    name = "assign-layouts"
    machine: Machine

    def run(self, module: ir.Module, facts: Facts) -> str:
        kernel = edit.kernel_of(module)
        ops = tile_ir.block_ops(kernel)
        warps = self.machine.warps or _count_warps(ops, self.machine)
        kernel.attributes["pg.warps"] = ir.IntegerAttr.get(edit.integer_type(), warps)
        assignment = _Assignment(ops, self.machine, warps)
        notes = assignment.anchor_dots()
        assignment.settle_the_rest()
        for op in ops:
            with edit.before(op):
                assignment.apply(op)
        for op in reversed(ops):
            if len(op.results) == 1 and op.result in assignment.free:
                op.erase()
        count = sum(map(tile_ir.is_conversion, edit.find(kernel, {"vector.shape_cast"})))
        return "; ".join([f"warps: {warps}", *notes, f"layout conversions: {count}"])


def warps_of(kernel: ir.OpView) -> int:
    return int(kernel.attributes["pg.warps"].value)


def _count_warps(ops: list[ir.OpView], machine: Machine) -> int:
    """Enough for the sums of dots to fit in registers, and for other tiles to leave room."""
    shapes = [tile_ir.own_shape(op) for op in ops if len(op.results) or tile_ir.is_each(op)]
    largest = max(map(math.prod, shapes), default=1)
    sums: dict[Hashable, int] = {}
    for op in (op for op in ops if edit.name(op) == DOT):
        share = 256 if Dot.of(op).method(machine, 4)[0] == dots.FMA else 512
        sums[op.result] = tile_ir.nbytes_of(op.result) // share
    if sums:
        # Attention keeps two sums alive. More dots than that are likely to follow each other.
        threads = max(sum(sorted(sums.values())[-2:]), largest // 128, min(largest // 8, 128))
        if threads == 128 and largest > 8192 and _holds_more_than_sums(ops, machine):
            threads = 256
    else:
        threads = max(largest // 64, min(largest // 32, 256), min(largest // 4, 128))
    return min(1 << (max(threads // limits.WARP_SIZE, 1) - 1).bit_length(), 32)


def _holds_more_than_sums(ops: list[ir.OpView], machine: Machine) -> bool:
    """Whether a large load passes through registers, or a library function wants some."""
    for op in ops:
        if edit.name(op) == READ and tile_ir.nbytes_of(op.result) > _SMALL_BYTES:
            run_bytes = tensors.run_of(op, machine) * tile_ir.itemsize_of(op.result)
            uses = set(map(edit.name, tile_ir.users(op.result)))
            direct = uses <= {DOT, "vector.transpose", "vector.shape_cast"}
            if not direct or run_bytes < limits.VECTOR_BYTES or not machine.chip.has_cp_async:
                return True
    return any(edit.name(op).startswith("math.") and is_tile(op.results[0]) for op in ops)


class _Assignment:
    """Tiles that meet element by element form a group, and a group has one layout.

    A tile that is made from numbers alone, such as a mask from `arange`, is free: it joins no
    group, and is computed again in whatever layout is wanted.
    """

    def __init__(self, ops: list[ir.OpView], machine: Machine, warps: int) -> None:
        self.ops, self.machine, self.warps = ops, machine, warps
        self.free: set[ir.Value] = set()
        self._numbers: dict[Hashable, int] = {}
        self._leaders: dict[int, int] = {}
        self._layouts: dict[int, Layout] = {}
        self._anchors: dict[ir.Value, Layout] = {}
        self._copies: dict[tuple[ir.Value, Layout], ir.Value] = {}
        self._wanted: dict[tuple[Hashable, int], ir.Value] = {}
        for op in ops:
            self._group(op)
        for op in (op for op in ops if edit.name(op) in _STRUCTURED):
            for same, given in tile_ir.carried(op):
                if is_tile(same[0]):
                    self._join(*same, *(giver.operands[k] for giver, k in given))
                    self._wanted |= {(_key(giver), k): same[0] for giver, k in given}

    def _leader(self, member: Hashable) -> int:
        """The number of a tile's group."""
        number = self._numbers.setdefault(member, len(self._numbers))
        while number in self._leaders:
            number = self._leaders[number]
        return number

    def _join(self, first: Hashable, *others: ir.Value) -> None:
        for other in others:
            if other not in self.free and self._leader(other) != self._leader(first):
                self._leaders[self._leader(other)] = self._leader(first)

    def _group(self, op: ir.OpView) -> None:
        name, tiles = edit.name(op), list(filter(is_tile, op.operands))
        if tile_ir.is_each(op):
            inputs = [each.operands[0] for each in tile_ir.each_inputs(op)]
            self._join(_key(op), *inputs)
        elif not any(map(is_tile, op.results)):
            return
        elif tile_ir.is_elementwise(op) or name in ("vector.shape_cast", "vector.step", *_REORDERS):
            if all(tile in self.free for tile in tiles):
                self.free.add(op.result)
            elif name not in _REORDERS:
                self._join(op.result, *tiles)
        elif name in (DOT, _SCAN):
            self._join(op.results[0], tiles[2 if name == DOT else 0])

    def _known(self, key: Hashable) -> Layout | None:
        return self._layouts.get(self._leader(key))

    def _offer(self, key: Hashable, layout: Layout) -> bool:
        if key in self.free or self._known(key):
            return False
        self._layouts[self._leader(key)] = layout
        return True

    def anchor_dots(self) -> list[str]:
        products = [op for op in self.ops if edit.name(op) == DOT]
        sums = {self._leader(op.result) for op in products}
        chained = any(self._leader(op.operands[0]) in sums for op in products)
        whole_rows = chained or any(edit.name(op) in (_REDUCE, _SCAN) for op in self.ops)
        notes = []
        for op in products:
            dot = Dot.of(op)
            method, reason = dot.method(self.machine, self.warps)
            tile_ir.mark(op, "pg.method", method)
            self._anchors[op.result] = dot.result_layout(method, self.warps, whole_rows)
            self._offer(op.result, self._anchors[op.result])
            because = f", because {reason}" if reason else ""
            notes.append(f"the {dot.m}x{dot.n}x{dot.k} dot uses {method}{because}")
        self._spread()
        return list(dict.fromkeys(notes))

    def _spread(self) -> None:
        while any([self._offer(*offer) for op in self.ops for offer in self._implied(op)]):
            pass

    def _implied(self, op: ir.OpView) -> Iterator[tuple[ir.Value, Layout]]:
        """The layouts that would let an op between two groups move no data."""
        name = edit.name(op)
        if name not in (*_REORDERS, _REDUCE) or not is_tile(source := op.operands[0]):
            return
        before, after = self._known(source), self._known(op.result)
        if after and name in _REORDERS:
            yield source, after.moved(tile_ir.source_bits(op))
        elif before and name == "vector.transpose":
            moves = tile_ir.source_bits(op)
            yield op.result, before.moved([moves.index(bit) for bit in range(before.bits)])
        elif before and name == _REDUCE:
            yield op.result, before.dropping(tile_ir.reduced_bits(op))

    def settle_the_rest(self) -> None:
        """Largest first, since a small tile's layout follows from that of a large one."""
        transfers = [op for op in self.ops if edit.name(op) in (READ, WRITE)]
        keys = [(Transfer.of(op).tile, shape_of(Transfer.of(op).tile)) for op in transfers]
        for op in self.ops:
            keys += [(_key(op), tile_ir.own_shape(op))] if tile_ir.is_each(op) else []
            keys += [(result, shape_of(result)) for result in op.results if is_tile(result)]
        keys += [(tile, shape_of(tile)) for tile in self._wanted.values()]
        for key, shape in sorted(keys, key=lambda each: -math.prod(each[1])):
            if key not in self.free and not self._known(key):
                own = [
                    t for t in transfers if self._leader(Transfer.of(t).tile) == self._leader(key)
                ]
                run = min((tensors.run_of(op, self.machine) for op in own), default=1)
                self._offer(key, layouts.coalesced(shape, self.warps, run))
                self._spread()

    def _chosen(self, tile: ir.Value, run: int = 1) -> Layout:
        if tile in self.free:
            return layouts.coalesced(shape_of(tile), self.warps, run)
        return tile_ir.layout_of(tile)

    def _for_memory(self, op: ir.OpView, layout: Layout) -> Layout:
        """`layout`, unless a warp's request would use only part of each sector."""
        tile, run = Transfer.of(op).tile, tensors.run_of(op, self.machine)
        reach = min(layout.run_bits, layouts.log2(run))
        while reach in layout.lanes:
            reach += 1
        needed = min(_SECTOR_BYTES // tile_ir.itemsize_of(tile), shape_of(tile)[-1])
        if 1 << reach >= needed or tile_ir.nbytes_of(tile) <= _SMALL_BYTES:
            return layout
        return layouts.coalesced(shape_of(tile), self.warps, run)

    def _in_layout(self, tile: ir.Value, layout: Layout) -> ir.Value:
        if tile not in self.free:
            return tile_ir.convert(tile, layout)
        if (tile, layout) not in self._copies:
            op = tile.owner
            inner = layout.moved(tile_ir.source_bits(op)) if edit.name(op) in _REORDERS else layout
            operands = [self._in_layout(x, inner) if is_tile(x) else x for x in op.operands]
            copy = op.operation.clone(ip=ir.InsertionPoint(op))
            for position, operand in enumerate(operands):
                copy.operands[position] = operand
            self._copies[tile, layout] = tile_ir.laid_out(copy.result, layout)
        return self._copies[tile, layout]

    def _need(self, op: ir.OpView, position: int, layout: Layout) -> None:
        if is_tile(op.operands[position]):
            op.operands[position] = self._in_layout(op.operands[position], layout)

    def _gives(self, op: ir.OpView, layout: Layout) -> None:
        """The op makes its tile in this layout, whatever its group's may be."""
        tile_ir.set_layout(op, layout)
        tile, wanted = op.result, self._known(op.result)
        if wanted and wanted != layout:
            with tile_ir.after(tile):
                converted = tile_ir.convert(tile, wanted)
            tile.replace_all_uses_except(converted, converted.owner.operation)

    def apply(self, op: ir.OpView) -> None:
        """Write the op's layout on it, and convert each operand that has another."""
        name, makes_tile = edit.name(op), any(map(is_tile, op.results))
        if not (makes_tile or tile_ir.is_each(op) or any(map(is_tile, op.operands))):
            return
        own = self._known(_key(op))
        if name in (*_STRUCTURED, "scf.yield", "scf.condition"):
            for position in range(len(op.operands)):
                if (variable := self._wanted.get((_key(op), position))) is not None:
                    self._need(op, position, self._layouts[self._leader(variable)])
        elif makes_tile and op.results[0] in self.free:
            return
        elif name == WRITE:
            run = tensors.run_of(op, self.machine)
            self._need(op, 0, self._for_memory(op, self._chosen(op.operands[0], run)))
        elif name == DOT:
            for side in (0, 1):
                self._need(op, side, self._chosen(op.operands[side]))
            self._need(op, 2, self._anchors[op.result])
            self._gives(op, self._anchors[op.result])
        elif name in (_REDUCE, "vector.extract"):
            self._need(op, 0, source := self._chosen(op.operands[0]))
            if makes_tile:
                self._need(op, 1, source.dropping(tile_ir.reduced_bits(op)))
                self._gives(op, source.dropping(tile_ir.reduced_bits(op)))
        elif own and name == READ:
            self._gives(op, self._for_memory(op, own))
        elif own and (inputs := self._inputs(op, own)) is not None:
            for reader, position, layout in inputs:
                self._need(reader, position, layout)
            tile_ir.set_layout(op, own)
        else:
            raise Refusal.at(op, f"{name} cannot be used on tiles on a GPU", 'use the "cpu" target')

    def _inputs(self, op: ir.OpView, own: Layout) -> list[tuple[ir.OpView, int, Layout]] | None:
        name = edit.name(op)
        if tile_ir.is_each(op):
            return [(each, 0, own) for each in tile_ir.each_inputs(op)]
        if name in _REORDERS:
            return [(op, 0, own.moved(tile_ir.source_bits(op)))]
        if name == _SCAN:
            return [(op, 0, own), (op, 1, own.dropping(tile_ir.reduced_bits(op)))]
        if tile_ir.is_elementwise(op) or name == "vector.shape_cast":
            return [(op, position, own) for position in range(len(op.operands))]
        return None


def _key(op: ir.OpView) -> Hashable:
    """What stands for an op in a table. Its own hash changes with its operands."""
    if len(op.results):
        return cast(Hashable, op.results[0])
    return ("holds", edit.body(op)) if op.regions else ("ends", op.operation.block)
