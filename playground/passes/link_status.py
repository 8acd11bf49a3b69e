"""The pass that connects checks and prints to the record that the host reads."""

from __future__ import annotations

from dataclasses import dataclass
from importlib import resources

from mlir import ir
from mlir.dialects import arith, func

from playground import limits
from playground.ir import edit, patterns
from playground.ir.pass_manager import Facts, Pass, Unchanged
from playground.language import allocation, hooks
from playground.passes.lower_ids import special_register

SHOULD_STOP = "pg_should_stop"
_STOP_IN = "pg_stop_in"


def record_stop(poll: ir.OpView, status: ir.Value, facts: Facts) -> None:
    """Build the call by which a thread tells the host that it is leaving the loop of this poll."""
    site = facts.add_site(poll, "interrupt", message="", fix="")
    func.call([], _STOP_IN, [edit.integer(site + 1), status])


def link(package: str, filename: str, names: set[str] | None, block: ir.Block) -> None:
    """Copy the named functions from one of our `.mlir` files, in place of their declarations.

    If `names` is None, every function in the file is copied.
    """
    for op in list(block):
        if edit.name(op) == "func.func" and edit.str_attr(op, "sym_name") in (names or ()):
            op.erase()
    library = ir.Module.parse(resources.files(package).joinpath(filename).read_text())
    for function in library.body:
        if names is None or edit.str_attr(function, "sym_name") in names:
            copy = function.operation.clone(ip=ir.InsertionPoint(block))
            if "sym_visibility" in copy.attributes and edit.blocks(copy):
                # LLVM drops an internal function once it is inlined, and compiles others twice.
                copy.attributes["llvm.linkage"] = ir.Attribute.parse("#llvm.linkage<internal>")
            # These functions have no Python source, so they take the kernel's first line.
            here = edit.current_location()
            for inner in (copy.opview, *edit.walk(copy)):
                inner.location = here
                for argument in edit.block_arguments(inner):
                    argument.set_location(here)


@dataclass(frozen=True)
class LinkStatus(Pass):
    """Adds a hidden argument, the status record, and the functions that write to it.

    A failed check or a `print` leaves numbers there. The host makes text of them after the launch.
    """

    name = "link-status"
    # Whether the target implements `hooks.WHO`. If not, special registers give the thread's number.
    has_who: bool = False

    def run(self, module: ir.Module, facts: Facts) -> Unchanged | None:
        kernel = edit.kernel_of(module)
        called = {hooks.called(op) for op in patterns.matching(kernel, ["func.call"])}
        names = {name for name in (hooks.FAIL, hooks.EMIT, hooks.CLAIM) if name in called}
        if not names and hooks.POLL not in called:
            return Unchanged()
        facts.has_status = True
        entry = edit.body(kernel)
        named = ir.Location.name("status", edit.current_location())
        status = entry.add_argument(edit.pointer_type(allocation.GLOBAL), named)
        edit.retype(kernel, [*edit.argument_facts(kernel), ir.DictAttr.get({})])
        hidden: list[ir.Value] = [status]
        if self.has_who:
            with ir.InsertionPoint.at_block_begin(entry):
                who = hooks.call(hooks.WHO, [], [edit.integer_type()]).result
            who.owner.location = ir.Location.name("who", named.child_loc)
            hidden.insert(0, who)

        def pass_record(op: ir.OpView) -> list[ir.Value] | None:
            if (callee := hooks.called(op)) not in names:
                return None
            types = [result.type for result in op.results]
            return list(func.CallOp(types, callee, [*op.operands, *hidden]).results)

        patterns.rewrite(kernel, ["func.call"], pass_record)
        polling = {SHOULD_STOP, _STOP_IN} if hooks.POLL in called else set()
        link(__package__, "status.mlir", names | polling, kernel.operation.block)
        if not self.has_who:
            for name in sorted(names):
                _compute_who(edit.function_named(kernel.operation.block, name))
        return None


def _compute_who(function: ir.OpView) -> None:
    """Make a hook work out the thread's number, so that threads which never call it do not."""
    body = edit.body(function)
    position = len(body.arguments) - 2
    with ir.InsertionPoint.at_block_begin(body):
        block = arith.muli(_linear("ctaid"), edit.integer(limits.BLOCK_THREADS))
        body.arguments[position].replace_all_uses_with(arith.addi(block, _linear("tid")))
    body.erase_argument(position)
    results = ir.FunctionType(edit.type_attr(function, "function_type")).results
    signature = ir.FunctionType.get([argument.type for argument in body.arguments], results)
    function.attributes["function_type"] = ir.TypeAttr.get(signature)


def _linear(register: str) -> ir.Value:
    """The ids in "tid" or "ctaid" as one number, in which x varies fastest."""
    x, y, z = (special_register(f"{register}.{axis}") for axis in "xyz")
    width, height = (special_register(f"n{register}.{axis}") for axis in "xy")
    return edit.as_value(arith.addi(x, arith.muli(width, arith.addi(y, arith.muli(height, z)))))
