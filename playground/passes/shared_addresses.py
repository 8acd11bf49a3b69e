"""Integers that stand for places in shared memory, and the pass that makes pointers of them.

There are two kinds. An offset, which `get_phy_addr` gives, counts from the start of the block's
pool. An address, which `llvm.ptrtoint` and `memref.extract_aligned_pointer_as_index` give, is what
the hardware uses. They differ, because a GPU may keep the first bytes of shared memory for itself.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from mlir import ir
from mlir.dialects import arith, llvm

from playground.ir import attributes, edit, patterns
from playground.ir.control_flow import BRANCHES_AND_LOOPS, carried
from playground.ir.pass_manager import Facts, Pass, Refusal, Unchanged
from playground.language import allocation

OFFSET, ADDRESS = "offset", "address"
INLINE_PTX = ("llvm.inline_asm", "nvvm.inline_ptx")
CLUSTER_SHARED = 7  # The address space of the shared memory of any block in the cluster.


def is_reference(value: ir.Value) -> bool:
    """Whether a value is a memref or a pointer."""
    return isinstance(value.type, ir.MemRefType) or edit.address_space(value) is not None


def is_shared_pointer(value: ir.Value) -> bool:
    return edit.address_space(value) in (allocation.SHARED, CLUSTER_SHARED)


def kind_given_by(op: ir.OpView) -> str | None:
    """OFFSET or ADDRESS, if this op gives the kernel's author such an integer."""
    if edit.name(op) == "memref.extract_aligned_pointer_as_index":
        space = allocation.space_of(edit.memref_type(op.operands[0]))
        return ADDRESS if space == allocation.SHARED else None
    if edit.name(op) != "llvm.ptrtoint" or not is_shared_pointer(op.operands[0]):
        return None
    if not attributes.PURPOSE.is_on(op):
        return ADDRESS
    return OFFSET if attributes.PURPOSE.of(op) == OFFSET else None


def pointer_for(cast: ir.OpView, base: ir.Value) -> ir.Value:
    """What an `llvm.inttoptr` would give if its integer counted bytes from `base`."""
    offset = cast.operands[0]
    if edit.width(offset) < 64:
        offset = arith.extui(edit.integer_type(), offset)
    pointer = edit.offset_pointer(base, offset, edit.integer_type(8))
    if pointer.type == cast.result.type:
        return pointer
    return edit.as_value(llvm.addrspacecast(cast.result.type, pointer))


@dataclass(frozen=True)
class ResolveSharedOffsets(Pass):
    """Adds the start of the block's shared memory to each offset that is made into a pointer.

    `get_phy_addr` counts from that start, which on a GPU need not be address 0. An integer that
    was computed from a pointer is an address already, and is left alone.
    """

    name = "resolve-shared-offsets"

    def run(self, module: ir.Module, facts: Facts) -> str | None:
        kernel = edit.kernel_of(module)
        if not (casts := patterns.matching(kernel, {"llvm.inttoptr"})):
            return Unchanged()
        origins, shared = _Origins(kernel), (op for op in casts if is_shared_pointer(op.result))
        for op in [op for op in shared if origins.kind_taken_by(op) == OFFSET]:
            with edit.before(op):
                edit.replace(op, [pointer_for(op, allocation.shared_pool().ir)])
        return None


class _Origins:
    """Finds an integer's kind, by following it back through arithmetic, branches and loops."""

    def __init__(self, kernel: ir.OpView) -> None:
        self._assigned: dict[ir.Value, list[ir.Value]] = defaultdict(list)
        for op in edit.find(kernel, BRANCHES_AND_LOOPS):
            for values, sources in carried(op):
                for value in values:
                    self._assigned[value] += [source.operands[k] for source, k in sources]
            if edit.name(op) == "scf.for":
                self._assigned[edit.body(op).arguments[0]].append(op.operands[0])
        self._in_kernel = {kind for op in edit.walk(kernel) if (kind := kind_given_by(op))}
        self._has_inline_ptx = bool(edit.find(kernel, INLINE_PTX))

    def kind_taken_by(self, cast: ir.OpView) -> str:
        kinds = self._kinds_behind(cast.operands[0])
        if kinds:
            return ADDRESS if ADDRESS in kinds else OFFSET
        # It may have come through memory, so assume the kind that the kernel uses elsewhere.
        if len(self._in_kernel) > 1:
            raise Refusal.at(
                cast,
                "this kernel takes both offsets and addresses of shared memory, and the compiler "
                "cannot tell which of them this integer is",
                "use only get_phy_addr, or only memref.extract_aligned_pointer_as_index",
            )
        if self._in_kernel:
            return next(iter(self._in_kernel))
        return ADDRESS if self._has_inline_ptx else OFFSET

    def _kinds_behind(self, integer: ir.Value) -> set[str]:
        kinds, seen, worklist = set(), set(), [integer]
        while worklist:
            value = worklist.pop()
            if value in seen or value.type == edit.integer_type(1):  # A bool is no address.
                continue
            seen.add(value)
            name = edit.producer(value)
            if value in self._assigned:
                worklist += self._assigned[value]
            elif name and (kind := kind_given_by(value.owner)):
                kinds.add(kind)
            elif name and not any(map(is_reference, value.owner.operands)):  # Stop at memory.
                worklist += value.owner.operands
        return kinds
