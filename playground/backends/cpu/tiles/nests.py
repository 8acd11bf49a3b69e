"""Tile buffers, and *nests*: the `scf.parallel` loops that visit each element of a tile."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from mlir import ir
from mlir.dialects import arith, memref, scf

from playground import dtypes
from playground.ir import attributes, edit
from playground.ir.constants import constant
from playground.ir.control_flow import for_op
from playground.language import allocation


def index(number: int | ir.Value) -> ir.Value:
    type_ = ir.IndexType.get()
    if isinstance(number, int):
        return constant(number, type_)
    return edit.as_value(arith.index_cast(type_, number))


def safe(op: ir.OpView) -> ir.OpView:
    """Tell later passes that an access is in bounds, or a loop short, by construction."""
    attributes.SAFE.set(op)
    return op


def new_buffer(entry: ir.Block, shape: Sequence[int], element: ir.Type) -> ir.Value:
    """Room for one tile, in the scratch memory of the core that runs the block."""
    dtype = dtypes.from_ir(element) or dtypes.i64
    with ir.InsertionPoint.at_block_begin(entry):
        type_ = allocation.memref_type(dtype, shape, allocation.SHARED)
        return edit.as_value(memref.alloc(type_, [], []))


def is_buffer(value: ir.Value) -> bool:
    return edit.producer(value) == "memref.alloc"


def load(buffer: ir.Value, indices: Sequence[ir.Value], element: ir.Type | None = None) -> ir.Value:
    """Load an element of type `element`. A buffer keeps a bool in a byte, an index in an i64."""
    value = safe(memref.LoadOp(buffer, list(indices))).result
    if element is None or element == value.type:
        return value
    if isinstance(element, ir.IndexType):
        return index(value)
    return edit.as_value(arith.trunci(element, value))


def gathered(loaded: ir.Value) -> ir.Value:
    """Note that the nest around this result of `load` may skip some elements, or repeat them."""
    is_narrowed = edit.producer(loaded) != "memref.load"
    attributes.GATHERED.set((loaded.owner.operands[0] if is_narrowed else loaded).owner)
    return loaded


def store(
    value: ir.Value, buffer: ir.Value, indices: Sequence[ir.Value], nontemporal: bool = False
) -> None:
    if isinstance(value.type, ir.IndexType):
        value = edit.as_i64(value)
    elif value.type != edit.element_type(buffer):
        value = arith.extui(edit.element_type(buffer), value)
    safe(memref.StoreOp(value, buffer, list(indices), nontemporal=nontemporal or None))


@contextmanager
def nest(shape: Sequence[int]) -> Iterator[list[ir.Value]]:
    """Ops built inside run for each index of `shape`, in any order."""
    sizes = list(shape) or [1]
    zero, one, rank = index(0), index(1), len(sizes)
    op = scf.ParallelOp([], [zero] * rank, list(map(index, sizes)), [one] * rank, [])
    types = [ir.IndexType.get()] * rank
    block = op.regions[0].blocks.append(*types, arg_locs=[edit.current_location()] * rank)
    with ir.InsertionPoint(block):
        yield list(block.arguments)[: len(shape)]
        ir.Operation.create("scf.reduce")


def shape_of(parallel: ir.OpView) -> list[int]:
    assert isinstance(parallel, scf.ParallelOp)
    return [edit.constant_of(bound) or 0 for bound in parallel.upperBound]


def trips_around(op: ir.OpView) -> tuple[ir.OpView, int]:
    """The nest that holds an op, and how often the op runs in it."""
    count = 1
    while edit.name(op) != "scf.parallel":
        op = edit.parent(op)
        if edit.name(op) == "scf.for":
            count *= edit.constant_of(op.operands[1]) or 1
        elif edit.name(op) == "gpu.func":
            return op, 1
    return op, count * math.prod(shape_of(op))


class Loop(NamedTuple):
    op: ir.OpView
    counter: ir.Value
    carried: list[ir.Value]


@contextmanager
def loop(
    stop: int | ir.Value, step: int = 1, inits: Sequence[ir.Value] = (), most: int = 0
) -> Iterator[Loop]:
    """A loop from 0 to `stop`, over part of a tile. If it carries values, the caller yields them.

    `most` is the largest that `stop` can be, if it is not a constant.
    """
    op = safe(for_op([edit.integer(0), edit.integer(stop), edit.integer(step)], inits))
    attributes.TRIPS.set(op, -(-(stop if isinstance(stop, int) else most) // step))
    counter, *carried = edit.body(op).arguments
    with ir.InsertionPoint(edit.body(op)):
        yield Loop(op, counter, list(carried))
        if not inits:
            scf.yield_([])
