"""Real arrays that a fused function uses with its symbols. Each becomes an input of the graph."""

from __future__ import annotations

import numpy as np

from playground.errors import CompileError
from playground.frontend.declarations import Mismatch
from playground.fusion import memory
from playground.fusion.graph.builder import Builder, current_builder
from playground.fusion.graph.nodes import Value
from playground.language.values import describe


def capture(operand: object, role: str) -> Value:
    """The input for an array, such as a global that the function reads. `role` is for errors."""
    builder, key = current_builder(), id(operand)
    _keep_if_changed(builder, key)
    if key not in builder.captured:
        if not memory.is_array(operand):
            raise CompileError(
                f"{role} needs arrays and numbers, but got {describe(operand)}",
                "make an array with np.array(...)",
            )
        try:
            memory.require_plain(operand)
            found = memory.adopt(operand)
        except Mismatch as mismatch:
            raise CompileError(f"an array given to {role} {mismatch}", mismatch.fix) from None
        builder.captured[key] = operand, Value(found.type.dtype, found.shape, name="captured")
        if isinstance(operand, np.ndarray):
            builder.snapshots[key] = operand.copy("K")
    return builder.captured[key][1]


def keep_changed(builder: Builder) -> None:
    """Call this when the function has run. It may have written to an array after using it."""
    for key in list(builder.snapshots):
        _keep_if_changed(builder, key)
    builder.snapshots.clear()


def _keep_if_changed(builder: Builder, key: int) -> None:
    """If the array has changed since it was captured, the ops so far get its old elements."""
    if key not in builder.snapshots:
        return
    array, value = builder.captured[key]
    then, now = builder.snapshots[key], np.asarray(array)
    if (then.dtype, then.shape, then.tobytes()) != (now.dtype, now.shape, now.tobytes()):
        del builder.snapshots[key], builder.captured[key]
        builder.captured[id(then)] = then, value
