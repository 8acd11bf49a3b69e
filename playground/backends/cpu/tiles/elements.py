"""What each tile op means for one element: the bodies of the nests that `bufferize` builds."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from functools import reduce

from mlir import ir
from mlir.dialects import arith, scf, vector

from playground.backends.cpu.tiles import nests
from playground.ir import attributes, edit, tile_ops
from playground.ir.constants import constant
from playground.ir.control_flow import branch
from playground.ir.edit import is_vector, size_of_axis
from playground.ir.pass_manager import Refusal

# A store bypasses the cache if the tensor and the rows of its tile are at least this large.
_STREAM_BYTES, _STREAM_ROW_BYTES = 32 * 2**20, 4096

# Reads one element of a tile value.
Read = Callable[[ir.Value, Sequence[ir.Value]], ir.Value]

Transfer = vector.TransferReadOp | vector.TransferWriteOp


def element(op: ir.OpView, at: list[ir.Value], read: Read) -> list[ir.Value]:
    """Do the op's work for the element `at`, and return that element of its result, if any."""
    if isinstance(op, Transfer):
        return _transfer(op, at, read)
    if edit.name(op) == "scf.execute_region":
        return _each(op, at, read)
    return [_computed(op, at, read)]


def _computed(op: ir.OpView, at: list[ir.Value], read: Read) -> ir.Value:
    name, operands = edit.name(op), list(op.operands)
    if name == "arith.constant" and (number := edit.number_of(op.result)) is not None:
        return constant(number, edit.element_type(op.result))
    if name.startswith(("arith.", "math.")) and operands:
        inputs = [read(each, at) if is_vector(each) else each for each in operands]
        return edit.copy_op(op, inputs, [edit.element_type(op.result)]).result
    if name == "vector.step":
        return at[0]
    if name == "vector.broadcast":
        if not is_vector(operands[0]):
            return operands[0]
        sizes = edit.shape(operands[0])
        pairs = zip(at[len(at) - len(sizes) :], sizes, strict=True)
        return read(operands[0], [nests.index(0) if size == 1 else k for k, size in pairs])
    if name == "vector.transpose":
        order = edit.ints_attr(op, "permutation")
        return read(operands[0], [at[order.index(axis)] for axis in range(len(at))])
    if name == "vector.shape_cast":
        return read(operands[0], reshaped(at, edit.shape(op.result), edit.shape(operands[0])))
    if name == "vector.multi_reduction":
        return _reduction(op, at, read)
    raise Refusal.at(op, f"{name} cannot take tiles", "use the functions in docs/tiles.md")


def reshaped(at: Sequence[ir.Value], shape: Sequence[int], source: Sequence[int]) -> list[ir.Value]:
    """The index in a tile of shape `source` of the element that is at `at` in `shape`.

    An index is a run of bits of the element's row-major number, so each new one is made of the
    pieces of the old ones that its run overlaps.
    """
    real = [k for k, size in zip(at, shape, strict=True) if size > 1]
    if [n for n in shape if n > 1] == [n for n in source if n > 1]:
        return [real.pop(0) if size > 1 else nests.index(0) for size in source]

    def runs(sizes: Sequence[int]) -> list[range]:
        ends = [math.prod(sizes[axis:]).bit_length() - 1 for axis in range(len(sizes) + 1)]
        return [range(low, high) for high, low in itertools.pairwise(ends)]

    def piece(index: ir.Value, old: range, new: range) -> ir.Value:
        low, value = max(old.start, new.start), edit.as_i64(index)
        if low > old.start:
            value = arith.shrui(value, edit.integer(low - old.start))
        if old.stop > new.stop:
            value = arith.andi(value, edit.integer((1 << new.stop - low) - 1))
        return arith.shli(value, edit.integer(low - new.start)) if low > new.start else value

    place = []
    for new in runs(source):
        pairs = zip(at, runs(shape), strict=True)
        pieces = [piece(index, old, new) for index, old in pairs if set(old) & set(new)]
        place.append(nests.index(reduce(arith.addi, pieces) if pieces else 0))
    return place


def can_stream(transfer: Transfer) -> bool:
    """Whether this is a store of rows long enough to go past the cache, if the tensor is large.

    An ordinary store first reads the line that it is about to overwrite, which for an array that no
    cache can hold is a third of all the traffic.
    """
    if transfer.results:
        return False
    tile = transfer.operands[0]
    return edit.shape(tile)[-1] * edit.size_of(edit.element_type(tile)) >= _STREAM_ROW_BYTES


def _transfer(op: Transfer, at: list[ir.Value], read: Read) -> list[ir.Value]:
    """One element of a load or a store, which happens only if it lies inside the tensor."""
    value = None if op.results else read(op.operands[0], at)
    place = [arith.addi(*map(edit.as_i64, pair)) for pair in zip(op.indices, at, strict=True)]
    tests = [edit.compare("ult", k, size_of_axis(op.base, axis)) for axis, k in enumerate(place)]

    def access() -> list[ir.Value]:
        indices = list(map(nests.index, place))
        if value is None:
            return [nests.load(op.base, indices)]

        def store(nontemporal: bool = False) -> list[ir.Value]:
            nests.store(value, op.base, indices, nontemporal)
            return []

        if not can_stream(op):
            return store()
        sizes = (size_of_axis(op.base, axis) for axis in range(len(place)))
        least = edit.integer(_STREAM_BYTES // edit.size_of(value.type))
        large = edit.compare("uge", reduce(arith.muli, sizes), least)
        return branch(large, [], lambda: store(nontemporal=True), store)

    outside = [op.padding] if isinstance(op, vector.TransferReadOp) else []
    return branch(reduce(arith.andi, tests), [v.type for v in outside], access, lambda: outside)


def _reduction(op: ir.OpView, at: list[ir.Value], read: Read) -> ir.Value:
    (source, first), kind = op.operands, edit.enum_name(op, "kind")
    (axis,), shape = edit.ints_attr(op, "reduction_dims"), edit.shape(source)
    start = read(first, at) if is_vector(first) else first
    # Lanes can share the loop if its terms are neighbours in memory. Each then counts its start.
    in_lanes, identity = math.prod(shape[axis + 1 :]) == 1, tile_ops.identity(op)
    start_comes_last = in_lanes and edit.number_of(first) != identity
    init = constant(identity, start.type) if start_comes_last else start
    with nests.loop(shape[axis], inits=[init]) as loop:
        term = read(source, [*at[:axis], nests.index(loop.counter), *at[axis:]])
        scf.yield_([edit.combine(kind, loop.carried[0], term)])
    if in_lanes:
        attributes.REDUCE.set(loop.op, kind)
    return edit.combine(kind, start, loop.op.result) if start_comes_last else loop.op.result


def _each(op: ir.OpView, at: list[ir.Value], read: Read) -> list[ir.Value]:
    """Copy a region of scalar code, whose casts stand for one element of each tile."""
    ops = list(edit.body(op))[:-1]
    casts = [each for each in ops if edit.name(each) == "builtin.unrealized_conversion_cast"]
    inputs = [each for each in casts if is_vector(each.operands[0])]
    outputs = [each for each in casts if is_vector(each.results[0])]
    for atomic in edit.find(op, edit.ATOMICS):
        attributes.PER_LANE.set(atomic)
    renamed = {each.results[0]: read(each.operands[0], at) for each in inputs}
    for each in ops:
        if edit.name(each) == "vector.extract":
            tile, *place = (renamed.get(operand, operand) for operand in each.operands)
            renamed[each.result] = nests.gathered(read(tile, place))
        elif each not in inputs + outputs:
            edit.clone(each, renamed)
    return [renamed.get(each.operands[0], each.operands[0]) for each in outputs]
