"""What each tile op means for one element: the bodies of the nests that `bufferize` builds."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce

from mlir import ir
from mlir.dialects import arith, memref, scf

from playground.backends.cpu.passes.lanes import branch, copy_op
from playground.backends.cpu.tiles import nests
from playground.ir import edit
from playground.ir.pass_manager import Refusal
from playground.language.constants import constant

_STREAM_BYTES = 32 * 2**20

# Reads one element of a tile value.
Read = Callable[[ir.Value, Sequence[ir.Value]], ir.Value]


def is_tile(value: ir.Value) -> bool:
    return isinstance(value.type, ir.VectorType)


def element(op: ir.OpView, at: list[ir.Value], read: Read) -> ir.Value | None:
    """Compute element `at` of the op's result, or do the op's work for that element."""
    name, operands = edit.name(op), list(op.operands)
    if name == "arith.constant":
        return constant(op.attributes["value"].get_splat_value().value, op.result.type.element_type)
    if name.startswith(("arith.", "math.")):
        inputs = [read(each, at) if is_tile(each) else each for each in operands]
        return copy_op(op, inputs, [op.result.type.element_type]).result
    if name == "vector.step":
        return at[0]
    if name == "vector.broadcast":
        if not is_tile(operands[0]):
            return operands[0]
        sizes = operands[0].type.shape
        pairs = zip(at[len(at) - len(sizes) :], sizes, strict=True)
        return read(operands[0], [nests.index(0) if size == 1 else k for k, size in pairs])
    if name == "vector.transpose":
        order = list(op.permutation)
        return read(operands[0], [at[order.index(axis)] for axis in range(len(at))])
    if name == "vector.shape_cast":
        return read(operands[0], _reshaped(at, op.result.type.shape, operands[0].type.shape))
    if name in ("vector.transfer_read", "vector.transfer_write"):
        return _transfer(op, at, read)
    if name == "vector.multi_reduction":
        return _reduction(op, at, read)
    if name == "scf.execute_region":
        return _each(op, at, read)
    raise Refusal.at(op, f"{name} cannot take tiles", "use the functions in docs/tiles.md")


def _reshaped(at: list[ir.Value], shape: list[int], source: list[int]) -> list[ir.Value]:
    real = [k for k, size in zip(at, shape, strict=True) if size > 1]
    if [n for n in shape if n > 1] == [n for n in source if n > 1]:
        return [real.pop(0) if size > 1 else nests.index(0) for size in source]

    def shift(sizes: list[int], axis: int) -> ir.Value:
        return edit.integer(math.prod(sizes[axis + 1 :]).bit_length() - 1)

    flat = reduce(
        arith.addi, (arith.shli(edit.as_i64(k), shift(shape, n)) for n, k in enumerate(at))
    )
    return [
        nests.index(arith.andi(arith.shrui(flat, shift(source, axis)), edit.integer(size - 1)))
        for axis, size in enumerate(source)
    ]


def size_of_axis(tensor: ir.Value, axis: int) -> ir.Value:
    return edit.as_i64(memref.dim(tensor, nests.index(axis)))


def can_stream(transfer: ir.OpView) -> bool:
    """Whether this is a store of rows long enough to go past the cache, if the tensor is large.

    An ordinary store first reads the line that it is about to overwrite, which for an array that no
    cache can hold is a third of all the traffic.
    """
    tile = transfer.operands[0].type
    return not transfer.results and tile.shape[-1] * edit.size_of(tile.element_type) >= 4096


def _transfer(op: ir.OpView, at: list[ir.Value], read: Read) -> ir.Value | None:
    """One element of a load or a store, which happens only if it lies inside the tensor."""
    value = None if op.results else read(op.operands[0], at)
    place = [arith.addi(*map(edit.as_i64, pair)) for pair in zip(op.indices, at, strict=True)]
    tests = [
        arith.cmpi(arith.CmpIPredicate.ult, k, size_of_axis(op.base, axis))
        for axis, k in enumerate(place)
    ]

    def access() -> list[ir.Value]:
        indices = list(map(nests.index, place))
        if value is None:
            return [nests.load(op.base, indices)]
        plain = partial(nests.store, value, op.base, indices)
        if not can_stream(op):
            return plain()
        sizes = (size_of_axis(op.base, axis) for axis in range(len(place)))
        least = edit.integer(_STREAM_BYTES // edit.size_of(value.type))
        large = arith.cmpi(arith.CmpIPredicate.uge, reduce(arith.muli, sizes), least)
        return branch(large, [], partial(plain, streams=True), plain)

    outside = [op.padding] if op.results else []
    results = branch(reduce(arith.andi, tests), [v.type for v in outside], access, lambda: outside)
    return results[0] if results else None


def combine(kind: str, a: ir.Value, b: ir.Value) -> ir.Value:
    if kind == "add":
        kind = "addf" if isinstance(a.type, ir.FloatType) else "addi"
    return getattr(arith, kind)(a, b)


def kind_of(op: ir.OpView) -> str:
    return str(op.attributes["kind"]).partition("<")[2].rstrip(">")


def _reduction(op: ir.OpView, at: list[ir.Value], read: Read) -> ir.Value:
    source, first = op.operands
    (axis,), shape = op.reduction_dims, source.type.shape
    start = read(first, at) if is_tile(first) else first
    with nests.loop(0, shape[axis], 1, [start]) as loop:
        term = read(source, [*at[:axis], nests.index(loop.induction_variable), *at[axis:]])
        scf.yield_([combine(kind_of(op), loop.inner_iter_args[0], term)])
    if math.prod(shape[axis + 1 :]) == 1:  # Its terms are neighbours in memory.
        loop.attributes["pg.reduce"] = ir.StringAttr.get(kind_of(op))
    return loop.result


def _each(op: ir.OpView, at: list[ir.Value], read: Read) -> ir.Value | None:
    ops = list(edit.body(op))[:-1]
    casts = [each for each in ops if edit.name(each) == "builtin.unrealized_conversion_cast"]
    inputs = [each for each in casts if is_tile(each.operands[0])]
    outputs = [each for each in casts if is_tile(each.results[0])]
    for atomic in edit.find(op, {"memref.atomic_rmw", "memref.generic_atomic_rmw"}):
        atomic.attributes["pg.each"] = ir.UnitAttr.get()
    renamed = {each.results[0]: read(each.operands[0], at) for each in inputs}
    nests.copy_ops([each for each in ops if each not in inputs + outputs], renamed)
    return renamed.get(outputs[0].operands[0], outputs[0].operands[0]) if outputs else None
