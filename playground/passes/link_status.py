"""The pass that connects checks and prints to the record that the host reads."""

from __future__ import annotations

from dataclasses import dataclass
from importlib import resources

from mlir import ir
from mlir.dialects import arith, func, llvm

from playground import limits
from playground.ir import edit
from playground.ir.pass_manager import Facts, Pass
from playground.language import allocation, hooks
from playground.passes.lower_ids import special_register

SHOULD_STOP = "pg_should_stop"


def link(package: str, filename: str, names: set[str] | None, block: ir.Block) -> None:
    """Copy functions, or all, from one of our `.mlir` files, in place of any declarations."""
    for op in list(block):
        if edit.name(op) == "func.func" and op.name.value in (names or ()):
            op.erase()
    library = ir.Module.parse(resources.files(package).joinpath(filename).read_text())
    for function in library.body:
        if names is None or function.name.value in names:
            copy = function.operation.clone(ip=ir.InsertionPoint(block))
            if copy.attributes.get("sym_visibility") and edit.blocks(copy):
                # LLVM drops an internal function once it is inlined, and compiles others twice.
                copy.attributes["llvm.linkage"] = ir.Attribute.parse("#llvm.linkage<internal>")
            # They have no Python of their own, so they are put down to the kernel's first line.
            for op in (copy, *edit.walk(copy)):
                op.location = ir.Location.current
                for argument in (each for inner in edit.blocks(op) for each in inner.arguments):
                    argument.set_location(ir.Location.current)


@dataclass(frozen=True)
class LinkStatus(Pass):
    """Adds a hidden argument, the status record, and the functions that write to it.

    A failed check or a `print` leaves numbers there. The host makes text of them after the launch.
    """

    name = "link-status"
    looks_for = ("@pg_",)
    has_who: bool = False  # Whether the target implements that hook.

    def run(self, module: ir.Module, facts: Facts) -> None:
        kernel = edit.kernel_of(module)
        known = (hooks.FAIL, hooks.EMIT, hooks.CLAIM, hooks.POLL)
        calls = [op for op in edit.find(kernel, {"func.call"}) if hooks.called(op) in known]
        if not calls:
            return
        facts.has_status = True
        entry = edit.body(kernel)
        named = ir.Location.name("status", ir.Location.current)
        status = entry.add_argument(llvm.PointerType.get(allocation.GLOBAL), named)
        edit.retype(kernel, [*edit.argument_facts(kernel), ir.DictAttr.get({})])
        with ir.InsertionPoint.at_block_begin(entry):
            if self.has_who:
                who = hooks.call(hooks.WHO, [], [edit.integer_type()]).result
            else:
                block = arith.muli(_linear("ctaid"), edit.integer(limits.BLOCK_THREADS))
                who = arith.addi(block, _linear("tid"))
            who.owner.location = ir.Location.name("who", named.child_loc)
        names = {hooks.called(op) or "" for op in calls} - {hooks.POLL}
        for op in calls:
            if (callee := hooks.called(op)) in names:
                with edit.before(op):
                    types = [result.type for result in op.results]
                    edit.replace(
                        op, func.CallOp(types, callee, [*op.operands, who, status]).results
                    )
        if any(hooks.called(op) == hooks.POLL for op in edit.find(kernel, {"func.call"})):
            names.add(SHOULD_STOP)
        link(__package__, "status.mlir", names, kernel.operation.block)


def _linear(register: str) -> ir.Value:
    x, y, z = (special_register(f"{register}.{axis}") for axis in "xyz")
    width, height = (special_register(f"n{register}.{axis}") for axis in "xy")
    return arith.addi(x, arith.muli(width, arith.addi(y, arith.muli(height, z))))
