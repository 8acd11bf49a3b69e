"""The pass that decides which thread holds each element of each tile."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import partial

from mlir import ir
from mlir.dialects import vector

from playground import limits
from playground.backends.nvidia.tiles import (
    dots,
    gathers,
    layouts,
    scales_in_tensor_memory,
    tensor_memory,
    tensors,
    tile_ir,
)
from playground.backends.nvidia.tiles.block_scales import Scales, is_carrier
from playground.backends.nvidia.tiles.dots import Dot
from playground.backends.nvidia.tiles.gathers import BitGather
from playground.backends.nvidia.tiles.layouts import Layout, Shape
from playground.backends.nvidia.tiles.machine import Machine
from playground.backends.nvidia.tiles.row_gathers import RowGather, load_in
from playground.backends.nvidia.tiles.tile_ir import DOT, Transfer, is_tile, shape_of, tile_of
from playground.ir import attributes, edit
from playground.ir.control_flow import BRANCHES_AND_LOOPS, carried
from playground.ir.pass_manager import Facts, Pass, Refusal

_REORDERS = ("vector.transpose", "vector.broadcast")
_REDUCE, _SCAN = "vector.multi_reduction", "vector.scan"
_SECTOR_BYTES = 32
# A tile this small is cheaper to load or store badly than to pass through shared memory.
_SMALL_BYTES = 2048
_LARGE_BYTES = 64 * 1024  # A larger tile might not fit in shared memory beside a ring.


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
        for op in ops:
            _require_powers_of_two(op)
        warps = self.machine.warps or _count_warps(ops, self.machine)
        attributes.WARPS.set(kernel, warps)
        assignment = _Assignment(ops, self.machine, warps)
        notes = assignment.anchor_dots()
        if self.machine.short_of_memory:
            notes.append("TMA and tensor memory are not used, to save shared memory")
        assignment.assign_the_rest()
        for op in ops:
            with edit.before(op):
                assignment.apply(op)
        for op in reversed(ops):
            if len(op.results) == 1 and op.result in assignment.recomputed:
                op.erase()
        count = sum(map(tile_ir.is_conversion, edit.find(kernel, {"vector.shape_cast"})))
        return "; ".join([f"warps: {warps}", *notes, f"layout conversions: {count}"])


def _require_powers_of_two(op: ir.OpView) -> None:
    """A layout is a map of bits. Only a raw op can make a tile of another size."""
    for shape in map(shape_of, op.results):
        if any(size & size - 1 for size in shape):
            problem = f"a tile on a GPU cannot have the shape {shape}"
            raise Refusal.at(op, problem, "make each size a power of two")


def _count_warps(ops: list[ir.OpView], machine: Machine) -> int:
    """Enough warps for accumulators to fit in registers, and for other tiles to leave room."""
    shapes = [tile_ir.own_shape(op) for op in ops if len(op.results) or tile_ir.is_each(op)]
    largest = max(map(math.prod, shapes), default=1)
    needs = []  # The threads that each dot's accumulator needs.
    for op in (op for op in ops if edit.name(op) == DOT):
        bytes_per_thread = 256 if Dot.of(op).method(machine, 4)[0] == dots.FMA else 512
        needs.append(tile_ir.nbytes_of(op.result) // bytes_per_thread)
    if needs:
        # Attention keeps two accumulators live. Any further dots probably run one by one.
        threads = max(sum(sorted(needs)[-2:]), largest // 128, min(largest // 8, 128))
        if threads == 128 and largest > 8192 and _needs_spare_registers(ops, machine):
            threads = 256
    else:
        threads = max(largest // 64, min(largest // 32, 256), min(largest // 4, 128))
    return min(1 << (max(threads // limits.WARP_SIZE, 1) - 1).bit_length(), 32)


def _needs_spare_registers(ops: list[ir.OpView], machine: Machine) -> bool:
    """Whether a large load passes through registers, or a maths function needs some."""
    for op in ops:
        if isinstance(op, vector.TransferReadOp) and tile_ir.nbytes_of(op.result) > _SMALL_BYTES:
            uses = set(map(edit.name, edit.users(op.result)))
            direct = uses <= {DOT, "vector.transpose", "vector.shape_cast"}
            can_be_async = direct and machine.chip.has_cp_async
            if not (can_be_async and tensors.is_fully_vectorized(op, machine)):
                return True
    return any(edit.name(op).startswith("math.") and is_tile(op.results[0]) for op in ops)


class _Assignment:
    """Tiles that meet in elementwise ops form a group, and each group has one layout.

    A tile that is made from scalars alone, such as a mask from `arange`, joins no group. It is
    *recomputed* in each layout that is wanted, which is cheaper than converting it.
    """

    def __init__(self, ops: list[ir.OpView], machine: Machine, warps: int) -> None:
        self.ops, self.machine, self.warps = ops, machine, warps
        self.recomputed: set[ir.Value] = set()
        self._numbers: dict[Hashable, int] = {}
        self._parents: dict[int, int] = {}  # A union-find forest over those numbers.
        self._layouts: dict[int, Layout] = {}  # For each group.
        self._anchors: dict[ir.Value, Layout] = {}  # What the hardware dictates for each dot.
        self._copies: dict[tuple[ir.Value, Layout], ir.Value] = {}
        self._variables: dict[tuple[Hashable, int], ir.Value] = {}  # What each operand assigns.
        self._gathers = {_key(op): found for op in ops if (found := BitGather.of(op))}
        for op in ops:
            self._group(op)
        for op in (op for op in ops if edit.name(op) in BRANCHES_AND_LOOPS):
            for values, sources in carried(op):
                if is_tile(values[0]):
                    self._union(*values, *(source.operands[k] for source, k in sources))
                    self._variables |= {(_key(source), k): values[0] for source, k in sources}

    def _find(self, member: Hashable) -> int:
        """The number of a tile's group."""
        number = self._numbers.setdefault(member, len(self._numbers))
        while number in self._parents:
            number = self._parents[number]
        return number

    def _union(self, first: Hashable, *others: ir.Value) -> None:
        for other in others:
            if other not in self.recomputed and self._find(other) != self._find(first):
                self._parents[self._find(other)] = self._find(first)

    def _group(self, op: ir.OpView) -> None:
        name, tiles = edit.name(op), list(filter(is_tile, op.operands))
        if tile_ir.is_each(op):
            inputs = [each.operands[0] for each in tile_ir.each_inputs(op)]
            self._union(_key(op), *inputs, *op.results)
        elif not any(map(is_tile, op.results)):
            return
        elif tile_ir.is_elementwise(op) or name in ("vector.shape_cast", "vector.step", *_REORDERS):
            if all(tile in self.recomputed for tile in tiles):
                self.recomputed.add(op.result)
            elif name not in _REORDERS:
                self._union(op.result, *tiles)
        elif name in (DOT, _SCAN) or is_carrier(op):
            self._union(op.results[0], tiles[2 if name == DOT else 0])

    def _known(self, key: Hashable) -> Layout | None:
        return self._layouts.get(self._find(key))

    def _propose(self, key: Hashable, layout: Layout) -> bool:
        """Give a tile's group this layout if it has none yet, and say whether that was done."""
        if key in self.recomputed or self._known(key):
            return False
        self._layouts[self._find(key)] = layout
        return True

    def anchor_dots(self) -> list[str]:
        products = [op for op in self.ops if edit.name(op) == DOT]
        accumulators = {self._find(op.result) for op in products}
        chained = any(self._find(op.operands[0]) in accumulators for op in products)
        whole_rows = chained or any(edit.name(op) in (_REDUCE, _SCAN) for op in self.ops)
        notes, spare_columns = [], tensor_memory.COLUMNS
        for op in products:
            dot = Dot.of(op)
            method, reason = dot.method(self.machine, self.warps)
            if method == dots.TCGEN05:
                if (columns := tensor_memory.columns_of(op.result)) <= spare_columns:
                    spare_columns -= columns
                else:
                    method, reason = dots.MMA, "tensor memory has no room for its accumulator"
            attributes.METHOD.set(op, method)
            self._anchors[op.result] = dot.result_layout(method, self.warps, whole_rows)
            self._propose(op.result, self._anchors[op.result])
            for tile, layout in self._scale_layouts(op):
                self._propose(tile, layout)
                if method == dots.TCGEN05:  # Four warps need each scale, but one load is enough.
                    source = scales_in_tensor_memory.source_of(tile)
                    shape = shape_of(source)
                    self._propose(source, layouts.coalesced(shape, self.warps, shape[1], True))
            because = f", because {reason}" if reason else ""
            notes.append(f"the {dot.m}x{dot.n}x{dot.k} dot uses {method}{because}")
        self._propagate()
        return list(dict.fromkeys(notes))

    def _scale_layouts(self, op: ir.OpView) -> list[tuple[ir.Value, Layout]]:
        """The scales of a dot, if it has any, each with the layout that the hardware wants."""
        if not (scales := Scales.of(op)):
            return []
        if attributes.METHOD.of(op) == dots.TCGEN05:
            in_lanes = partial(tensor_memory.accumulator_layout, warps=self.warps)
            return [(image, in_lanes(shape_of(image))) for image in scales.tiles]
        dot, result = Dot.of(op), self._anchors[op.result]
        return [
            (tile, scales.layout_for_mma(side, dot.operand_layout(side, result), dot.k))
            for side, tile in enumerate(scales.tiles)
        ]

    def _propagate(self) -> None:
        while any([self._propose(*proposal) for op in self.ops for proposal in self._implied(op)]):
            pass

    def _implied(self, op: ir.OpView) -> Iterator[tuple[ir.Value, Layout]]:
        """The layouts that would let an op between two groups move no data."""
        name = edit.name(op)
        if name == "scf.execute_region" and (gather := self._gathers.get(_key(op))):
            if (before := self._known(gather.source)) and (after := gather.result_layout(before)):
                yield op.result, after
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

    def assign_the_rest(self) -> None:
        """Give coalesced layouts to large tiles first, since those of small ones follow."""
        transfers = [op for op in self.ops if isinstance(op, Transfer)]
        products = (op for op in self.ops if edit.name(op) == DOT)
        operands = [dots.untransposed(op.operands[side])[0] for op in products for side in (0, 1)]
        tiles = *operands, *map(tile_of, transfers)
        keys: list[tuple[Hashable, Shape]] = [(tile, shape_of(tile)) for tile in tiles]
        for op in self.ops:
            if tile_ir.is_each(op):
                keys.append((_key(op), tile_ir.own_shape(op)))
            keys += [(result, shape_of(result)) for result in op.results if is_tile(result)]
        keys += [(tile, shape_of(tile)) for tile in self._variables.values()]
        for key, shape in sorted(keys, key=lambda each: -math.prod(each[1])):
            if key not in self.recomputed and not self._known(key):
                own = [op for op in transfers if self._find(tile_of(op)) == self._find(key)]
                width = min((tensors.vector_width(op, self.machine) for op in own), default=1)
                if not own and isinstance(key, ir.Value) and key in operands:
                    width = self._operand_width(key)
                self._propose(key, layouts.coalesced(shape, self.warps, width))
                self._propagate()

    def _operand_width(self, tile: ir.Value) -> int:
        """A dot's operand goes to shared memory in vectors, unless it is gathered by elements."""
        group = self._find(tile)
        regions = (op for op in self.ops if load_in(op) and self._find(op.result) == group)
        in_runs = all(RowGather.of(op, self.machine) for op in regions)
        return limits.VECTOR_BYTES // tile_ir.itemsize_of(tile) if in_runs else 1

    def _current(self, tile: ir.Value, width: int = 1) -> Layout:
        if tile in self.recomputed:
            return layouts.coalesced(shape_of(tile), self.warps, width)
        return tile_ir.layout_of(tile)

    def _for_memory(self, op: Transfer, layout: Layout) -> Layout:
        """`layout`, or a coalesced one if a warp would use only part of each 32-byte sector."""
        tile, width = tile_of(op), tensors.vector_width(op, self.machine)
        reach = min(layout.contiguous_bits, layouts.log2(width))
        while reach in layout.lanes:
            reach += 1
        needed = min(_SECTOR_BYTES // tile_ir.itemsize_of(tile), shape_of(tile)[-1])
        if 1 << reach >= needed or tile_ir.nbytes_of(tile) <= _SMALL_BYTES:
            return layout
        # A thread that has whole sectors, as with tensor memory, fills them by several accesses.
        if 1 << layout.contiguous_bits >= needed and tile_ir.nbytes_of(tile) > _LARGE_BYTES:
            return layout
        return layouts.coalesced(shape_of(tile), self.warps, width)

    def _in_layout(self, tile: ir.Value, layout: Layout) -> ir.Value:
        if tile not in self.recomputed:
            return tile_ir.convert(tile, layout)
        if (tile, layout) not in self._copies:
            op = tile.owner
            inner = layout.moved(tile_ir.source_bits(op)) if edit.name(op) in _REORDERS else layout
            operands = [self._in_layout(x, inner) if is_tile(x) else x for x in op.operands]
            copy = op.operation.clone(ip=ir.InsertionPoint(op))
            for position, operand in enumerate(operands):
                copy.operands[position] = operand
            self._copies[tile, layout] = tile_ir.with_layout(copy.result, layout)
        return self._copies[tile, layout]

    def _require(self, op: ir.OpView, position: int, layout: Layout) -> None:
        if is_tile(op.operands[position]):
            op.operands[position] = self._in_layout(op.operands[position], layout)

    def _produce(self, op: ir.OpView, layout: Layout) -> None:
        """Have the op make its tile in this layout, and convert that to its group's layout."""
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
        if name in edit.STRUCTURED:
            for position in range(len(op.operands)):
                if (variable := self._variables.get((_key(op), position))) is not None:
                    self._require(op, position, self._layouts[self._find(variable)])
        elif makes_tile and op.results[0] in self.recomputed:
            return
        elif isinstance(op, vector.TransferWriteOp):
            width = tensors.vector_width(op, self.machine)
            self._require(op, 0, self._for_memory(op, self._current(op.operands[0], width)))
        elif is_carrier(op):
            (dot,) = edit.users(op.result)
            wanted = self._anchors[dot.result], *(each for _, each in self._scale_layouts(dot))
            for position, layout in enumerate(wanted):
                self._require(op, position, layout)
            tile_ir.set_layout(op, wanted[0])
        elif name == DOT:
            for side in (0, 1):
                self._require(op, side, self._current(op.operands[side]))
            self._require(op, 2, self._anchors[op.result])
            self._produce(op, self._anchors[op.result])
        elif name in (_REDUCE, "vector.extract"):
            self._require(op, 0, source := self._current(op.operands[0]))
            if makes_tile:
                self._require(op, 1, source.dropping(tile_ir.reduced_bits(op)))
                self._produce(op, source.dropping(tile_ir.reduced_bits(op)))
        elif own and isinstance(op, vector.TransferReadOp):
            self._produce(op, self._for_memory(op, own))
        elif own and (inputs := self._inputs(op, own)) is not None:
            for reader, position, layout in inputs:
                self._require(reader, position, layout)
            tile_ir.set_layout(op, own)
        else:
            raise tile_ir.unsupported(op)

    def _inputs(self, op: ir.OpView, own: Layout) -> list[tuple[ir.OpView, int, Layout]] | None:
        """The layout that each (op, operand) must have for `op` to make a tile in `own`."""
        name = edit.name(op)
        if tile_ir.is_each(op):
            reads = [(each, 0, self._current(each.operands[0])) for each in gathers.reads_in(op)]
            return [(each, 0, own) for each in tile_ir.each_inputs(op)] + reads
        if name in _REORDERS:
            return [(op, 0, own.moved(tile_ir.source_bits(op)))]
        if name == _SCAN:
            return [(op, 0, own), (op, 1, own.dropping(tile_ir.reduced_bits(op)))]
        if tile_ir.is_elementwise(op) or name == "vector.shape_cast":
            return [(op, position, own) for position in range(len(op.operands))]
        return None


def _key(op: ir.OpView) -> Hashable:
    """A dictionary key for an op. The op's own hash would change along with its operands."""
    if len(op.results):
        return op.results[0]
    return ("holds", edit.body(op)) if op.regions else ("ends", op.operation.block)
