"""The pass that turns vector loads and stores into one access for each element."""

from __future__ import annotations

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import llvm, scf, vector

from playground.ir import edit
from playground.ir.pass_manager import Facts, Pass
from playground.language.constants import constant


def is_vector_access(op: ir.OpView) -> bool:
    if edit.name(op) not in ("llvm.load", "llvm.store") or "pg.tensor" not in op.attributes:
        return False
    return isinstance((op.results or op.operands)[0].type, ir.VectorType)


def element_of(value: ir.Value, position: int) -> ir.Value:
    if edit.producer(value) == "vector.from_elements":
        return value.owner.operands[position]
    if edit.producer(value) == "arith.constant" and value.owner.value.is_splat:
        return constant(value.owner.value.get_splat_value().value, value.type.element_type)
    return vector.extract(value, [], [position])


def build_scalar_accesses(op: ir.OpView) -> list[ir.Value]:
    """Do what a vector access does, one element at a time, at the insertion point."""
    type_ = (op.results or op.operands)[0].type
    element, pieces = type_.element_type, []
    for k in range(type_.shape[0]):
        address = edit.offset_pointer(op.operands[len(op.operands) - 1], k, element)
        if op.results:
            pieces.append(llvm.LoadOp(element, address, alignment=edit.size_of(element)))
        else:
            value = element_of(op.operands[0], k)
            pieces.append(llvm.StoreOp(value, address, alignment=edit.size_of(element)))
        edit.copy_marks(op, pieces[-1])
    return [vector.from_elements(type_, [each.result for each in pieces])] if op.results else []


@dataclass(frozen=True)
class SplitVectors(Pass):
    """Splits each `load_vector` and `store_vector` into single elements.

    A CPU's vector registers are about to be used for whole groups of threads instead.
    """

    name = "split-vectors"

    def run(self, module: ir.Module, facts: Facts) -> None:
        kernel = edit.kernel_of(module)
        for op in filter(is_vector_access, edit.walk(kernel)):
            with edit.before(op):
                edit.replace(op, build_scalar_accesses(op))
        for op in reversed(edit.walk(kernel)):
            if edit.name(op) == "scf.if" and len(op.results) == 1:
                if isinstance(op.result.type, ir.VectorType) and op.result.type.rank == 1:
                    _yield_elements(op)
        for op in edit.walk(kernel):
            if edit.name(op) == "vector.extract" and len(op.operands) == 1:
                if edit.producer(op.operands[0]) == "vector.from_elements":
                    edit.replace(op, [element_of(op.operands[0], op.static_position[0])])
        edit.erase_unused(kernel, ["vector.from_elements", "arith.constant"])


def _yield_elements(branch: ir.OpView) -> None:
    """A check around a vector load hands out the elements, not the vector."""
    type_ = branch.result.type
    with edit.before(branch):
        types = [type_.element_type] * type_.shape[0]
        new = ir.Operation.create("scf.if", types, list(branch.operands), regions=2)
        edit.copy_marks(branch, new)
        for block, region in zip(edit.blocks(branch), new.regions, strict=True):
            old = edit.terminator(block)
            with edit.before(old):
                scf.yield_([element_of(old.operands[0], k) for k in range(len(types))])
            old.erase()
            block.append_to(region)
        edit.replace(branch, [vector.from_elements(type_, list(new.results))])
