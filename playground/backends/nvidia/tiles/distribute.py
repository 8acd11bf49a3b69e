"""The pass that turns a block's program on tiles into one thread's program."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from mlir import ir
from mlir.dialects import arith, vector

from playground.backends.nvidia.thread_ir import Int, is_leader, pooled_constants, when
from playground.backends.nvidia.tiles import (
    column_parts,
    fragments,
    mma,
    reductions,
    tensor_memory,
    tensors,
    tile_ir,
    wgmma,
)
from playground.backends.nvidia.tiles.block_scales import ScaledMma, Scales, is_carrier
from playground.backends.nvidia.tiles.dots import FMA, MMA, Dot
from playground.backends.nvidia.tiles.gathers import BitGather
from playground.backends.nvidia.tiles.global_access import GlobalTile
from playground.backends.nvidia.tiles.layouts import Bit, Layout, axis_bits, move
from playground.backends.nvidia.tiles.machine import Machine
from playground.backends.nvidia.tiles.row_gathers import GatheredTile, RowGather
from playground.backends.nvidia.tiles.run_once import has_effect
from playground.backends.nvidia.tiles.shared_access import Addresses, SharedTile
from playground.backends.nvidia.tiles.tile_ir import Transfer, is_tile
from playground.ir import attributes, edit
from playground.ir.constants import constant
from playground.ir.control_flow import LOOPS, branch
from playground.ir.pass_manager import Facts, Pass, Refusal
from playground.passes.insert_checks import DIVISIONS

# Builds what replaces an op, and returns its result: a fragment, a scalar, or nothing.
_Lowering = Callable[[], ir.Value | None]
# The builders make these without knowing whether they will be used.
_OFTEN_UNUSED = (
    "arith.constant",
    "arith.index_cast",
    "builtin.unrealized_conversion_cast",
    "nvvm.read.ptx.sreg.tid.x",
    "vector.from_elements",
    "vector.to_elements",
    "vector.broadcast",
)


@dataclass(frozen=True)
class Distribute(Pass):
    """Replaces each tile by its fragment: the few elements of it that one thread holds.

    Loads become vectors of up to 16 bytes, reductions become shuffles, and dots become tensor core
    instructions. What comes out is an ordinary thread kernel.
    """

    name = "distribute"
    machine: Machine

    def run(self, module: ir.Module, facts: Facts) -> None:
        kernel = edit.kernel_of(module)
        ops = [op for op in tile_ir.block_ops(kernel) if _touches_tiles(op)]
        distributor = _Distributor(ops, self.machine)
        lowerings = [distributor.lowering_of(op) for op in ops]
        with pooled_constants(kernel):
            for op, lower in zip(ops, lowerings, strict=True):
                with edit.before(op):
                    distributor.record(op, lower())
        for op in reversed(ops):
            if edit.name(op) not in edit.STRUCTURED:
                op.erase()
        edit.erase_unused(kernel, _OFTEN_UNUSED)


def _touches_tiles(op: ir.OpView) -> bool:
    return tile_ir.is_each(op) or any(map(is_tile, (*op.operands, *op.results)))


def _tiles_defined_by(op: ir.OpView) -> list[ir.Value]:
    return list(filter(is_tile, (*op.results, *edit.block_arguments(op))))


class _Distributor:
    """Builds one thread's ops beside the ops on tiles, which are erased only at the end.

    Branches and loops are the exception: their values change type in place. So everything that
    depends on a tile's shape or layout is looked up before any op is lowered.
    """

    def __init__(self, ops: list[ir.OpView], machine: Machine) -> None:
        self.machine = machine
        self.layouts: dict[ir.Value, Layout] = {}
        # A tile becomes a fragment, unless a dot reads it from a buffer or cp.async copies it.
        self.fragments: dict[ir.Value, ir.Value] = {}
        self.in_shared: dict[ir.Value, SharedTile] = {}
        self.in_global: dict[ir.Value, GlobalTile | GatheredTile] = {}
        for op in ops:
            if attributes.LAYOUT.is_on(op) or edit.name(op) in edit.STRUCTURED:
                self.layouts |= {tile: tile_ir.layout_of(tile) for tile in _tiles_defined_by(op)}

    def lowering_of(self, op: ir.OpView) -> _Lowering:
        if edit.name(op) in edit.STRUCTURED:
            return partial(self._retype, op)
        if gather := BitGather.of(op):
            return partial(self._gather, op, gather)
        if (rows := RowGather.of(op, self.machine)) and rows.suits(tile_ir.own_layout(op)):
            return partial(self._row_gather, rows)
        if tile_ir.is_each(op):
            return partial(self._each, op)
        if is_carrier(op):
            return lambda: self.fragments[op.operands[0]]
        if tile_ir.is_elementwise(op):
            return partial(self._elementwise, op)
        match op:
            case vector.TransferReadOp() | vector.TransferWriteOp() if tensors.is_global(op):
                return self._global_lowering(op)
            case vector.TransferReadOp():
                return partial(self._shared_read, op)
            case vector.TransferWriteOp():
                return partial(self._shared_write, op)
            case vector.LoadOp():
                return partial(tensor_memory.emit_load, op, self.layouts[op.result])
            case vector.StoreOp():
                return partial(self._tensor_memory_store, op)
            case vector.BroadcastOp() if not is_tile(op.source):
                return lambda: vector.broadcast(self._type(op.result), op.source)
            case vector.BroadcastOp() | vector.TransposeOp():
                return partial(self._reorder, op, tile_ir.source_bits(op))
            case vector.MultiDimReductionOp():
                return partial(self._reduce, op, tile_ir.reduced_bits(op))
            case vector.ScanOp():
                return partial(self._scan, op, tile_ir.reduced_bits(op), reductions.first_of(op))
            case vector.ExtractOp():
                axes = zip(op.static_position, axis_bits(edit.shape(op.source)), strict=True)
                element = sum(index << bits.start for index, bits in axes)
                return lambda: vector.extract(self.fragments[op.source], [], [element])
            case vector.ExtractStridedSliceOp():
                return partial(self._part, op, column_parts.elements_of(op))
            case vector.StepOp():
                return partial(self._step, op)
            case vector.ShapeCastOp():
                return partial(self._shape_cast, op)
            case vector.ContractionOp():
                return partial(self._dot, op, Dot.of(op))
        raise tile_ir.unsupported(op)

    def record(self, op: ir.OpView, result: ir.Value | None, number: int = 0) -> None:
        """Use `result` in place of the op's own, and name it after the same Python variable."""
        if result is None:
            return
        if op.location.is_a_name() and edit.producer(result):
            if len(result.owner.results) == 1 and not result.location.is_a_name():
                result.owner.location = op.location
        if is_tile(op.results[number]):
            self.fragments[op.results[number]] = result
        else:
            op.results[number].replace_all_uses_with(result)

    def _type(self, tile: ir.Value) -> ir.Type:
        element = edit.element_type(tile)
        element = edit.integer_type() if isinstance(element, ir.IndexType) else element
        return fragments.vector_type(len(self.layouts[tile].elements), element)

    def _retype(self, op: ir.OpView) -> None:
        for position, operand in enumerate(list(op.operands)):
            if is_tile(operand):
                op.operands[position] = self.fragments[operand]
        for value in _tiles_defined_by(op):
            value.set_type(self._type(value))
            self.fragments[value] = value

    def _elementwise(self, op: ir.OpView) -> ir.Value:
        name, type_ = edit.name(op), self._type(op.result)
        if name == "arith.constant":
            if edit.number_of(op.result) is None:
                raise Refusal.at(op, "a GPU tile cannot be a table of constants", "use pg.arange")
            splat = ir.DenseElementsAttr(op.attributes["value"]).get_splat_value()
            return edit.constant_from(type_, ir.DenseElementsAttr.get_splat(type_, splat))
        operands = [self.fragments.get(operand, operand) for operand in op.operands]
        if name == "arith.index_cast" and operands[0].type == type_:
            return operands[0]
        kept = {key: op.attributes[key] for key in op.attributes if key != attributes.LAYOUT.name}
        from_f64 = name == "arith.truncf" and tile_ir.itemsize_of(op.operands[0]) == 8
        if name in DIVISIONS or from_f64:  # Later passes expand these, one scalar at a time.
            element = edit.element_type(type_)
            rows = zip(*map(fragments.unpack, operands), strict=True)
            scalars = [ir.Operation.create(name, [element], list(row), kept).result for row in rows]
            return fragments.pack(scalars)
        return ir.Operation.create(name, [type_], operands, kept).result

    def _each(self, op: ir.OpView) -> None:
        """Copy the region for each register. If it has an effect, replicas do not run it."""
        layout, inputs = tile_ir.own_layout(op), tile_ir.each_inputs(op)
        *body, end = edit.body(op)
        numbers = [fragments.unpack(self.fragments[cast.operands[0]]) for cast in inputs]
        outputs = [value.owner for value in end.operands]
        pairs = zip(op.results, outputs, strict=True)
        used = {tile: cast.operands[0] for tile, cast in pairs if edit.is_used(tile)}
        for loop in edit.find(op, LOOPS):
            attributes.SAFE.set(loop)

        def unroll() -> list[ir.Value]:
            rows = []
            for k in range(len(layout.elements)):
                mapping = {cast.result: own[k] for cast, own in zip(inputs, numbers, strict=True)}
                for inner in body:
                    if inner not in inputs and inner not in outputs:
                        edit.clone(inner, mapping)
                rows.append([mapping.get(value, value) for value in used.values()])
            return [fragments.pack(column) for column in zip(*rows, strict=True)]

        owns = is_leader(layout.replicas) if any(map(has_effect, edit.walk(op))) else None
        if owns is not None and used:
            types = list(map(self._type, used))
            made = branch(owns.value, types, unroll, lambda: [constant(0, each) for each in types])
        else:
            with when(owns):
                made = unroll()
        for tile, fragment in zip(used, made, strict=True):
            self.record(op, fragment, ir.OpResult(tile).result_number)

    def _gather(self, op: ir.OpView, gather: BitGather) -> ir.Value:
        source, result = self.layouts[gather.source], self.layouts[op.result]
        return gather.emit(self.fragments[gather.source], source, result)

    def _row_gather(self, gather: RowGather) -> ir.Value | None:
        tile = gather.region.result
        in_global = GatheredTile(gather, self.layouts[tile], self.fragments)
        if not attributes.ASYNC.is_on(gather.region):
            return in_global.load()
        self.in_global[tile] = in_global
        return None

    def _step(self, op: vector.StepOp) -> ir.Value:
        layout = self.layouts[op.result]
        own = fragments.thread_bits(layout, range(layout.bits))
        # LLVM would lift these numbers out of the loop, and they would take a register each for a
        # branch that seldom runs, such as the one that masks attention's last tile. A shuffle
        # within the same lane changes nothing, and is never moved.
        if edit.name(edit.parent(op)) == "scf.if" and tile_ir.is_in_loop(op):
            own = Int(fragments.from_other_lane(own.value, 0))
        first = vector.broadcast(self._type(op.result), own.to_i64().value)
        steps = fragments.pack(list(map(edit.integer, layout.elements)))
        return edit.as_value(arith.addi(first, steps))

    def _shape_cast(self, op: vector.ShapeCastOp) -> ir.Value | None:
        if op.source in self.in_global:
            self.in_global[op.result] = self.in_global[op.source]
            return None
        fragment = self.fragments[op.source]
        if attributes.WAIT.is_on(op):
            return wgmma.wait_for(fragment, attributes.WAIT.of(op))
        return fragment

    def _part(self, op: vector.ExtractStridedSliceOp, held: list[int]) -> ir.Value:
        return fragments.select(self.fragments[op.source], self.layouts[op.source].elements, held)

    def _reorder(self, op: ir.OpView, moves: list[Bit]) -> ir.Value | None:
        source = op.operands[0]
        if source in self.in_shared:
            self.in_shared[op.result] = self.in_shared[source].transpose()
            return None
        wanted = [move(element, moves) for element in self.layouts[op.result].elements]
        return fragments.select(self.fragments[source], self.layouts[source].elements, wanted)

    def _reduce(self, op: vector.MultiDimReductionOp, bits: list[int]) -> ir.Value:
        combine, layout = reductions.combiner(op), self.layouts[op.source]
        reduced = reductions.reduce(self.fragments[op.source], layout, bits, combine)
        if is_tile(op.result):
            return combine(self.fragments[op.acc], reduced)
        return combine(op.acc, vector.extract(reduced, [], [0]))

    def _scan(self, op: vector.ScanOp, bits: list[int], first: float | None) -> ir.Value:
        fragment, layout = self.fragments[op.source], self.layouts[op.source]
        return reductions.scan(fragment, layout, bits, reductions.combiner(op), first)

    def _global_lowering(self, op: Transfer) -> _Lowering:
        if op.permutation_map.value != ir.AffineMap.get_identity(len(op.indices)):
            raise Refusal.at(op, "a GPU cannot load a tile with its axes changed", "use .T")
        tile = tile_ir.tile_of(op)
        shape, layout = edit.shape(tile), self.layouts[tile]
        width, rows = tensors.vector_width(op, self.machine), tensors.rows_of(op.base, self.machine)

        def lower() -> ir.Value | None:
            in_global = GlobalTile(op, shape, layout, width, rows)
            if isinstance(op, vector.TransferWriteOp):
                in_global.store(self.fragments[tile])
            elif attributes.ASYNC.is_on(op):
                self.in_global[tile] = in_global
            else:
                return in_global.load(op.padding)
            return None

        return lower

    def _shared_read(self, op: vector.TransferReadOp) -> ir.Value | None:
        if tile_ir.is_dot_operand(op):
            self.in_shared[op.result] = SharedTile.at(op)
            return None
        return SharedTile.at(op).load(self.layouts[op.result])

    def _shared_write(self, op: vector.TransferWriteOp) -> None:
        tile, target = tile_ir.tile_of(op), SharedTile.at(op)
        layout = self.layouts[tile]
        if tile in self.in_global:
            self.in_global[tile].copy_async(Addresses(target, layout.threads))
            return
        target.store(layout, self.fragments[tile], self.machine.chip.has_stmatrix)
        if attributes.FENCE.is_on(op):
            tile_ir.fence_for_async_proxy()

    def _tensor_memory_store(self, op: vector.StoreOp) -> None:
        tile = op.operands[0]
        tensor_memory.emit_store(op.base, self.layouts[tile], self.fragments[tile])

    def _scaled_mma(self, op: ir.OpView, k: int) -> ScaledMma | None:
        if not (scales := Scales.of(op)):
            return None
        return ScaledMma(scales, k, [(self.fragments[x], self.layouts[x]) for x in scales.tiles])

    def _dot(self, op: vector.ContractionOp, dot: Dot) -> ir.Value:
        method, layout = attributes.METHOD.of(op), self.layouts[op.result]
        b, acc = self.in_shared[op.rhs], self.fragments[op.acc]
        if method == FMA:
            return mma.emit_fma(dot, self.in_shared[op.lhs], b, acc, layout)
        a = self.in_shared.get(op.lhs) or self.fragments[op.lhs]
        if method == MMA:
            return mma.emit_mma(dot, a, b, acc, layout, self.machine, self._scaled_mma(op, dot.k))
        return wgmma.emit_wgmma(op, dot, a, b, acc, layout)
