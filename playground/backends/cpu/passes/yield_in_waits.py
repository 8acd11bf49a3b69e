"""The pass that finds the loops in which a thread may be waiting for another thread."""

from __future__ import annotations

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import arith

from playground.backends.cpu.passes.retry_loops import ATOMICS, is_retry_loop
from playground.ir import attributes, edit, patterns
from playground.ir.control_flow import BRANCHES_AND_LOOPS, LOOPS, carried
from playground.ir.pass_manager import Facts, Pass, Unchanged
from playground.language import hooks
from playground.passes.insert_checks import MEMREF_OPERAND

_LOADS = ("memref.load", "vector.load", "llvm.load")
_STORES = ("memref.store", "vector.store", "llvm.store")


@dataclass(frozen=True)
class YieldInWaits(Pass):
    """Lets other threads run after each iteration of a loop that may be waiting for one of them.

    That is a loop whose end depends on what an atomic returns, as a lock's does. Two such kinds
    never wait: a compare-and-swap that is retried, and a loop that draws work from a counter. If
    the thread that is waited for could be a neighbouring lane, the threads are to be kept apart.
    """

    name = "yield-in-waits"

    def run(self, module: ir.Module, facts: Facts) -> str:
        kernel = edit.kernel_of(module)
        loops, polls = [], []
        for loop in patterns.matching(kernel, ["scf.while"]):
            reads = [
                op for op in edit.walk(loop) if _synchronizes(op) and not _draws_ticket(op, kernel)
            ]
            if reads and _steers(reads, loop) and not is_retry_loop(loop):
                loops.append(loop)
                polls += reads
        if not loops:
            return Unchanged()
        for loop in loops:
            with ir.InsertionPoint(edit.terminator(edit.blocks(loop)[1])), loop.location:
                hooks.call(hooks.YIELD, [])
        if any(_holds_back_a_release(loop, polls, kernel) for loop in loops):
            attributes.THREADS_APART.set(kernel)
        return f"{len(loops)} loops may wait"


def _holds_back_a_release(loop: ir.OpView, polls: list[ir.OpView], kernel: ir.OpView) -> bool:
    """Whether a lane that stands still until this loop ends may later write what is polled."""
    ops, outers = edit.walk(kernel), [edit.parent(loop)]
    while outers[-1] != kernel:
        outers.append(edit.parent(outers[-1]))
    start = ops.index(loop)
    ahead = ops[start + 1 + len(edit.walk(loop)) :]
    if any(edit.name(outer) in LOOPS for outer in outers):
        ahead = ops
    elif len(outers) > 1:  # Branches may yet be merged, and their sides swapped.
        ahead += ops[:start]
    writes = [
        op for op in ahead if edit.name(op) in (*ATOMICS, *_STORES) and _amount_added(op) != 0
    ]
    return any(_may_overlap(write, poll) for write in writes for poll in polls)


def _synchronizes(op: ir.OpView) -> bool:
    """Whether an op can see what another thread has written, with no barrier between them."""
    if edit.name(op) == "llvm.load":
        return "volatile_" in op.attributes or bool(edit.int_attr(op, "ordering"))
    return edit.name(op) in ATOMICS and edit.is_used(op.result)


def _draws_ticket(atomic: ir.OpView, kernel: ir.OpView) -> bool:
    """Whether every atomic on this tensor adds the same amount, which is not zero.

    Whatever other threads could do to such a counter, this thread does by itself as it loops.
    """
    amount = _amount_added(atomic)
    others = (op for op in patterns.matching(kernel, ATOMICS) if _may_overlap(op, atomic))
    return bool(amount) and all(_amount_added(op) == amount for op in others)


def _amount_added(atomic: ir.OpView) -> int | str | None:
    """The constant that an atomic adds, or "block_dim" if it adds that."""
    if edit.name(atomic) != "memref.atomic_rmw":
        return None
    if edit.int_attr(atomic, "kind") != arith.AtomicRMWKind.addi:
        return None
    amount = atomic.operands[0]
    while edit.producer(amount) in ("arith.trunci", "arith.index_cast"):
        amount = amount.owner.operands[0]
    return "block_dim" if edit.producer(amount) == "gpu.block_dim" else edit.constant_of(amount)


def _may_overlap(a: ir.OpView, b: ir.OpView) -> bool:
    first, second = _allocation(a), _allocation(b)
    return first is None or second is None or bool(first == second)


def _allocation(access: ir.OpView) -> ir.Value | None:
    """The argument or the buffer that an op accesses, or None if that is not known."""
    if edit.name(access) not in MEMREF_OPERAND:
        return None
    tensor = access.operands[MEMREF_OPERAND[edit.name(access)]]
    while edit.producer(tensor) in ("memref.subview", "memref.cast"):
        tensor = tensor.owner.operands[0]
    is_allocated = edit.producer(tensor) in ("memref.alloc", "memref.alloca")
    return tensor if is_allocated or edit.is_argument(tensor) else None


def _steers(reads: list[ir.OpView], loop: ir.OpView) -> bool:
    """Whether the loop's test depends on these ops: through values, branches or memory."""
    variables = {
        source: variable.values
        for op in edit.find(loop, BRANCHES_AND_LOOPS)
        for variable in carried(op)
        for source in variable.sources
    }
    inside = set(edit.walk(loop))
    loads = edit.find(loop, _LOADS)
    ops, values = list(reads), list[ir.Value]()
    seen: set[ir.OpView | ir.Value] = set()
    while ops or values:
        if ops and (op := ops.pop()) not in seen:
            if op == loop:
                return True
            seen.add(op)
            values += op.results
            ops += edit.find(op, _STORES)
            if edit.name(op) in _STORES:
                ops += [load for load in loads if _may_overlap(load, op)]
        if values and (value := values.pop()) not in seen:
            seen.add(value)
            for use in value.uses:
                if (use.owner, use.operand_number) in variables:
                    values += variables[use.owner, use.operand_number]
                elif edit.name(use.owner) == "scf.condition":
                    ops.append(edit.parent(use.owner))
                elif use.owner in inside:
                    ops.append(use.owner)
    return False
