"""Finds the code that a warp runs either whole or not at all, such as that under `if t < 32`."""

from __future__ import annotations

import enum

from mlir import ir

from playground import limits
from playground.backends.cpu.passes.imitate_warps import REGISTER
from playground.ir import edit

_CASTS = ("arith.extui", "arith.extsi", "arith.trunci")
_LANE_BITS = 5


class _Pattern(enum.Enum):
    """What a number is like across a warp."""

    SAME = enum.auto()
    ROUND = enum.auto()  # It is the same in every lane, and a multiple of 32.
    COUNTING = enum.auto()  # It is a round number plus the lane's number.


_AGREED = (_Pattern.SAME, _Pattern.ROUND)


def blocks_of_whole_warps(kernel: ir.OpView) -> set[ir.Block]:
    """The kernel's blocks of ops that no lane skips alone, if its width is a multiple of 32."""
    known = {each: _Pattern.SAME for each in edit.body(kernel).arguments}
    whole = {edit.body(kernel)}
    for op in edit.walk(kernel):
        name, operands = edit.name(op), [known.get(each) for each in op.operands]
        if name in ("scf.if", "scf.for"):
            if op.operation.block in whole and all(each in _AGREED for each in operands[:3]):
                whole.update(edit.blocks(op))
                if name == "scf.for":
                    known[edit.body(op).arguments[0]] = _Pattern.SAME
        elif name.startswith(("arith.", REGISTER)) and (pattern := _pattern(op, operands)):
            known.update(dict.fromkeys(op.results, pattern))
    return whole


def _pattern(op: ir.OpView, operands: list[_Pattern | None]) -> _Pattern | None:
    name = edit.name(op).removeprefix(REGISTER)
    if name == "tid.x":
        return _Pattern.COUNTING
    if name == "ntid.x":
        return _Pattern.ROUND
    if name.startswith(("tid.", "ntid.", "ctaid.", "nctaid.")):
        return _Pattern.SAME
    if not name.startswith("arith."):
        return None
    if name == "arith.constant":
        number = edit.constant_of(op.result)
        is_round = number is not None and number % limits.WARP_SIZE == 0
        return _Pattern.ROUND if is_round else _Pattern.SAME
    if name in _CASTS and edit.width(op.operands[0]) >= 8 and edit.width(op.result) >= 8:
        return operands[0]
    if all(each in _AGREED for each in operands):
        is_round = name == "arith.muli" and _Pattern.ROUND in operands
        return _Pattern.ROUND if is_round else _Pattern.SAME
    if name == "arith.addi" and set(operands) == {_Pattern.ROUND, _Pattern.COUNTING}:
        return _Pattern.COUNTING
    if name == "arith.cmpi" and operands == [_Pattern.COUNTING, _Pattern.ROUND]:
        return _Pattern.SAME if edit.predicate_of(op).endswith(("lt", "ge")) else None
    if name in ("arith.shrsi", "arith.shrui") and operands[0] is _Pattern.COUNTING:
        return _Pattern.SAME if (edit.constant_of(op.operands[1]) or 0) >= _LANE_BITS else None
    return None
