"""The pass that finds the loops in which a thread may be waiting for another thread."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile

from mlir import ir
from mlir.dialects import arith

from playground.backends.cpu.gangs import GangShape
from playground.backends.cpu.passes.retry_loops import ATOMICS, is_retry_loop
from playground.ir import attributes, edit, patterns
from playground.ir.control_flow import BRANCHES_AND_LOOPS, LOOPS, values_assigned
from playground.ir.pass_manager import Facts, Pass, Unchanged
from playground.language import hooks
from playground.passes.insert_checks import MEMREF_OPERAND

_LOADS = ("memref.load", "vector.load", "llvm.load")
_STORES = ("memref.store", "vector.store", "llvm.store")
_WRITES = (*_STORES, *ATOMICS)


@dataclass(frozen=True)
class YieldInWaits(Pass):
    """Lets other threads run after each iteration of a loop that may be waiting for one of them.

    That is a loop whose end depends on what an atomic returns, as a lock's does. Two such kinds
    never wait: a compare-and-swap that is retried, and a loop that draws work from a counter. If
    the thread that is waited for could be a neighbouring lane, the threads are to be kept apart.
    """

    name = "yield-in-waits"
    gang: GangShape

    def run(self, module: ir.Module, facts: Facts) -> str:
        kernel = edit.kernel_of(module)
        loops, polls = [], []
        for loop in patterns.matching(kernel, ["scf.while"]):
            if reads := _polls_of(loop, kernel):
                loops.append(loop)
                polls += reads
        if not loops:
            return Unchanged()
        for loop in loops:
            with ir.InsertionPoint(edit.terminator(edit.blocks(loop)[1])), loop.location:
                hooks.call(hooks.YIELD, [])
        writes = {write for loop in loops for write in _held_back(loop, self.gang)}
        if any(_may_release(write, poll) for write in writes for poll in polls):
            attributes.THREADS_APART.set(kernel)
        return f"{len(loops)} loops may wait"


def _polls_of(loop: ir.OpView, kernel: ir.OpView) -> list[ir.OpView]:
    """The reads by which a loop may be waiting for another thread, or none if it cannot be."""
    reads = [op for op in edit.walk(loop) if _synchronizes(op)]
    if not reads:
        return []
    sources = [*edit.body(loop).arguments, *reads, *edit.find(loop, _WRITES)]
    changing = _dependents(loop, sources)
    if loop not in changing:  # Only a failed check can end it.
        return reads
    # A ticket soon passes a fixed limit, but it may never catch up with one that moves.
    mixtures = [op for op in edit.walk(loop) if _mixes(op, changing)]
    if loop not in _dependents(loop, mixtures):
        reads = [op for op in reads if not _draws_ticket(op, kernel)]
    if loop not in _dependents(loop, reads):
        return []
    return reads if _keeps_changing(loop, reads) or not is_retry_loop(loop) else []


def _mixes(op: ir.OpView, changing: set[ir.OpView | ir.Value]) -> bool:
    """Whether an op does arithmetic on two of these numbers, or compares them."""
    numbers = [
        each for each in op.operands if each in changing and each.type != edit.integer_type(1)
    ]
    return (
        edit.name(op).startswith("arith.") and edit.name(op) != "arith.select" and len(numbers) > 1
    )


def _keeps_changing(loop: ir.OpView, reads: list[ir.OpView]) -> bool:
    """Whether a loop's own atomics may change what it reads for ever, as a maximum cannot."""
    return any(
        _kind(op) in ("addi", "addf", "xori") and _amount_added(op) != 0 and _may_overlap(op, read)
        for op in edit.find(loop, ATOMICS)
        for read in reads
    )


def _held_back(loop: ir.OpView, gang: GangShape) -> list[ir.OpView]:
    """The writes that lanes cannot make until this loop ends, though threads on their own could.

    No thread could go past the next barrier.
    """
    if any(_is_barrier(op) for block in edit.blocks(loop) for op in block):
        return []
    held: list[ir.OpView] = []
    op = loop
    while edit.name(op) != "gpu.func":
        block, outer = op.operation.block, edit.parent(op)
        ops = list(block)
        earlier, later = ops[: ops.index(op)], ops[ops.index(op) + 1 :]
        held += _up_to_barrier(later)
        if edit.name(op) == "scf.if":  # Branches may yet be merged, and their sides swapped.
            held += _up_to_barrier(earlier[::-1])
        if any(map(_is_barrier, later)):
            break
        if edit.name(outer) in LOOPS:
            held.append(outer)
        elif edit.name(outer) == "scf.if":
            if block == edit.body(outer) and _picks_one_lane(outer.operands[0], gang):
                held = []
            held += [each for side in edit.blocks(outer) if side != block for each in side]
        op = outer
    return [write for op in held for write in edit.find(op, _WRITES) if _amount_added(write) != 0]


def _is_barrier(op: ir.OpView) -> bool:
    return edit.name(op) == "gpu.barrier"


def _up_to_barrier(ops: list[ir.OpView]) -> list[ir.OpView]:
    return list(takewhile(lambda op: not _is_barrier(op), ops))


def _picks_one_lane(test: ir.Value, gang: GangShape) -> bool:
    """Whether a test is like `thread_id() == 0`, or `thread_id() == block_dim() - 1 and ...`."""
    op = edit.defining_op(test)
    if op is None or gang.order == "linear":
        return False
    if edit.name(op) == "scf.if":
        otherwise = edit.terminator(edit.blocks(op)[1]).operands[ir.OpResult(test).result_number]
        return edit.constant_of(otherwise) == 0 and _picks_one_lane(op.operands[0], gang)
    if edit.name(op) != "arith.cmpi" or edit.predicate_of(op) != "eq":
        return False
    thread, number = map(_before_casts, op.operands)
    if edit.producer(thread) != "gpu.thread_id" or edit.axis_of(thread.owner) != "x":
        return False
    terms = edit.operands_of(number) if edit.producer(number) == "arith.subi" else [number]
    producers = {edit.producer(_before_casts(term)) for term in terms}
    return producers <= {"arith.constant", "gpu.block_dim"}


def _before_casts(number: ir.Value) -> ir.Value:
    while edit.producer(number) in ("arith.trunci", "arith.extsi", "arith.index_cast"):
        number = number.owner.operands[0]
    return number


def _may_release(write: ir.OpView, poll: ir.OpView) -> bool:
    """A lock may be passed twice, and be taken through one argument and freed through another."""
    tensors = [_allocation(write), _allocation(poll)]
    are_arguments = all(each is not None and edit.is_argument(each) for each in tensors)
    return _may_overlap(write, poll) or (are_arguments and edit.name(write) in ATOMICS)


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


def _kind(atomic: ir.OpView) -> str | None:
    if edit.name(atomic) != "memref.atomic_rmw":
        return None
    return str(arith.AtomicRMWKind(edit.int_attr(atomic, "kind")).name)


def _amount_added(atomic: ir.OpView) -> int | str | None:
    """The constant that an atomic adds, or a name for it if it is the same throughout a launch."""
    if _kind(atomic) != "addi":
        return None
    amount = _before_casts(atomic.operands[0])
    if edit.is_argument(amount):
        return f"argument {ir.BlockArgument(amount).arg_number}"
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
    if edit.producer(tensor) in ("memref.alloc", "memref.alloca"):
        return None if attributes.ADDRESS.is_on(tensor.owner) else tensor
    return tensor if edit.is_argument(tensor) else None


def _dependents(
    loop: ir.OpView, sources: Sequence[ir.OpView | ir.Value]
) -> set[ir.OpView | ir.Value]:
    """The ops and values of a loop that depend on these: through values, branches or memory.

    The loop itself is among them if its test or one of its asserts is.
    """
    variables = values_assigned(edit.find(loop, BRANCHES_AND_LOOPS))
    inside, loads = set(edit.walk(loop)), edit.find(loop, _LOADS)

    def following(item: ir.OpView | ir.Value) -> Iterator[ir.OpView | ir.Value]:
        if isinstance(item, ir.Value):
            for use in item.uses:
                if (use.owner, use.operand_number) in variables:
                    yield from variables[use.owner, use.operand_number]
                elif use.owner in inside:
                    yield use.owner
        elif edit.name(item) == "scf.condition":
            yield edit.parent(item)
        elif item != loop:
            yield from item.results
            yield from edit.find(item, _WRITES)
            if edit.name(item) in _WRITES:
                yield from (load for load in loads if _may_overlap(load, item))
            if any(map(_is_assert, edit.find(item, ["func.call"]))):
                yield loop

    found: set[ir.OpView | ir.Value] = set()
    pending = list(sources)
    while pending:
        if (item := pending.pop()) not in found:
            found.add(item)
            pending += following(item)
    return found


def _is_assert(call: ir.OpView) -> bool:
    return hooks.called(call) == hooks.REQUIRE and attributes.ERROR_KIND.of(call) == "assert"
