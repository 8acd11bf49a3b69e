"""How a pass fails: the exception that it raises, and the marking of the op at fault."""

from __future__ import annotations

from collections.abc import Sequence

from mlir import ir

from playground.ir import edit
from playground.ir.locations import spans_of
from playground.ir.stages import Stage
from playground.sources import Span

# The op at fault is printed as if it were called from a file of this name.
MARK = "pg.failed"


class Refusal(Exception):
    """A pass cannot compile an op. The host turns this into a CompileError on that op's line."""

    def __init__(self, message: str, fix: str, spans: Sequence[Span] = ()) -> None:
        super().__init__(message)
        self.message, self.fix, self.spans = message, fix, spans
        self.op: ir.OpView | None = None
        # If a user's pass is at fault: each of its functions, with a file name as the span's label.
        self.frames: Sequence[tuple[str, Span]] = ()
        self.stages: Sequence[Stage] = ()  # Up to and including the one that failed.

    @classmethod
    def at(cls, op: ir.OpView, message: str, fix: str) -> Refusal:
        refusal = cls(message, fix, spans_of(op.location))
        refusal.op = op
        return refusal


def diagnosis(error: edit.MLIRError) -> tuple[str, list[Span]]:
    """The message of MLIR's first diagnostic, and the source that it points at."""
    if not error.error_diagnostics:
        return str(error).strip(), []
    first = error.error_diagnostics[0]
    return first.message, spans_of(first.location)


def op_at(module: edit.Op, spans: Sequence[Span], message: str = "") -> ir.OpView | None:
    """An op that came from this source. If several did, one that the message names is chosen."""
    if not spans:
        return None
    ops = [op for op in edit.walk(module.operation) if spans_of(op.location) == list(spans)]
    named = [op for op in ops if f"'{edit.name(op)}'" in message]
    return next(iter(named or ops), None)


def print_marked(module: edit.Op, op: ir.OpView | None) -> str:
    """Print the module with `op` marked. If the IR is not valid, MLIR uses its generic form."""
    if op is not None and op.operation.attached:
        place, mark = op.location, ir.Location.file(MARK, 1, 1)
        if place.is_a_name():
            marked = ir.Location.callsite(place.child_loc, [mark])
            op.location = ir.Location.name(place.name_str, marked)
        else:
            op.location = ir.Location.callsite(place, [mark])
    return str(module.operation.get_asm(enable_debug_info=True, use_name_loc_as_prefix=True))
