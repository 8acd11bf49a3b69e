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

from playground.backends.nvidia.tiles.tile_ir import carried
from playground.ir import edit
from playground.ir.pass_manager import Facts, Pass, Refusal
from playground.language import allocation

OFFSET, ADDRESS = "offset", "address"
INLINE_PTX = ("llvm.inline_asm", "nvvm.inline_ptx")
_CLUSTER_SHARED = 7


def is_reference(value: ir.Value) -> bool:
    return isinstance(value.type, ir.MemRefType) or str(value.type).startswith("!llvm.ptr")


def is_shared_pointer(value: ir.Value) -> bool:
    return str(value.type) in (f"!llvm.ptr<{allocation.SHARED}>", f"!llvm.ptr<{_CLUSTER_SHARED}>")


def kind_given_by(op: ir.OpView) -> str | None:
    """OFFSET or ADDRESS, if this op hands the kernel's author a place in shared memory."""
    if edit.name(op) == "memref.extract_aligned_pointer_as_index":
        return ADDRESS if allocation.space_of(op.operands[0].type) == allocation.SHARED else None
    if edit.name(op) != "llvm.ptrtoint" or not is_shared_pointer(op.operands[0]):
        return None
    if "pg.for" not in op.attributes:
        return ADDRESS
    return OFFSET if op.attributes["pg.for"].value == OFFSET else None


def pointer_for(cast: ir.OpView, base: ir.Value) -> ir.Value:
    """What an `llvm.inttoptr` would give if its integer counted bytes from `base`."""
    offset = cast.operands[0]
    if offset.type.width < 64:
        offset = arith.extui(edit.integer_type(), offset)
    pointer = edit.offset_pointer(base, offset, edit.integer_type(8))
    if pointer.type == cast.result.type:
        return pointer
    return llvm.addrspacecast(cast.result.type, pointer)


@dataclass(frozen=True)
class ResolveSharedOffsets(Pass):
    """Adds the start of the block's shared memory to each offset that is made into a pointer.

    `get_phy_addr` counts from that start, which on a GPU need not be address 0. An integer that
    was computed from a pointer is an address already, and is left alone.
    """

    name = "resolve-shared-offsets"
    looks_for = ("llvm.inttoptr",)

    def run(self, module: ir.Module, facts: Facts) -> None:
        kernel = edit.kernel_of(module)
        casts = [op for op in edit.find(kernel, {"llvm.inttoptr"}) if is_shared_pointer(op.result)]
        origins = _Origins(kernel)
        for op in [op for op in casts if origins.kind_taken_by(op) == OFFSET]:
            with edit.before(op):
                edit.replace(op, [pointer_for(op, allocation.shared_pool().ir)])


class _Origins:
    """Follows an integer back through arithmetic, branches and loops."""

    def __init__(self, kernel: ir.OpView) -> None:
        self._assigned: dict[ir.Value, list[ir.Value]] = defaultdict(list)
        for op in edit.find(kernel, {"scf.if", "scf.for", "scf.while"}):
            for values, givers in carried(op):
                for value in values:
                    self._assigned[value] += [giver.operands[k] for giver, k in givers]
            if edit.name(op) == "scf.for":
                self._assigned[op.induction_variable].append(op.operands[0])
        self._in_kernel = {kind for op in edit.walk(kernel) if (kind := kind_given_by(op))}
        self._has_inline_ptx = bool(edit.find(kernel, INLINE_PTX))

    def kind_taken_by(self, cast: ir.OpView) -> str:
        kinds = self._kinds_behind(cast.operands[0])
        if kinds:
            return ADDRESS if ADDRESS in kinds else OFFSET
        # It may have come through memory, so it is of whichever kind the kernel deals in.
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
        kinds, seen, waiting = set(), set(), [integer]
        while waiting:
            value = waiting.pop()
            if value in seen or value.type == edit.integer_type(1):  # A test is no place.
                continue
            seen.add(value)
            name = edit.producer(value)
            if value in self._assigned:
                waiting += self._assigned[value]
            elif name and (kind := kind_given_by(value.owner)):
                kinds.add(kind)
            elif name and not any(map(is_reference, value.owner.operands)):  # Stop at memory.
                waiting += value.owner.operands
        return kinds
