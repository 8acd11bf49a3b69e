"""Calls from a kernel to the run-time system, which each target implements in its own way."""

from __future__ import annotations

from collections.abc import Sequence

from mlir import ir
from mlir.dialects import func

from playground.ir import attributes, edit

# Each comment starts with the hook's parameters.
# (condition, a, b). A rule that must hold. `insert-checks` turns it into a test and a FAIL.
REQUIRE = "pg_require"
# (site, a, b). This thread broke the rule that `site` numbers; a and b go into the message.
FAIL = "pg_fail"
# (tag, bits). Appends to the print log. A tag above 0 starts message `tag - 1`; tag 0 adds a value.
EMIT = "pg_emit"
# (slot) -> i1. True unless a thread with a lower number has claimed the slot.
CLAIM = "pg_claim"
# (). Ends the thread if another has failed or the user has interrupted.
POLL = "pg_poll"
# (). Waits for the whole grid. `expand-grid-barriers` builds it from atomics.
GRID_BARRIER = "pg_grid_barrier"
# (). Lets other threads run, on a target where they take turns.
YIELD = "pg_yield"
# () -> i64. This thread's number, 1024 * block + thread, on a target that keeps count of it.
WHO = "pg_who"
# () -> i64. The size of the block's pool of shared memory, on the cpu target.
SHARED_BYTES = "pg_shared_bytes"
# (tile) -> tile. Sorts each row of signed integers. The tile's type follows this in the name.
SORT = "pg_sort"

CLAIM_SLOTS = 16


def call(name: str, operands: Sequence[ir.Value], results: Sequence[ir.Type] = ()) -> ir.OpView:
    """Call a hook, and declare it in the enclosing module if this is its first use."""
    op = func.CallOp(list(results), name, list(operands))
    module = edit.parent(op)
    while edit.name(module) not in ("gpu.module", "builtin.module"):
        module = edit.parent(module)
    body = edit.body(module)
    symbols = (edit.str_attr(other, "sym_name") for other in body if "sym_name" in other.attributes)
    if name not in symbols:
        signature = ir.FunctionType.get([operand.type for operand in operands], list(results))
        declaration = func.FuncOp(name, signature, ip=ir.InsertionPoint(body))
        declaration.attributes["sym_visibility"] = ir.StringAttr.get("private")
    return op


def require(operands: Sequence[ir.Value], kind: str, message: str, fix: str) -> None:
    """Call REQUIRE, with the texts of the error that it raises."""
    op = call(REQUIRE, operands)
    attributes.ERROR_KIND.set(op, kind)
    attributes.ERROR_MESSAGE.set(op, message)
    attributes.ERROR_FIX.set(op, fix)


def called(op: ir.OpView | ir.Operation) -> str | None:
    """The name of the function that `op` calls, if it is a call."""
    return edit.str_attr(op, "callee") if edit.name(op) == "func.call" else None


def is_sort(op: ir.OpView) -> bool:
    return (called(op) or "").startswith(SORT)


def erase_sort_declarations(module: ir.Module) -> None:
    """For a target to call once it has replaced each call of SORT by its own code."""
    for function in edit.find(module.operation, {"func.func"}):
        if edit.str_attr(function, "sym_name").startswith(SORT):
            function.erase()
