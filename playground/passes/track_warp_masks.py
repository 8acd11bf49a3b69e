"""The pass that works out which lanes take part in each shuffle and vote."""

from __future__ import annotations

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import arith, llvm, nvvm

from playground.ir import edit, patterns
from playground.ir.control_flow import is_before_stop, static_trip_count
from playground.ir.pass_manager import Facts, Pass, Unchanged
from playground.language import allocation

WARP_OPS = tuple(f"nvvm.{name}.sync" for name in ("shfl", "vote", "match", "redux", "bar.warp"))
_WHOLE_WARP = -1


@dataclass(frozen=True)
class TrackWarpMasks(Pass):
    """Gives each shuffle, vote, match and reduction the mask of the lanes that reach it.

    The hardware waits for every lane in the mask, so naming one that took the other branch would
    hang. A ballot in front of each branch or loop iteration finds out which lanes enter.
    """

    name = "track-warp-masks"

    def run(self, module: ir.Module, facts: Facts) -> str | None:
        kernel = edit.kernel_of(module)
        if not patterns.matching(kernel, WARP_OPS):
            return Unchanged()
        _assign(edit.body(kernel), _WHOLE_WARP, edit.body(kernel))
        return None


def _mask_position(warp_op: ir.OpView) -> int:
    """Which of its operands is the mask."""
    return 1 if edit.name(warp_op) == "nvvm.redux.sync" else 0


def _wants_mask(op: ir.OpView) -> bool:
    if edit.name(op) not in WARP_OPS:
        return False
    return edit.constant_of(op.operands[_mask_position(op)]) == _WHOLE_WARP


def _ballot(mask: ir.Value | int, condition: ir.Value) -> ir.Value:
    lanes = edit.integer(mask, 32)
    return edit.as_value(nvvm.vote_sync(lanes.type, lanes, condition, nvvm.VoteSyncKind.ballot))


def _assign(block: ir.Block, mask: ir.Value | int, entry: ir.Block) -> None:
    """Give the warp ops in a block the mask of the lanes that run it."""
    for op in list(block):
        if _wants_mask(op) and isinstance(mask, ir.Value):
            op.operands[_mask_position(op)] = mask
        if not (op.regions and any(map(_wants_mask, edit.walk(op)))):
            continue
        if edit.name(op) == "scf.if":
            with edit.before(op):
                test = op.operands[0]
                sides = [test, arith.xori(test, edit.integer(1, 1))][: len(edit.blocks(op))]
                masks = [_ballot(mask, side) for side in sides]
            for inner, inner_mask in zip(edit.blocks(op), masks, strict=True):
                _assign(inner, inner_mask, entry)
        elif static_trip_count(op) is not None:
            _assign(edit.body(op), mask, entry)
        else:
            _assign_in_loop(op, mask, entry)


def _assign_in_loop(loop: ir.OpView, mask: ir.Value | int, entry: ir.Block) -> None:
    """Lanes leave a loop at different times, so its mask is a variable that narrows as they do."""
    word = edit.integer_type(32)
    with ir.InsertionPoint.at_block_begin(entry), loop.location:
        variable = llvm.alloca(edit.pointer_type(allocation.REGISTERS), edit.integer(1), word)
    counted = edit.name(loop) == "scf.for"
    with edit.before(loop):
        if counted:
            mask = _ballot(mask, is_before_stop(loop, loop.operands[0]))
        llvm.store(edit.integer(mask, 32), variable)
    for block in edit.blocks(loop):
        with ir.InsertionPoint.at_block_begin(block), loop.location:
            present = llvm.load(word, variable)
        _assign(block, present, entry)
        end = edit.terminator(block)
        with edit.before(end):
            if counted:
                following = arith.addi(block.arguments[0], loop.operands[2])
                llvm.store(_ballot(present, is_before_stop(loop, following)), variable)
            elif edit.name(end) == "scf.condition":
                llvm.store(_ballot(present, end.operands[0]), variable)
