"""The pass that lets an endless loop be stopped."""

from __future__ import annotations

from dataclasses import dataclass

from mlir import ir

from playground.ir import edit
from playground.ir.pass_manager import Facts, Pass
from playground.language import hooks

# A nest of loops with at most this many turns in all is over too soon to matter.
_SHORT = 256


@dataclass(frozen=True)
class InsertPolls(Pass):
    """Makes each loop that may run long look at a stop flag.

    The host sets the flag on Interrupt, and a thread sets it when a check fails. Nothing else can
    end a kernel that loops for ever.
    """

    name = "insert-polls"
    looks_for = ("scf.for", "scf.while")

    def run(self, module: ir.Module, facts: Facts) -> None:
        _turns_between_polls(edit.kernel_of(module))


def static_trip_count(loop: ir.OpView) -> int | None:
    if edit.name(loop) != "scf.for":
        return None
    start, stop, step = (edit.constant_of(bound) for bound in list(loop.operands)[:3])
    if start is None or stop is None or not step:
        return None
    return max(0, -((start - stop) // step))


def _turns_between_polls(op: ir.OpView) -> int:
    inner = [_turns_between_polls(each) for b in edit.blocks(op) for each in b if each.regions]
    turns = max([1, *inner])
    if edit.name(op) not in ("scf.for", "scf.while") or "pg.safe" in op.attributes:
        return turns
    trips = static_trip_count(op)
    if trips is not None and trips * turns <= _SHORT:
        return trips * turns
    with ir.InsertionPoint.at_block_begin(edit.blocks(op)[-1]), op.location:
        hooks.call(hooks.POLL, [])
    return 1
