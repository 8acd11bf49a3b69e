"""The pass that turns a block's program on tiles into one thread's program."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from mlir import ir
from mlir.dialects import arith, scf, vector

from playground.backends.nvidia.tiles import (
    dots,
    layouts,
    mma,
    reductions,
    registers,
    shared_access,
    slices,
    tensors,
    tile_ir,
    wgmma,
)
from playground.backends.nvidia.tiles.global_access import Window
from playground.backends.nvidia.tiles.integers import is_first, pooled_constants
from playground.backends.nvidia.tiles.layouts import Layout
from playground.backends.nvidia.tiles.machine import Machine
from playground.backends.nvidia.tiles.run_once import has_effect
from playground.backends.nvidia.tiles.shared_access import Addresses, Stored
from playground.backends.nvidia.tiles.specialize_warps import registers_at_start
from playground.backends.nvidia.tiles.tile_ir import DOT, READ, WRITE, is_tile
from playground.ir import edit
from playground.ir.pass_manager import Facts, Pass, Refusal
from playground.language.constants import constant
from playground.passes.insert_checks import DIVISIONS


@dataclass(frozen=True)
class Distribute(Pass):
    """Replaces each tile by the few elements of it that one thread holds.

    Loads become vectors of up to 16 bytes, reductions become shuffles, and dots become tensor core
    instructions. What comes out is an ordinary thread kernel.
    """

    name = "distribute"
    machine: Machine

    def run(self, module: ir.Module, facts: Facts) -> None:
        kernel = edit.kernel_of(module)
        ops = [op for op in tile_ir.block_ops(kernel) if _touches_tiles(op)]
        distributor = _Distributor(ops, self.machine)
        with pooled_constants(kernel):
            for op, found in [(op, distributor.look_at(op)) for op in ops]:
                with edit.before(op):
                    distributor.rewrite(op, found)
        for op in reversed(distributor.replaced):
            op.erase()
        unused = (
            "arith.constant",
            "vector.from_elements",
            "vector.to_elements",
            "vector.broadcast",
        )
        edit.erase_unused(kernel, (*unused, "arith.index_cast", "nvvm.read.ptx.sreg.tid.x"))


def _touches_tiles(op: ir.OpView) -> bool:
    return tile_ir.is_each(op) or any(map(is_tile, (*op.operands, *op.results)))


class _Distributor:
    """Old ops stay until the end, with their types, so that tiles can be asked about throughout.

    Only branches and loops change in place, and for that reason layouts are looked up beforehand.
    """

    def __init__(self, ops: list[ir.OpView], machine: Machine) -> None:
        self.machine = machine
        self.replaced: list[ir.OpView] = []
        self.shares: dict[ir.Value, Any] = {}
        self.layouts: dict[ir.Value, Layout] = {}
        for op in ops:
            arguments = [each for block in edit.blocks(op) for each in block.arguments]
            if "pg.layout" in op.attributes or edit.name(op) in edit.STRUCTURED:
                tiles = filter(is_tile, (*op.results, *arguments))
                self.layouts |= {tile: tile_ir.layout_of(tile) for tile in tiles}

    def look_at(self, op: ir.OpView) -> Any:
        """What `rewrite` will need to know of the shapes around an op."""
        name = edit.name(op)
        if name in (READ, WRITE) and tensors.is_global(op):
            if not op.permutation_map.value == ir.AffineMap.get_identity(len(op.indices)):
                raise Refusal.at(op, "a GPU cannot load a tile with its axes changed", "use .T")
            return tile_ir.shape_of(tile_ir.Transfer.of(op).tile), Window.facts(op, self.machine)
        if name in ("vector.transpose", "vector.broadcast") and is_tile(op.operands[0]):
            return tile_ir.source_bits(op)
        if name in ("vector.multi_reduction", "vector.scan"):
            return tile_ir.reduced_bits(op)
        if name == "vector.extract":
            bits = layouts.axis_bits(tile_ir.shape_of(op.operands[0]))
            return sum(k << axis.start for k, axis in zip(op.static_position, bits, strict=True))
        return dots.Dot.of(op) if name == DOT else None

    def _type(self, tile: ir.Value) -> ir.Type:
        element = tile.type.element_type
        element = edit.integer_type() if isinstance(element, ir.IndexType) else element
        return registers.vector_type(len(self.layouts[tile].elements), element)

    def rewrite(self, op: ir.OpView, found: Any) -> None:
        name = edit.name(op)
        if name in edit.STRUCTURED:
            self._retype(op)
            return
        if tile_ir.is_each(op):
            share = self._each(op)
        elif tile_ir.is_elementwise(op):
            share = self._elementwise(op)
        else:
            share = getattr(self, f"_{name.removeprefix('vector.')}")(op, found)
        self.replaced.append(op)
        if not op.results:
            return
        if isinstance(share, ir.Value) and op.location.is_a_name() and edit.producer(share):
            if len(share.owner.results) == 1 and not share.location.is_a_name():
                share.owner.location = op.location
        if is_tile(op.results[0]):
            self.shares[op.results[0]] = share
        else:
            op.results[0].replace_all_uses_with(share)

    def _retype(self, op: ir.OpView) -> None:
        for position, operand in enumerate(list(op.operands)):
            if is_tile(operand):
                op.operands[position] = self.shares[operand]
        arguments = [each for block in edit.blocks(op) for each in block.arguments]
        for value in filter(is_tile, (*op.results, *arguments)):
            value.set_type(self._type(value))
            self.shares[value] = value

    def _elementwise(self, op: ir.OpView) -> ir.Value:
        name, type_ = edit.name(op), self._type(op.result)
        if name == "arith.constant":
            if not op.value.is_splat:
                raise Refusal.at(op, "a GPU tile cannot be a table of constants", "use pg.arange")
            return arith.constant(
                type_, ir.DenseElementsAttr.get_splat(type_, op.value.get_splat_value())
            )
        operands = [self.shares.get(operand, operand) for operand in op.operands]
        if name == "arith.index_cast" and operands[0].type == type_:
            return operands[0]
        attributes = {key: op.attributes[key] for key in op.attributes if key != "pg.layout"}
        rounds_twice = name == "arith.truncf" and tile_ir.itemsize_of(op.operands[0]) == 8
        if name in DIVISIONS or rounds_twice:  # Later passes treat these one number at a time.
            rows = zip(*map(registers.unpack, operands), strict=True)
            made = (
                ir.Operation.create(name, [type_.element_type], list(row), attributes)
                for row in rows
            )
            return registers.pack([each.result for each in made])
        return ir.Operation.create(name, [type_], operands, attributes).result

    def _each(self, op: ir.OpView) -> ir.Value | None:
        """The region is copied for each register. An effect is left to one thread."""
        layout, inputs = tile_ir.own_layout(op), tile_ir.each_inputs(op)
        *body, end = edit.body(op)
        used = bool(op.results) and edit.is_used(op.result)
        numbers = [registers.unpack(self.shares[cast.operands[0]]) for cast in inputs]
        outputs = [end.operands[0].owner] if op.results else []
        for loop in edit.find(op, tile_ir.LOOPS):
            tile_ir.mark(loop, "pg.safe")

        def run() -> list[ir.Value]:
            results = []
            for k in range(len(layout.elements)):
                renamed = {cast.result: own[k] for cast, own in zip(inputs, numbers, strict=True)}
                for inner in body:
                    if inner not in inputs and inner not in outputs:
                        slices.copy(inner, renamed)
                results += [renamed.get(cast.operands[0], cast.operands[0]) for cast in outputs]
            return [registers.pack(results)] if used else []

        owns = is_first(layout.copies) if any(map(has_effect, edit.walk(op))) else None
        if owns is None:
            return next(iter(run()), None)
        branch = scf.IfOp(owns.value, [self._type(op.result)] if used else [], has_else=used)
        with ir.InsertionPoint(branch.then_block):
            scf.yield_(run())
        if not used:
            return None
        with ir.InsertionPoint(branch.else_block):
            scf.yield_([constant(0, branch.result.type)])
        return branch.result

    def _step(self, op: ir.OpView, _: None) -> ir.Value:
        layout, type_ = self.layouts[op.result], self._type(op.result)
        own = registers.thread_bits(layout, range(layout.bits)).wide()
        return arith.addi(
            vector.broadcast(type_, own.value),
            registers.pack(list(map(edit.integer, layout.elements))),
        )

    def _shape_cast(self, op: ir.OpView, _: None) -> Any:
        share = self.shares[op.operands[0]]
        return wgmma.wait_for(share) if "pg.wait" in op.attributes else share

    def _broadcast(self, op: ir.OpView, moves: list[layouts.Bit] | None) -> Any:
        source = op.operands[0]
        if moves is None:
            return vector.broadcast(self._type(op.result), source)
        if isinstance(share := self.shares[source], Stored):
            return share.transposed()
        wanted = [layouts.move(element, moves) for element in self.layouts[op.result].elements]
        return registers.pick(share, self.layouts[source].elements, wanted)

    _transpose = _broadcast

    def _extract(self, op: ir.OpView, element: int) -> ir.Value:
        return vector.extract(self.shares[op.operands[0]], [], [element])

    def _multi_reduction(self, op: ir.OpView, bits: list[int]) -> ir.Value:
        combine, source = reductions.combiner(op), op.operands[0]
        share = reductions.reduce(self.shares[source], self.layouts[source], bits, combine)
        if is_tile(op.result):
            return combine(self.shares[op.acc], share)
        return combine(op.acc, vector.extract(share, [], [0]))

    def _scan(self, op: ir.OpView, bits: list[int]) -> ir.Value:
        share, layout = self.shares[op.source], self.layouts[op.source]
        return reductions.scan(share, layout, bits, reductions.combiner(op), op.inclusive.value)

    def _transfer_read(self, op: ir.OpView, found: Any) -> Any:
        layout = self.layouts.get(op.result)
        if not tensors.is_global(op):
            return Stored.at(op) if layout is None else shared_access.load(Stored.at(op), layout)
        assert layout is not None
        window = Window(op, found[0], layout, *found[1])
        return window if "pg.async" in op.attributes else window.load(op.padding)

    def _transfer_write(self, op: ir.OpView, found: Any) -> None:
        share, layout = self.shares[op.operands[0]], self.layouts[op.operands[0]]
        if tensors.is_global(op):
            Window(op, found[0], layout, *found[1]).store(share)
        elif isinstance(share, Window):
            share.copy_async(Addresses(Stored.at(op), layout.threads))
        else:
            shared_access.store(Stored.at(op), layout, share, self.machine.chip.has_stmatrix)
            if "pg.fence" in op.attributes:
                tile_ir.fence_for_async_proxy()

    def _contract(self, op: ir.OpView, dot: dots.Dot) -> ir.Value:
        (a, b, sums), layout = (self.shares[each] for each in op.operands), self.layouts[op.result]
        if (method := dots.method_of(op)) == dots.FMA:
            return mma.with_fma(dot, a, b, sums, layout)
        if method == dots.MMA:
            return mma.with_mma(dot, a, b, sums, layout, self.machine)
        start, in_flight = (
            None if tile_ir.is_zero(op.operands[2]) else sums,
            "pg.in_flight" in op.attributes,
        )
        total, room = sums.type.element_type, registers_at_start(tile_ir.kernel_around(op))
        return wgmma.with_wgmma(dot, a, b, start, total, layout, in_flight, room)
