"""The pass that gives a GPU thread its way of noticing the stop flag."""

from __future__ import annotations

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import arith, func, llvm, nvvm, scf

from playground.ir import edit
from playground.ir.pass_manager import Facts, Pass
from playground.language import allocation, hooks
from playground.passes.link_status import SHOULD_STOP

_TURNS_PER_LOOK = 256


@dataclass(frozen=True)
class LowerPolls(Pass):
    """Makes a thread read the stop flag once in 256 loop turns, and exit if it is set.

    The flag is in device memory, hundreds of cycles away, so a thread counts turns in a register.
    A tile kernel's threads vote on what they read, so that they all leave together.
    """

    name = "lower-polls"
    looks_for = (hooks.POLL,)
    together: bool = False

    def run(self, module: ir.Module, facts: Facts) -> None:
        kernel = edit.kernel_of(module)
        polls = [op for op in edit.find(kernel, {"func.call"}) if hooks.called(op) == hooks.POLL]
        if not polls:
            return
        entry, word = edit.body(kernel), edit.integer_type(32)
        status = list(entry.arguments)[-1]
        with ir.InsertionPoint.at_block_begin(entry):
            turns = llvm.alloca(llvm.PointerType.get(allocation.REGISTERS), edit.integer(1), word)
            llvm.store(edit.integer(0, 32), turns)
        for op in polls:
            with edit.before(op):
                count = arith.addi(llvm.load(word, turns), edit.integer(1, 32))
                llvm.store(count, turns)
                phase = arith.andi(count, edit.integer(_TURNS_PER_LOOK - 1, 32))
                due = scf.IfOp(arith.cmpi(arith.CmpIPredicate.eq, phase, edit.integer(0, 32)))
                with ir.InsertionPoint(due.then_block):
                    stop = func.call([edit.integer_type(1)], SHOULD_STOP, [status])
                    stop = _anyone(stop) if self.together else stop
                    with ir.InsertionPoint(scf.IfOp(stop).then_block):
                        nvvm.exit()
                        scf.yield_([])
                    scf.yield_([])
            op.erase()


def _anyone(test: ir.Value) -> ir.Value:
    """A barrier that also tells every thread whether the test held in any of them."""
    word = edit.integer_type(32)
    any_of = ir.Attribute.parse("#nvvm.reduction<or>")
    votes = nvvm.barrier(word, reduction_op=any_of, reduction_predicate=arith.extui(word, test))
    return arith.cmpi(arith.CmpIPredicate.ne, votes, edit.integer(0, 32))
