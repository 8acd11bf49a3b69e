"""The pass that lets a vector load or store be one instruction."""

from __future__ import annotations

import math
from dataclasses import dataclass

from mlir import ir
from mlir.dialects import arith, llvm, scf

from playground import limits
from playground.ir import edit
from playground.ir.pass_manager import Facts, Pass
from playground.passes.split_vectors import build_scalar_accesses, is_vector_access


@dataclass(frozen=True)
class WidenAccesses(Pass):
    """Marks each vector access as aligned, so that it becomes one instruction of up to 16 bytes.

    A GPU faults on a misaligned one. Where alignment cannot be proven, the kernel tests the address
    and falls back on single elements.
    """

    name = "widen-accesses"
    looks_for = ("vector<",)
    optional = True

    def run(self, module: ir.Module, facts: Facts) -> str | None:
        kernel = edit.kernel_of(module)
        multiples = _Multiples(kernel)
        counts = {"proven aligned": 0, "tested at run time": 0, "split: the array is unaligned": 0}
        for op in filter(is_vector_access, edit.walk(kernel)):
            address = op.operands[len(op.operands) - 1]
            nbytes = edit.size_of((op.results or op.operands)[0].type)
            op.attributes["alignment"] = ir.IntegerAttr.get(edit.integer_type(), nbytes)
            with edit.before(op):
                if multiples.of(address) % nbytes == 0:
                    counts["proven aligned"] += 1
                elif multiples.of(_root(address)) == 1 and edit.is_argument(_root(address)):
                    counts["split: the array is unaligned"] += 1
                    edit.replace(op, build_scalar_accesses(op))
                else:
                    counts["tested at run time"] += 1
                    _test_alignment(op, address, nbytes)
        return "; ".join(f"{count} {what}" for what, count in counts.items() if count)


def _root(pointer: ir.Value) -> ir.Value:
    while edit.producer(pointer) == "llvm.getelementptr":
        pointer = pointer.owner.operands[0]
    return pointer


def _test_alignment(op: ir.OpView, address: ir.Value, nbytes: int) -> None:
    excess = arith.andi(llvm.ptrtoint(edit.integer_type(), address), edit.integer(nbytes - 1))
    aligned = arith.cmpi(arith.CmpIPredicate.eq, excess, edit.integer(0))
    branch = scf.IfOp(aligned, [result.type for result in op.results], has_else=True)
    with ir.InsertionPoint(branch.then_block):
        scf.yield_(list(op.operation.clone().results))
    with ir.InsertionPoint(branch.else_block):
        scf.yield_(build_scalar_accesses(op))
    edit.replace(op, list(branch.results))


class _Multiples:
    """For each integer and pointer, a power of two up to 16 that surely divides it."""

    def __init__(self, kernel: ir.OpView) -> None:
        self._known: dict[ir.Value, int] = {}
        arguments = zip(edit.body(kernel).arguments, edit.argument_facts(kernel), strict=True)
        for argument, facts in arguments:
            if "llvm.align" in facts:
                self._known[argument] = facts["llvm.align"].value
        for op in edit.walk(kernel):
            if edit.name(op) == "scf.for":
                start, _, step = map(self.of, list(op.operands)[:3])
                self._known[edit.body(op).arguments[0]] = min(start, step)
            elif len(op.results) == 1:
                self._known[op.result] = math.gcd(self._result(op), limits.VECTOR_BYTES)

    def of(self, value: ir.Value) -> int:
        return self._known.get(value, 1)

    def _result(self, op: ir.OpView) -> int:
        name, operands = edit.name(op), list(map(self.of, op.operands))
        if name == "arith.constant" and (known := edit.constant_of(op.result)) is not None:
            return known
        if name == "llvm.mlir.addressof":
            return limits.VECTOR_BYTES
        if name == "llvm.getelementptr" and len(operands) == 2 == len(op.rawConstantIndices) + 1:
            return min(operands[0], operands[1] * edit.size_of(op.elem_type.value))
        if name in ("arith.addi", "arith.subi", "arith.select", "arith.minsi", "arith.maxsi"):
            return min(operands[-2:])
        if name in ("arith.extsi", "arith.extui", "arith.trunci", "arith.andi"):
            return max(operands)
        if name == "arith.shli":
            return operands[0] << min(max(edit.constant_of(op.operands[1]) or 0, 0), 4)
        return math.prod(operands) if name == "arith.muli" else 1
