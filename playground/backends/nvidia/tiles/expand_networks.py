"""The pass that writes sorts, and scans by the user's function, as steps on whole tiles."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from mlir import ir
from mlir.dialects import scf

from playground import dtypes
from playground.ir import attributes, edit, tile_ops
from playground.ir.pass_manager import Facts, Pass, Unchanged
from playground.language import hooks, scope
from playground.language.arithmetic import where
from playground.language.broadcasting import each_element
from playground.language.dialects import arith
from playground.language.tile_combining import Combiner
from playground.language.tile_maths import arange
from playground.language.tile_shapes import BitMap, gather_from, slice_along
from playground.language.tiles import Tile
from playground.language.values import Scalar
from playground.passes.insert_checks import DIVISIONS


@dataclass(frozen=True)
class ExpandNetworks(Pass):
    """Writes each sort as a bitonic network, and each `pg.scan` as a Sklansky network.

    In each step, elements meet those whose numbers differ in fixed bits. Depending on the layout,
    that costs nothing, a shuffle, or a trip through shared memory.
    """

    name = "expand-networks"

    def run(self, module: ir.Module, facts: Facts) -> str | Unchanged:
        kernel = edit.kernel_of(module)
        sorts = list(filter(hooks.is_sort, edit.find(kernel, {"func.call"})))
        scans = list(filter(attributes.SCAN_AXIS.is_on, edit.find(kernel, {"scf.execute_region"})))
        with scope.in_pass(edit.body(kernel)):
            scope.require_kernel(self.name).tile = True
            for op in (*sorts, *scans):
                with edit.before(op):
                    results = _scan(op) if op.regions else [_sort(_as_tile(op.operands[0]))]
                    edit.replace(op, [tile.ir for tile in results])
        hooks.erase_sort_declarations(module)
        return f"sorts: {len(sorts)}; scans: {len(scans)}" if sorts or scans else Unchanged()


def _as_tile(value: ir.Value) -> Tile:
    dtype = dtypes.from_ir(edit.element_type(value))
    assert dtype is not None
    return Tile(value, dtype)


def _sort(rows: Tile) -> Tile:
    """Level by level, merge pairs of sorted runs.

    The first step of a merge compares each element with its mirror image in the other run. Every
    element of the lower half is then in the right half, and each half is merged in the same way.
    """
    keys, numbers = rows.reshape(-1), arange(rows.size, dtype=dtypes.i32)
    bits, levels = range(rows.size.bit_length() - 1), range(rows.shape[-1].bit_length() - 1)
    is_upper = [numbers & 1 << bit != 0 for bit in levels]

    def partners(tile: Tile, mask: int) -> Tile:
        return gather_from(tile, lambda k: [dtypes.i64(k ^ mask)], [numbers], BitMap(bits, mask))

    for level in levels:
        for bit in reversed(range(level + 1)):
            others = partners(keys, (2 << bit) - 1 if bit == level else 1 << bit)
            keys = where(arith.xori(keys > others, is_upper[bit]), others, keys)
    return keys.reshape(rows.shape)


def _scan(op: ir.OpView) -> list[Tile]:
    """Each step joins pairs of scanned runs: the later run takes in the total of the earlier."""
    region, shape = tile_ops.Combining(op), edit.shape(op.results[0])
    axis, reverse = attributes.SCAN_AXIS.of(op), attributes.REVERSE.is_on(op)
    outer, length, inner = math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])
    scanned = totals = list(map(_as_tile, region.tiles))
    combiner = Combiner(region, [tile.dtype for tile in totals])
    is_later = (arange(2) != int(reverse)).reshape(2, 1)
    run = 1
    while run < length:
        pairs = outer * length // (2 * run)
        totals = [tile.reshape(pairs, 2, inner) for tile in totals]
        halves = [[slice_along(tile, 1, slice(k, k + 1)) for tile in totals] for k in (0, 1)]
        earlier, later = reversed(halves) if reverse else halves
        earlier_runs = [tile.reshape(pairs, 1, 1, inner) for tile in earlier]
        scanned = [tile.reshape(pairs, 2, run, inner) for tile in scanned]
        scanned = _combine_where(combiner, is_later.reshape(2, 1, 1), earlier_runs, scanned)
        run *= 2
        if run < length:
            totals = combiner.on_tiles(earlier, later)
    return [tile.reshape(shape) for tile in scanned]


def _combine_where(
    combiner: Combiner, test: Tile, left: Sequence[Tile], right: Sequence[Tile]
) -> list[Tile]:
    """`combine(left, right)` where the test holds, and elsewhere `right`."""
    if not any(map(_may_fail, edit.walk(combiner.region.op))):
        pairs = zip(combiner.on_tiles(left, right), right, strict=True)
        return [where(test, new, old) for new, old in pairs]

    # The other pairs are not neighbours, so the function must not even be tried on them.
    def guarded(wanted: Scalar, *numbers: Scalar) -> Any:
        old = [number.ir for number in numbers[len(left) :]]
        branch = edit.if_op(wanted.ir, [value.type for value in old], has_else=True)
        with ir.InsertionPoint(branch.then_block):
            scf.yield_([number.ir for number in combiner.on_numbers(*numbers)])
        with ir.InsertionPoint(edit.blocks(branch)[1]):
            scf.yield_(old)
        return tuple(map(Scalar, branch.results, combiner.dtypes))

    return list(each_element(guarded, [test, *left, *right]))


def _may_fail(op: ir.OpView) -> bool:
    name = edit.name(op)
    return name in DIVISIONS or not name.startswith(("arith.", "math.", "builtin.", "scf.yield"))
