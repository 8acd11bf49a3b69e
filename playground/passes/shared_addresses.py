"""Integers that stand for places in shared memory, and the pass that makes pointers of them.

There are two kinds. An offset, which `get_phy_addr` gives, counts from the start of the block's
pool. An address, which `llvm.ptrtoint` and `memref.extract_aligned_pointer_as_index` give, is what
the hardware uses. They differ, because a GPU may keep the first bytes of shared memory for itself.
"""

from __future__ import annotations

import re
from collections import defaultdict, deque
from dataclasses import dataclass
from typing import NamedTuple

from mlir import ir
from mlir.dialects import arith, llvm

from playground import limits
from playground.ir import attributes, edit, patterns
from playground.ir.control_flow import BRANCHES_AND_LOOPS, carried
from playground.ir.pass_manager import Facts, Pass, Refusal, Unchanged
from playground.language import allocation
from playground.language.nv.pointers import CLUSTER_SHARED

OFFSET, ADDRESS = "offset", "address"
# The ops that hold inline PTX, and the attribute in which each has its text.
INLINE_PTX = {"llvm.inline_asm": "asm_string", "nvvm.inline_ptx": "ptxCode"}
_TO_INTEGER, _WGMMA = "llvm.ptrtoint", "nvvm.wgmma.mma_async"
_SHARED_INSTRUCTION = re.compile(r"\.shared[^;]*\[|wgmma\.mma_async")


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
    if "cvta.to.shared" in _ptx_of(op):
        return ADDRESS
    if edit.name(op) != _TO_INTEGER or not is_shared_pointer(op.operands[0]):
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
        casts = patterns.matching(kernel, {"llvm.inttoptr"})
        if not casts and OFFSET not in map(kind_given_by, patterns.matching(kernel, {_TO_INTEGER})):
            return Unchanged()
        origins = _Origins(kernel)
        for op in filter(_takes_addresses, edit.find(kernel, {_WGMMA, *INLINE_PTX})):
            origins.require_no_offset(op)
        shared = (op for op in casts if is_shared_pointer(op.result))
        for op in [op for op in shared if origins.kind_taken_by(op) == OFFSET]:
            if not facts.shared:
                problem = "this is a pointer into shared memory, but the kernel has none"
                raise Refusal.at(op, problem, "make a buffer with pg.shared or pg.LocalTensor")
            with edit.before(op):
                edit.replace(op, [pointer_for(op, allocation.shared_pool().ir)])
        return None if casts else Unchanged()


def _ptx_of(op: ir.OpView) -> str:
    return edit.str_attr(op, INLINE_PTX[edit.name(op)]) if edit.name(op) in INLINE_PTX else ""


def _takes_addresses(op: ir.OpView) -> bool:
    """Whether the hardware will read the op's integers as places in shared memory."""
    return edit.name(op) == _WGMMA or bool(_SHARED_INSTRUCTION.search(_ptx_of(op)))


class _Terms(NamedTuple):
    """How many addresses and offsets an integer is the sum of. In a distance, they cancel out."""

    addresses: float = 0
    offsets: float = 0

    def plus(self, other: _Terms, sign: int = 1) -> _Terms:
        """The counts are clamped, so that a loop's variable has only a few possible ones."""
        return _Terms(*(max(-2, min(a + sign * b, 2)) for a, b in zip(self, other, strict=True)))

    def minus(self, other: _Terms) -> _Terms:
        return self.plus(other, -1)

    def mixed_with(self, other: _Terms) -> _Terms:
        """Any other arithmetic, such as aligning or swizzling, leaves an address an address."""
        return max(self, other, key=lambda terms: (terms.addresses != 0, terms.offsets != 0))

    def low_bits(self) -> _Terms:
        """Those of an address are only a distance. Those of an offset are an offset.

        They count as half of one, so that `offset - offset % 16` is an offset too.
        """
        return _Terms(offsets=0.5 if self.kind == OFFSET else 0)

    @property
    def kind(self) -> str | None:
        if self.addresses:
            return ADDRESS
        return OFFSET if self.offsets else None


_GIVEN = {ADDRESS: _Terms(addresses=1), OFFSET: _Terms(offsets=1), None: _Terms()}
_SUMS = {
    **dict.fromkeys(("arith.addi", "llvm.add"), _Terms.plus),
    **dict.fromkeys(("arith.subi", "llvm.sub"), _Terms.minus),
}


class _Origins:
    """Finds each integer's kind, by following it through arithmetic, branches and loops."""

    def __init__(self, kernel: ir.OpView) -> None:
        # The values that a variable, or the result of a select, may take.
        self._choices: dict[ir.Value, list[ir.Value]] = defaultdict(list)
        for op in edit.find(kernel, BRANCHES_AND_LOOPS):
            for values, sources in carried(op):
                for value in values:
                    self._choices[value] += [source.operands[k] for source, k in sources]
            if edit.name(op) == "scf.for":
                self._choices[edit.body(op).arguments[0]].append(op.operands[0])
        for op in edit.find(kernel, {"arith.select", "llvm.select"}):
            self._choices[op.result] += list(op.operands)[1:]
        self._in_kernel = {kind for op in edit.walk(kernel) if (kind := kind_given_by(op))}
        self._has_inline_ptx = bool(edit.find(kernel, INLINE_PTX))
        self._terms: dict[ir.Value, set[_Terms]] = defaultdict(set)
        if self._in_kernel:
            self._propagate(list(edit.values(kernel)))

    def _propagate(self, values: list[ir.Value]) -> None:
        readers = defaultdict(list)
        for value in values:
            for source in self._choices.get(value) or _computed_from(value):
                readers[source].append(value)
        worklist = deque(values)
        while worklist:
            value = worklist.popleft()
            if new := self._possible_terms(value) - self._terms[value]:
                self._terms[value] |= new
                worklist += readers[value]

    def _possible_terms(self, value: ir.Value) -> set[_Terms]:
        if value in self._choices:
            return {terms for choice in self._choices[value] for terms in self._terms[choice]}
        if not (operands := _computed_from(value)):
            op = edit.defining_op(value)
            return {_GIVEN[kind_given_by(op) if op else None]}
        if _keeps_only_low_bits(value.owner):
            return {terms.low_bits() for terms in self._terms[operands[0]]}
        combine = _SUMS.get(edit.producer(value), _Terms.mixed_with)
        found = self._terms[operands[0]]
        for operand in operands[1:]:
            found = {combine(a, b) for a in found for b in self._terms[operand]}
        return found

    def _kinds_of(self, integer: ir.Value) -> set[str]:
        return {terms.kind for terms in self._terms[integer] if terms.kind}

    def kind_taken_by(self, cast: ir.OpView) -> str:
        # It may have come through memory, and is then of the kind that the kernel uses elsewhere.
        kinds = self._kinds_of(cast.operands[0]) or self._in_kernel
        if len(kinds) > 1:
            raise Refusal.at(
                cast,
                "this kernel takes both offsets and addresses of shared memory, and the compiler "
                "cannot tell which of them this integer is",
                "use only get_phy_addr, or only memref.extract_aligned_pointer_as_index",
            )
        if kinds:
            return next(iter(kinds))
        return ADDRESS if self._has_inline_ptx else OFFSET

    def require_no_offset(self, op: ir.OpView) -> None:
        """Beside an address or a pointer, inline PTX may have a use for an offset."""
        kinds = {kind for operand in op.operands for kind in self._kinds_of(operand)}
        has_address = ADDRESS in (*kinds, kind_given_by(op)) or any(map(is_reference, op.operands))
        if OFFSET in kinds and (edit.name(op) == _WGMMA or not has_address):
            raise Refusal.at(
                op,
                "this instruction needs an address in shared memory, but get_phy_addr gives an "
                "offset from the start of the block's part, which need not be address 0",
                "take the address with pg.dialects.memref.extract_aligned_pointer_as_index(tensor)",
            )


def _computed_from(value: ir.Value) -> list[ir.Value]:
    """The operands whose kind can pass to this value. None does through memory or inline PTX."""
    op = edit.defining_op(value)
    if op is None or value.type == edit.integer_type(1) or edit.name(op) in INLINE_PTX:
        return []
    if any(map(is_reference, op.operands)):
        return []
    return list(op.operands)


def _keeps_only_low_bits(op: ir.OpView) -> bool:
    """As `address % 16` and `address & 15` do."""
    if edit.name(op) not in ("arith.andi", "arith.remsi", "arith.remui"):
        return False
    mask = edit.constant_of(op.operands[1])
    return mask is not None and 0 <= mask <= limits.SHARED_ALIGNMENT
