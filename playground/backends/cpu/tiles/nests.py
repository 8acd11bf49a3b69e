"""Tile buffers, and *nests*: the `scf.parallel` loops that visit each element of a tile."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from mlir import ir
from mlir.dialects import arith, memref, scf

from playground.ir import edit
from playground.language import allocation, dtypes
from playground.language.constants import constant


def index(number: int | ir.Value) -> ir.Value:
    type_ = ir.IndexType.get()
    return constant(number, type_) if isinstance(number, int) else arith.index_cast(type_, number)


def safe(op: ir.OpView) -> ir.OpView:
    """Tell later passes that an access is in bounds, or a loop short, by construction."""
    op.attributes["pg.safe"] = ir.UnitAttr.get()
    return op


def new_buffer(entry: ir.Block, shape: Sequence[int], element: ir.Type) -> ir.Value:
    """Room for one tile, in the scratch memory of the core that runs the block."""
    dtype = dtypes.from_ir(element) or dtypes.i64
    with ir.InsertionPoint.at_block_begin(entry):
        return memref.alloc(allocation.memref_type(dtype, shape, allocation.SHARED), [], [])


def is_buffer(value: ir.Value) -> bool:
    return edit.producer(value) == "memref.alloc"


def load(buffer: ir.Value, indices: Sequence[ir.Value], element: ir.Type | None = None) -> ir.Value:
    """A bool is kept in a byte, and an index in an i64."""
    value = safe(memref.LoadOp(buffer, list(indices))).result
    if element is None or element == value.type:
        return value
    return index(value) if isinstance(element, ir.IndexType) else arith.trunci(element, value)


def store(
    value: ir.Value, buffer: ir.Value, indices: Sequence[ir.Value], streams: bool = False
) -> list[ir.Value]:
    if isinstance(value.type, ir.IndexType):
        value = edit.as_i64(value)
    elif value.type != buffer.type.element_type:
        value = arith.extui(buffer.type.element_type, value)
    return list(
        safe(memref.StoreOp(value, buffer, list(indices), nontemporal=streams or None)).results
    )


@contextmanager
def nest(shape: Sequence[int]) -> Iterator[list[ir.Value]]:
    """Ops built inside run for each index of `shape`, in any order."""
    sizes = list(shape) or [1]
    zero, one, rank = index(0), index(1), len(sizes)
    op = scf.ParallelOp([], [zero] * rank, list(map(index, sizes)), [one] * rank, [])
    types = [ir.IndexType.get()] * rank
    block = op.regions[0].blocks.append(*types, arg_locs=[ir.Location.current] * rank)
    with ir.InsertionPoint(block):
        yield list(block.arguments)[: len(shape)]
        ir.Operation.create("scf.reduce")


def shape_of(parallel: ir.OpView) -> list[int]:
    return [edit.constant_of(bound) or 0 for bound in parallel.upperBound]


def trips_around(op: ir.OpView) -> tuple[ir.OpView, int]:
    """The nest that holds an op, and how often the op runs in it."""
    count = 1
    while edit.name(op) != "scf.parallel":
        op = op.operation.parent.opview
        if edit.name(op) == "scf.for":
            count *= edit.constant_of(op.operands[1]) or 1
        elif edit.name(op) == "gpu.func":
            return op, 1
    return op, count * math.prod(shape_of(op))


@contextmanager
def loop(
    start: int | ir.Value,
    stop: int | ir.Value,
    step: int,
    inits: Sequence[ir.Value] = (),
    most: int = 0,
) -> Iterator[ir.OpView]:
    """A counted loop over part of a tile. If it carries values, the caller yields them.

    `most` is the largest that `stop` can be, if it is not a constant.
    """
    op = safe(scf.ForOp(edit.integer(start), edit.integer(stop), edit.integer(step), list(inits)))
    set_trips(op, -(-(stop if isinstance(stop, int) else most) // step))
    with ir.InsertionPoint(op.body):
        yield op
        if not inits:
            scf.yield_([])


def set_trips(loop: ir.OpView, count: int) -> None:
    loop.attributes["pg.trips"] = ir.IntegerAttr.get(edit.integer_type(), count)


def copy_ops(ops: Sequence[ir.OpView], renamed: dict[ir.Value, ir.Value]) -> None:
    """Clone ops at the insertion point, with operands `renamed`, and add their results to that."""
    for op in ops:
        copy = op.operation.clone()
        for inner in (copy, *edit.walk(copy)) if op.regions else (copy,):
            for position, operand in enumerate(list(inner.operands)):
                if operand in renamed:
                    inner.operands[position] = renamed[operand]
        renamed.update(zip(op.results, copy.results, strict=True))
