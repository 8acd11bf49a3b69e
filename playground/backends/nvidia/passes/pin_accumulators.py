"""The pass that keeps LLVM from moving a wgmma's registers across its fence or its wait."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from mlir import ir
from mlir.dialects import llvm

from playground.ir import attributes, edit
from playground.ir.control_flow import BRANCHES_AND_LOOPS, carried
from playground.ir.pass_manager import Facts, Pass, Refusal, Unchanged

FENCE = "nvvm.wgmma.fence.aligned"
# The ops by which `nv.wgmma` puts its arguments into registers. They may move ahead of the fence.
_PACKING = {
    *("arith.constant", "arith.truncf", "arith.trunci", "arith.bitcast"),
    *("llvm.bitcast", "vector.from_elements"),
}
_Use = tuple[ir.OpView, int]  # An op, and the position of one of its operands.


@dataclass(frozen=True)
class PinAccumulators(Pass):
    """Passes the registers of each `nv.wgmma` through empty assembly, which LLVM keeps in order.

    LLVM does not know that a wgmma goes on after its instruction. It would be free to write an
    accumulator after the fence, or to read one before the wait.
    """

    name = "pin-accumulators"

    def run(self, module: ir.Module, facts: Facts) -> str:
        kernel = edit.kernel_of(module)
        products = list(filter(attributes.FENCED.is_on, edit.find(kernel, {"llvm.inline_asm"})))
        if not products:
            return Unchanged()
        variables = [each for op in edit.find(kernel, BRANCHES_AND_LOOPS) for each in carried(op)]
        assigned = {source: each.values for each in variables for source in each.sources}
        sources = {value: each.sources for each in variables for value in each.values}
        inputs = [(op, k) for op in products for k in range(attributes.FENCED.of(op))]
        results = {user.result for op in products for user in edit.users(op.result)}

        reads = [use for use in _uses_of(results, assigned) if use[0] not in products]
        for op, position in reads:
            op.operands[position] = _pinned(op.operands[position], before=op)

        uses = _assignments_to(inputs, sources)
        fence_of = {op: _fence_before(op) for op in dict(uses)}
        fences = [fence_of[op] for op, _ in uses]  # An op's hash changes with its operands.
        for (op, position), fence in zip(uses, fences, strict=True):
            value = op.operands[position]
            is_handed_on = value in results or value in sources
            if fence is not None and _move_ahead(value, fence):
                op.operands[position] = _pinned(value, before=fence)
            elif op not in products:
                # Otherwise LLVM sets a loop's accumulators again on the path that skips the loop,
                # which makes the assembler wait after every wgmma (ptxas 12, message C7515).
                if not is_handed_on:
                    op.operands[position] = _pinned(value, before=op)
            elif fence is None or not is_handed_on:
                raise Refusal.at(
                    op,
                    "this wgmma takes registers that were written with no nv.wgmma_fence() since",
                    "call nv.wgmma_fence() after setting the accumulators, and A if it is in "
                    "registers, and before the first wgmma that takes them",
                )
        return f"the registers of {len(products)} wgmma pinned"


def _uses_of(values: set[ir.Value], assigned: dict[_Use, list[ir.Value]]) -> list[_Use]:
    """The uses of these values, and of the variables that branches and loops carry them in."""
    found, seen, waiting = [], set(values), list(values)
    while waiting:
        for use in waiting.pop().uses:
            place = use.owner.operation.opview, use.operand_number
            if place in assigned:
                waiting += set(assigned[place]) - seen
                seen.update(assigned[place])
            else:
                found.append(place)
    return found


def _assignments_to(uses: list[_Use], sources: dict[ir.Value, list[_Use]]) -> list[_Use]:
    """These uses, and the operands that set the variables which they take."""
    found = dict.fromkeys(uses)
    waiting = list(uses)
    while waiting:
        op, position = waiting.pop()
        new = [use for use in sources.get(op.operands[position], ()) if use not in found]
        found.update(dict.fromkeys(new))
        waiting += new
    return list(found)


def _fence_before(op: ir.OpView) -> ir.OpView | None:
    """The nearest earlier fence, or branch or loop with one in it."""
    for earlier in _ops_before(op):
        if edit.name(earlier) == FENCE or (earlier.regions and edit.find(earlier, {FENCE})):
            return earlier
    return None


def _ops_before(op: ir.OpView) -> Iterator[ir.OpView]:
    while edit.name(op) != "gpu.func":
        siblings = list(op.operation.block)
        yield from reversed(siblings[: siblings.index(op)])
        op = edit.parent(op)


def _move_ahead(value: ir.Value, fence: ir.OpView) -> bool:
    """Whether the value is made before the fence, once the ops that only pack it have moved."""
    op, anchor = edit.defining_op(value), edit.ancestor_in(edit.defining_block(value), fence)
    if anchor is not None and (op is None or op.is_before_in_block(anchor)):
        return True
    if op is None or edit.name(op) not in _PACKING:
        return False
    if not all(_move_ahead(operand, fence) for operand in op.operands):
        return False
    op.move_before(fence)
    return True


def _pinned(value: ir.Value, before: ir.OpView) -> ir.Value:
    constraints = "=f,0" if isinstance(value.type, ir.FloatType) else "=r,0"
    with edit.before(before):
        pin = llvm.inline_asm(value.type, [value], "", constraints, has_side_effects=True)
    return edit.as_value(pin)
