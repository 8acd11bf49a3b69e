"""Links scheduler.mlir into a kernel, and writes the parts of it that depend on the kernel."""

from __future__ import annotations

from functools import partial

from mlir import ir
from mlir.dialects import arith, func

from playground.backends.cpu import records
from playground.backends.cpu.passes.lanes import branch
from playground.ir import edit
from playground.passes.link_status import link

GANG, ENTRY = "pg_gang", "pg_run"
PARAMETERS = "plan arguments shared frame registers core fuel place state block".split()
PARAMETERS += ["ctaid.x", "ctaid.y", "ctaid.z"]
# Code that follows two barriers is compiled for each. Past this many, they share one sweep.
_MOST_SWEEPS = 6


def _define(block: ir.Block, name: str, parameters: list[str]) -> ir.OpView:
    function = edit.function_named(block, name)
    function.add_entry_block([ir.Location.name(each, ir.Location.current) for each in parameters])
    function.attributes["llvm.linkage"] = ir.Attribute.parse("#llvm.linkage<internal>")
    function.attributes["passthrough"] = ir.ArrayAttr.get([ir.StringAttr.get("alwaysinline")])
    return function


def link_scheduler(block: ir.Block, argument_count: int) -> ir.Block:
    """Returns the empty body of the gang's function."""
    link(__package__, "scheduler.mlir", None, block)
    unaliased, plain = {"llvm.noalias": ir.UnitAttr.get()}, ir.DictAttr.get({})
    gang = _define(block, GANG, PARAMETERS)
    gang.arg_attrs = [
        ir.DictAttr.get(unaliased)
        if str(each.type).startswith("!llvm") and name != "core"
        else plain
        for name, each in zip(PARAMETERS, gang.arguments, strict=True)
    ]
    # Told that they can always be read, LLVM loads from these records once, not for each gang.
    sizes = (
        ir.IntegerAttr.get(edit.integer_type(), n)
        for n in (records.PLAN_BYTES, 8 * argument_count or 8)
    )
    readable = [ir.DictAttr.get(unaliased | {"llvm.dereferenceable": size}) for size in sizes]
    edit.function_named(block, ENTRY).arg_attrs = [*readable, plain, plain]
    return edit.body(gang)


def write_round(block: ir.Block, barriers: int) -> None:
    names = ["plan", "arguments", "core", "fuel", "block", "parity", "states"]
    body = edit.body(_define(block, "pg_round", names))
    *common, states = body.arguments

    def sweep(state: int) -> list[ir.Value]:
        return [func.call([states.type], "pg_sweep", [*common, edit.integer(state, 32)])]

    with ir.InsertionPoint(body):
        reached = none = edit.integer(0, 32)
        if barriers > _MOST_SWEEPS:
            func.return_(sweep(-1))
            return
        for state in range(1, barriers + 1):
            bit = arith.andi(states, edit.integer(1 << state, 32))
            waiting = arith.cmpi(arith.CmpIPredicate.ne, bit, none)
            (more,) = branch(waiting, [none.type], partial(sweep, state), lambda: [none])
            reached = arith.ori(reached, more)
        func.return_([reached])
