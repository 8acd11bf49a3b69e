"""Finds the op that a pass failed on, and prints the IR so that a reader can find it too."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from mlir import ir

from playground.ir import edit
from playground.ir.locations import spans_of
from playground.sources import Span

# Stands for a function's label in the location of the op at fault.
MARK = "pg.failed"


def diagnosis(error: ir.MLIRError) -> tuple[str, list[Span]]:
    """MLIR's first complaint, and where it points."""
    for first in error.error_diagnostics:
        return first.message, spans_of(first.location)
    return str(error).strip(), []


def op_at(root: Any, spans: Sequence[Span], message: str = "") -> ir.OpView | None:
    """Many ops share one piece of source, so prefer one that the message names."""
    ops = [op for op in edit.walk(root.operation) if spans and spans_of(op.location) == list(spans)]
    named = [op for op in ops if f"'{edit.name(op)}'" in message]
    return next(iter(named or ops), None)


def print_marked(root: Any, op: ir.OpView | None) -> str:
    """IR that may not be valid, which MLIR then prints in its generic form."""
    if op is not None and op.operation.attached:
        place, mark = op.location, ir.Location.file(MARK, 1, 1)
        if place.is_a_name():
            op.location = ir.Location.name(
                place.name_str, ir.Location.callsite(place.child_loc, [mark])
            )
        else:
            op.location = ir.Location.callsite(place, [mark])
    text: str = root.operation.get_asm(enable_debug_info=True, use_name_loc_as_prefix=True)
    return text
