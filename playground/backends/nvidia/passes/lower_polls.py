"""The pass that makes a GPU thread notice the stop flag, which Interrupt sets."""

from __future__ import annotations

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import arith, func, nvvm

from playground.backends.nvidia.thread_ir import Int, Variable, when
from playground.backends.nvidia.tiles import exits, tensor_memory
from playground.ir import attributes, edit, patterns
from playground.ir.pass_manager import Facts, Pass, Unchanged
from playground.language import hooks
from playground.passes.link_status import SHOULD_STOP, record_stop

ITERATIONS_PER_READ = 256


@dataclass(frozen=True)
class LowerPolls(Pass):
    """Makes a thread read the stop flag once in 256 loop iterations, and exit if it is set.

    The flag is in device memory, hundreds of cycles away, so a thread counts in a register.
    A tile kernel's threads vote on what they read, so that they all leave together.
    """

    name = "lower-polls"
    together: bool = False

    def run(self, module: ir.Module, facts: Facts) -> str | None:
        kernel = edit.kernel_of(module)
        calls = patterns.matching(kernel, {"func.call"})
        if not (polls := [op for op in calls if hooks.called(op) == hooks.POLL]):
            return Unchanged()
        iterations, status = Variable(kernel, "polls"), list(edit.body(kernel).arguments)[-1]
        copies = exits.copies_in(kernel)
        for op in polls:
            with edit.before(op):
                with when(None if attributes.AT_ONCE.is_on(op) else _count(iterations)):
                    stop = Int(func.call([edit.integer_type(1)], SHOULD_STOP, [status]))
                    with when(_anyone(stop) if self.together else stop):
                        record_stop(op, status, facts)
                        exits.wait_for(copies)
                        if self.together:
                            tensor_memory.free_as_at_the_end(kernel)
                        nvvm.exit()
            op.erase()
        return None


def _count(iterations: Variable) -> Int:
    """Count one more iteration, and say whether it is time to read the flag."""
    count = iterations.get() + 1
    iterations.set(count)
    return (count & (ITERATIONS_PER_READ - 1)).compare("eq", 0)


def _anyone(test: Int) -> Int:
    """A barrier that also tells every thread whether the test held in any of them."""
    word = edit.integer_type(32)
    any_of = ir.Attribute.parse("#nvvm.reduction<or>")
    vote = arith.extui(word, test.value)
    votes = nvvm.barrier(word, reduction_op=any_of, reduction_predicate=vote)
    return Int(votes).compare("ne", 0)
