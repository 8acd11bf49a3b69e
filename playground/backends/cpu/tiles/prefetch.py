"""The pass that fetches the next tiles from memory while the present ones are worked on."""

from __future__ import annotations

import math
from dataclasses import dataclass

from mlir import ir
from mlir.dialects import arith, memref

from playground.backends.cpu.records import LINE_BYTES
from playground.backends.cpu.tiles import nests
from playground.backends.cpu.tiles.elements import Transfer
from playground.ir import attributes, edit
from playground.ir.attributes import TRIPS
from playground.ir.pass_manager import Facts, Pass
from playground.language import allocation

# Fetched a whole block ahead, a larger tile would be gone from the cache before it was used.
_MOST_BYTES_AHEAD = 64 * 1024
# A loop with less than this share of the work is too short to hide anything behind.
_LEAST_SHARE = 0.1


def announce_next(transfer: Transfer) -> None:
    """Leave one `memref.prefetch` for the tile that a load or a store will probably touch next.

    That is the tile of the enclosing loop's next iteration, or else that of the next block.
    """
    tile = transfer.results[0] if transfer.results else transfer.operands[0]
    tensor, shape, parent = transfer.base, edit.shape(tile), edit.parent(transfer)
    if allocation.static_strides(tensor.type)[-1] != 1 or math.prod(shape[:-2]) > 1:
        return
    in_loop = edit.name(parent) == "scf.for"
    if not in_loop and math.prod(shape) * edit.size_of(edit.element_type(tile)) > _MOST_BYTES_AHEAD:
        return
    ahead: dict[ir.Value, ir.Value] = {}

    def inputs(value: ir.Value) -> list[ir.Value]:
        return edit.operands_of(value) if edit.producer(value).startswith("arith.") else []

    def advance(value: ir.Value) -> None:
        """Find what a value will be for the next tile, once that is known for its inputs."""
        ahead[value], op, name = value, value.owner, edit.producer(value)
        if in_loop and value == edit.body(parent).arguments[0]:
            ahead[value] = arith.addi(value, parent.operands[2])
        elif not in_loop and name == "gpu.block_id" and edit.axis_of(op) == "x":
            ahead[value] = nests.index(arith.addi(edit.as_i64(value), edit.integer(1)))
        elif any(ahead[each] != each for each in inputs(value)):
            nests.safe(edit.clone(op, ahead))

    for index in transfer.indices:
        for value in edit.post_order(index, inputs):
            if value not in ahead:
                advance(value)
    corner = [ahead[index] for index in transfer.indices]
    if corner != list(transfer.indices):
        op = memref.PrefetchOp(tensor, corner, not transfer.results, 3, True)
        attributes.PREFETCH_SHAPE.set(op, [1, *shape][-2:])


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
                safe = attributes.SAFE.is_on(source) or not ("div" in name or "rem" in name)
                if not (movable and safe and _hoist_above(source, loop)):
                    return False
                source.move_before(loop)
    return True


def _work(op: ir.OpView) -> int:
    """A rough count of the instructions that an op runs."""
    inside = sum(_work(each) for block in edit.blocks(op) for each in block)
    if TRIPS.is_on(op):
        return inside * TRIPS.of(op)
    if edit.name(op) in ("arith.constant", "arith.index_cast", "arith.addi", "memref.dim"):
        return 0
    return inside + (15 if edit.name(op).startswith("math.exp") else 1)


def _hosts(block: ir.Block) -> list[tuple[list[ir.OpView], float]]:
    """The nests of loops that do most of a block's work, each with its share of that."""
    works = {op: _work(op) for op in block if TRIPS.is_on(op)}
    total = sum(works.values())
    works = {op: work for op, work in works.items() if work > _LEAST_SHARE * total}
    hosts = []
    for op, work in works.items():
        loops = [op]
        while inner := next(filter(_has_room, edit.body(loops[-1])), None):
            loops.append(inner)
        hosts.append((loops, work / sum(works.values())))
    return hosts


def _has_room(op: ir.OpView) -> bool:
    """Whether this is a loop that can take a prefetch. The micro-kernel has no slot to spare."""
    return TRIPS.is_on(op) and not attributes.MICRO_KERNEL.is_on(op)


def _iteration(loops: list[ir.OpView]) -> ir.Value:
    """How many iterations of the innermost of these loops have gone before this one."""
    count = edit.integer(0)
    for loop in loops:
        own = nests.safe(arith.DivUIOp(edit.body(loop).arguments[0], loop.operands[2])).result
        count = arith.addi(arith.muli(count, edit.integer(TRIPS.of(loop))), own)
    return count


def _spread(op: ir.OpView, loops: list[ir.OpView], start: float, stop: float) -> None:
    """Spread over the loops' iterations the tile's cache lines between these two fractions."""
    assert isinstance(op, memref.PrefetchOp)
    tensor, *outer, column = op.operands
    height, width = attributes.PREFETCH_SHAPE.of(op)
    per_line = LINE_BYTES // edit.size_of(edit.element_type(tensor))
    across = max(width // per_line, 1)
    # If the outer loops run once for each row, each run takes part of its row: a cheap address.
    by_rows = math.prod(map(TRIPS.of, loops[:-1])) == height
    counted, lines = (loops[-1:], across) if by_rows else (loops, height * across)
    first, last = round(start * lines), round(stop * lines)
    # The lines of one iteration are neighbours. `rate` is in 65536ths of a line per iteration.
    rate = -(-(last - first) * 2**16 // math.prod(map(TRIPS.of, counted)))
    base = arith.shrui(arith.muli(_iteration(counted), edit.integer(rate)), edit.integer(16))
    for k in range(min(-(-rate // 2**16), 16)):
        down, along = _iteration(loops[:-1]), arith.addi(base, edit.integer(first + k))
        if not by_rows:
            down = arith.shrui(along, edit.integer(across.bit_length() - 1))
            along = arith.andi(along, edit.integer(across - 1))
        along = arith.addi(edit.as_i64(column), arith.muli(along, edit.integer(per_line)))
        row = [nests.index(arith.addi(edit.as_i64(each), down)) for each in outer[-1:]]
        place = [*outer[:-1], *row, nests.index(along)]
        memref.prefetch(tensor, place, op.isWrite, op.localityHint, True)
