"""The pass that fetches the next tiles from memory while the present ones are worked on."""

from __future__ import annotations

import math
from dataclasses import dataclass

from mlir import ir
from mlir.dialects import arith, memref

from playground.backends.cpu.tiles import nests
from playground.ir import edit
from playground.ir.pass_manager import Facts, Pass
from playground.language import allocation

_LINE_BYTES = 64
# Fetched a whole block ahead, a larger tile would be gone from the cache before its turn.
_MOST_BYTES_AHEAD = 64 * 1024
# A loop with less than this share of the work is too short to hide anything behind.
_LEAST_SHARE = 0.1


def announce_next(transfer: ir.OpView) -> None:
    """Leave one `memref.prefetch` for the tile that a load or a store will probably touch next.

    That is the one of the enclosing loop's next turn, or else that of the next block.
    """
    tile, tensor = (transfer.results or transfer.operands)[0].type, transfer.base
    shape, parent = list(tile.shape), transfer.operation.parent.opview
    if allocation.static_strides(tensor.type)[-1] != 1 or math.prod(shape[:-2]) > 1:
        return
    in_loop = edit.name(parent) == "scf.for"
    if not in_loop and math.prod(shape) * edit.size_of(tile.element_type) > _MOST_BYTES_AHEAD:
        return
    ahead: dict[ir.Value, ir.Value] = {}

    def advance(value: ir.Value) -> ir.Value:
        if value in ahead:
            return ahead[value]
        ahead[value], op, name = value, value.owner, edit.producer(value)
        if in_loop and value == edit.body(parent).arguments[0]:
            ahead[value] = arith.addi(value, parent.operands[2])
        elif not in_loop and name == "gpu.block_id" and str(op.dimension).endswith("x>"):
            ahead[value] = nests.index(arith.addi(edit.as_i64(value), edit.integer(1)))
        elif name.startswith("arith.") and list(map(advance, op.operands)) != list(op.operands):
            nests.copy_ops([op], ahead)
            nests.safe(ahead[value].owner)
        return ahead[value]

    corner = list(map(advance, transfer.indices))
    if corner != list(transfer.indices):
        op = memref.PrefetchOp(tensor, corner, not transfer.results, 3, True)
        op.attributes["pg.tile"] = ir.DenseI64ArrayAttr.get([1, *shape][-2:])


@dataclass(frozen=True)
class Prefetch(Pass):
    """Asks for the next tiles a few cache lines at a time, from inside the loops over these ones.

    A block otherwise alternates between waiting for memory with idle FMA units, and computing with
    an idle memory bus. Now the two overlap.
    """

    name = "prefetch"
    optional = True

    def run(self, module: ir.Module, facts: Facts) -> None:
        kernel = edit.kernel_of(module)
        announced = edit.find(kernel, {"memref.prefetch"})
        hosts = {block: _hosts(block) for block in {op.operation.block for op in announced}}
        for op in announced:
            done = 0.0
            for loops, share in hosts[op.operation.block]:
                if op.is_before_in_block(loops[0]) or _hoist_above(op, loops[0]):
                    with ir.InsertionPoint.at_block_begin(edit.body(loops[-1])), op.location:
                        _spread(op, loops, done, done + share)
                done += share
            op.erase()


def _hoist_above(op: ir.OpView, loop: ir.OpView) -> bool:
    """Move the arithmetic that `op` needs in front of an earlier loop, if it is only arithmetic."""
    for operand in op.operands:
        source, name = operand.owner, edit.producer(operand)
        if name and source.operation.block == loop.operation.block:
            if not source.is_before_in_block(loop):
                movable = name.startswith(("arith.", "gpu.block_id", "memref.dim"))
                safe = "pg.safe" in source.attributes or not ("div" in name or "rem" in name)
                if not (movable and safe and _hoist_above(source, loop)):
                    return False
                source.move_before(loop)
    return True


def _work(op: ir.OpView) -> int:
    inside = sum(_work(each) for block in edit.blocks(op) for each in block)
    idle = edit.name(op) in ("arith.constant", "arith.index_cast", "arith.addi", "memref.dim")
    own = 0 if idle else 15 if edit.name(op).startswith("math.exp") else 1
    return inside * _trips(op) if "pg.trips" in op.attributes else own + inside


def _trips(loop: ir.OpView) -> int:
    return int(loop.attributes["pg.trips"].value)


def _hosts(block: ir.Block) -> list[tuple[list[ir.OpView], float]]:
    """The nests of loops that do most of a block's work, each with its share of that."""
    works = {op: _work(op) for op in block if "pg.trips" in op.attributes}
    total = sum(works.values())
    works = {op: work for op, work in works.items() if work > _LEAST_SHARE * total}
    hosts = []
    for op, work in works.items():
        loops = [op]
        # The micro-kernel has no slot to spare.
        while inner := [
            each
            for each in edit.body(loops[-1])
            if "pg.trips" in each.attributes and "pg.micro_kernel" not in each.attributes
        ]:
            loops.append(inner[0])
        hosts.append((loops, work / sum(works.values())))
    return hosts


def _turn(loops: list[ir.OpView]) -> ir.Value:
    """How many turns of the innermost of these loops have gone before this one."""
    turn = edit.integer(0)
    for loop in loops:
        own = nests.safe(arith.DivUIOp(edit.body(loop).arguments[0], loop.operands[2])).result
        turn = arith.addi(arith.muli(turn, edit.integer(_trips(loop))), own)
    return turn


def _spread(op: ir.OpView, loops: list[ir.OpView], start: float, stop: float) -> None:
    """Over all turns of the loops, prefetch the tile's lines between these two fractions of it."""
    tensor, *outer, column = op.operands
    height, width = op.attributes["pg.tile"]
    per_line = _LINE_BYTES // edit.size_of(tensor.type.element_type)
    across = max(width // per_line, 1)
    # Loops with a turn for each row take a part of every row, which makes the addresses cheap.
    by_rows = math.prod(map(_trips, loops[:-1])) == height
    counted, lines = (loops[-1:], across) if by_rows else (loops, height * across)
    first, last = round(start * lines), round(stop * lines)
    # The lines of one turn are neighbours. `rate` is in 65536ths of a line for each turn.
    rate = -(-(last - first) * 2**16 // math.prod(map(_trips, counted)))
    base = arith.shrui(arith.muli(_turn(counted), edit.integer(rate)), edit.integer(16))
    for k in range(min(-(-rate // 2**16), 16)):
        down, along = _turn(loops[:-1]), arith.addi(base, edit.integer(first + k))
        if not by_rows:
            down = arith.shrui(along, edit.integer(across.bit_length() - 1))
            along = arith.andi(along, edit.integer(across - 1))
        along = arith.addi(edit.as_i64(column), arith.muli(along, edit.integer(per_line)))
        row = [nests.index(arith.addi(edit.as_i64(each), down)) for each in outer[-1:]]
        place = [*outer[:-1], *row, nests.index(along)]
        memref.prefetch(tensor, place, op.isWrite, op.localityHint, True)
