"""Source positions and variables' names, in the form that MLIR carries them."""

from __future__ import annotations

from mlir import ir

from playground.ir import attributes
from playground.sources import Span


def location_of(span: Span, caller: ir.Location | None = None) -> ir.Location:
    here = ir.Location.file(span.label, span.line, span.start + 1, span.line, span.end + 1)
    return here if caller is None else ir.Location.callsite(here, [caller])


def spans_of(location: ir.Location) -> list[Span]:
    """The source of an op, followed by each call that it was inlined through."""
    if location.is_a_name():
        return spans_of(location.child_loc)
    if location.is_a_callsite():
        return spans_of(location.callee) + spans_of(location.caller)
    if location.is_a_fused():
        return next(filter(None, map(spans_of, location.locations)), [])
    if location.is_a_file():
        start, end = location.start_col - 1, location.end_col - 1
        return [Span(location.filename, location.start_line, start, end)]
    return []


def name_of(value: ir.Value) -> str | None:
    """The Python variable that a value was assigned to."""
    location = value.location
    return str(location.name_str) if location.is_a_name() else None


def tensor_name(access: ir.OpView, memref: ir.Value) -> str:
    """What the user calls the tensor that `access` touches."""
    return attributes.TENSOR.get(access) or name_of(memref) or "the tensor"
