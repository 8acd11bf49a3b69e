"""Calls from a kernel to the run-time system, which each target implements in its own way."""

from __future__ import annotations

from collections.abc import Sequence

from mlir import ir
from mlir.dialects import func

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
# () -> i64. This thread's number, 1024 * block + thread, on a target that keeps count of it.
WHO = "pg_who"

CLAIM_SLOTS = 16


def call(name: str, operands: Sequence[ir.Value], results: Sequence[ir.Type] = ()) -> ir.OpView:
    """Call a hook, and declare it in the enclosing module if this is its first use."""
    op = func.CallOp(list(results), name, list(operands))
    module = op.operation
    while module.name not in ("gpu.module", "builtin.module"):
        module = module.parent
    body = module.regions[0].blocks[0]
    names = (other.attributes["sym_name"] for other in body if "sym_name" in other.attributes)
    if not any(symbol.value == name for symbol in names):
        signature = [operand.type for operand in operands], list(results)
        func.FuncOp(name, signature, visibility="private", ip=ir.InsertionPoint(body))
    return op


def called(op: ir.OpView | ir.Operation) -> str | None:
    """The name of the function that `op` calls, if it is a call."""
    return op.attributes["callee"].value if op.operation.name == "func.call" else None
