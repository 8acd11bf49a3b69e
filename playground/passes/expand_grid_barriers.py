"""The pass that builds the barrier of a whole grid from atomics.

The blocks count their arrivals in a hidden argument, two words that are zero at the launch:

    | 0 | a block has ended (1 bit) | arrivals so far (62 bits) |

Barriers use the two words in turn. So a quick block never changes the word that a slow one is
still reading, which would make the race detector see an order between them that need not hold.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from mlir import ir
from mlir.dialects import scf

from playground import dtypes
from playground.ir import attributes, edit, patterns
from playground.ir.control_flow import only_if
from playground.ir.pass_manager import Facts, Pass, Unchanged
from playground.language import allocation, checks, hooks, scope, threads
from playground.language.casts import cast, to_index
from playground.language.dialects import arith, memref
from playground.language.local_tensor import registers
from playground.language.values import Integer, Scalar, Value, as_scalar

WORDS = 2
_ENDED = 1 << 62
_FIX = "have every thread of the grid reach it: guard the work with an `if`, and do not `return`"


@dataclass(frozen=True)
class ExpandGridBarriers(Pass):
    """Makes one thread of each block add to a counter, and wait until every block has done so.

    The block's other threads wait for that one at a plain barrier. This works only if all the
    blocks run at once, so the launch is told to be *cooperative*, which promises that.
    """

    name = "expand-grid-barriers"

    def run(self, module: ir.Module, facts: Facts) -> Unchanged | None:
        kernel = edit.kernel_of(module)
        calls = patterns.matching(kernel, ["func.call"])
        if not (barriers := [op for op in calls if hooks.called(op) == hooks.GRID_BARRIER]):
            return Unchanged()
        entry = edit.body(kernel)
        ends = [*patterns.matching(kernel, ["nvvm.exit"]), edit.terminator(entry)]
        with scope.in_pass(entry):
            with ir.InsertionPoint.at_block_begin(entry), kernel.location:
                grid = _Grid(_add_argument(kernel))
            for op in barriers:
                with edit.before(op):
                    grid.wait()
                op.erase()
            for op in ends:
                with edit.before(op):
                    grid.leave()
        edit.function_named(kernel.operation.block, hooks.GRID_BARRIER).erase()
        facts.is_cooperative = True
        return None


def _add_argument(kernel: ir.OpView) -> Value:
    type_ = allocation.memref_type(dtypes.i64, [WORDS], allocation.GLOBAL)
    facts = [*edit.argument_facts(kernel), ir.DictAttr.get({})]
    named = ir.Location.name("grid_barrier", edit.current_location())
    words = edit.body(kernel).add_argument(type_, named)
    edit.retype(kernel, facts)
    return Value(words)


@contextmanager
def _in_first_thread() -> Iterator[None]:
    """The test of x stands alone, so that `yield-in-waits` sees that only one lane is waiting."""
    with only_if((threads.thread_id() == 0).ir):
        with only_if((threads.thread_id(1) + threads.thread_id(2) == 0).ir):
            yield


class _Grid:
    def __init__(self, words: Value) -> None:
        self._words = words
        self._passed = registers(1, dtypes.i64)  # How many grid barriers this thread has passed.
        self._passed[0] = 0

    def _update(self, kind: str, passed: Scalar, operand: Integer) -> Scalar:
        """An atomic on the word of the barrier that follows those passed."""
        value, place = cast(operand, dtypes.i64), [to_index(passed & 1)]
        op = memref.AtomicRMWOp(arith.AtomicRMWKind[kind], value, self._words, place)
        attributes.SAFE.set(op)
        return Scalar(op.result, dtypes.i64)

    def wait(self) -> None:
        present = threads.barrier_count(True)
        block = threads.block_dim(0) * threads.block_dim(1) * threads.block_dim(2)
        message = "only {0} of this block's {1} threads reached this grid barrier"
        checks.require(present == block, "barrier", message, _FIX, present, block)
        passed = as_scalar(self._passed[0])
        with _in_first_thread():
            blocks = threads.grid_dim(0) * threads.grid_dim(1) * threads.grid_dim(2)
            goal = ((passed >> 1) + 1) * blocks
            self._update("addi", passed, 1)
            arrivals = self._poll(passed, goal) & (_ENDED - 1)
            message = "another block has ended without reaching this grid barrier"
            checks.require(arrivals >= goal, "barrier", message, _FIX)
        threads.barrier()
        self._passed[0] = passed + 1

    def _poll(self, passed: Scalar, goal: Scalar) -> Scalar:
        """Read the word until it reaches the goal, as it also does once a block has ended."""
        word_type = edit.integer_type()
        loop = scf.WhileOp([word_type], [])
        with ir.InsertionPoint(loop.before.blocks.append()):
            word = self._update("addi", passed, 0)
            scf.condition((word < goal).ir, [word.ir])
        with ir.InsertionPoint(loop.after.blocks.append(word_type)):
            scf.yield_([])
        return Scalar(loop.results[0], dtypes.i64)

    def leave(self) -> None:
        """Tell any block that comes to a further barrier that it would wait for ever."""
        with _in_first_thread():
            self._update("ori", as_scalar(self._passed[0]), _ENDED)
