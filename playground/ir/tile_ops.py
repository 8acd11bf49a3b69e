"""The forms of MLIR's `vector` ops that the targets can lower as ops on tiles.

The language makes only these. A raw op or a user's pass can make others, and a lowering that did
not look at, say, a mask would give wrong numbers.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from mlir import ir
from mlir.dialects import vector

from playground.ir import attributes, edit
from playground.ir.failures import Refusal


def identity(op: ir.OpView) -> float:
    """The number that changes nothing when a reduction or a scan combines it with another."""
    sign_bit = 1 << edit.width(op.operands[0]) - 1
    others = {"mul": 1, "and": -1, "minui": -1, "minsi": sign_bit - 1, "maxsi": -sign_bit}
    floats = {"minimumf": math.inf, "maximumf": -math.inf, "minnumf": math.nan, "maxnumf": math.nan}
    return (others | floats).get(edit.enum_name(op, "kind"), 0)


def matmul_maps() -> ir.ArrayAttr:
    """The indexing maps of a `vector.contract` that multiplies (M, K) by (K, N)."""
    m, n, k = (ir.AffineDimExpr.get(axis) for axis in range(3))
    maps = [ir.AffineMap.get(3, 0, [down, across]) for down, across in ((m, k), (k, n), (m, n))]
    return ir.ArrayAttr.get(list(map(ir.AffineMapAttr.get, maps)))


@dataclass(frozen=True)
class Combining:
    """A `pg.each` region that holds the function of a scan.

    It starts with a cast of each tile to two numbers, which are the function's left and right
    arguments. It ends with a cast of each result to a tile.
    """

    op: ir.OpView

    @property
    def tiles(self) -> list[ir.Value]:
        return [cast.operands[0] for cast in list(edit.body(self.op))[: len(self.op.results)]]

    def inline(self, left: Sequence[ir.Value], right: Sequence[ir.Value]) -> list[ir.Value]:
        """Copy the function to the insertion point with these arguments, and give its results."""
        count, ops = len(self.op.results), list(edit.body(self.op))[:-1]
        renamed: dict[ir.Value, ir.Value] = {}
        for cast, *pair in zip(ops[:count], left, right, strict=True):
            renamed.update(zip(cast.results, pair, strict=True))
        for op in ops[count:-count]:
            edit.clone(op, renamed)
        return [renamed.get(cast.operands[0], cast.operands[0]) for cast in ops[-count:]]


def require_known_forms(kernel: ir.OpView) -> None:
    for op in edit.walk(kernel):
        if found := _unknown_form(op):
            problem, fix = found
            raise Refusal.at(op, f"in a tile kernel, {edit.name(op)} {problem}", fix)


def _is_stray_gather(op: vector.ExtractOp) -> bool:
    """Only a `pg.each` region may read a tile at a position that is known only at run time."""
    return len(op.dynamic_position) > 0 and not attributes.EACH.is_on(edit.parent(op))


def _unknown_form(op: ir.OpView) -> tuple[str, str] | None:
    """What is wrong with an op, and the fix."""
    match op:
        case vector.TransferReadOp() | vector.TransferWriteOp() if op.mask is not None:
            return "cannot take a mask", "use pg.where, or index the array with a tile"
        case vector.ContractionOp():
            is_sum = edit.enum_name(op, "kind", "add") == "add"
            if not is_sum or op.attributes["indexing_maps"] != matmul_maps():
                return "must be a sum of (M, K) times (K, N)", "use pg.dot, and .T on an operand"
        case vector.MultiDimReductionOp() if len(edit.ints_attr(op, "reduction_dims")) != 1:
            return "reduces along one axis", "write an op for each axis"
        case vector.ExtractOp() if edit.is_vector(op.result) or _is_stray_gather(op):
            return "takes one element, at a constant position", "load the part that you need"
        case vector.ScanOp() if edit.is_used(op.results[1]):
            return "gives only its first result", "use a reduction for the totals"
    return None
