"""The pass that turns vector loads and stores into one access for each element."""

from __future__ import annotations

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import llvm, scf, vector

from playground.ir import attributes, edit, patterns
from playground.ir.constants import constant
from playground.ir.pass_manager import Facts, Pass

_ACCESSES = ("llvm.load", "llvm.store")


def is_vector_access(op: ir.OpView) -> bool:
    """Whether `op` loads or stores a vector in a tensor. A raw op on a pointer does not count."""
    if edit.name(op) not in _ACCESSES or not attributes.TENSOR.is_on(op):
        return False
    return edit.is_vector((op.results or op.operands)[0])


def element_of(value: ir.Value, position: int) -> ir.Value:
    """One element of a vector. It is extracted only if the vector's definition does not show it."""
    if edit.producer(value) == "vector.from_elements":
        return value.owner.operands[position]
    if edit.producer(value) == "arith.constant" and (number := edit.number_of(value)) is not None:
        return constant(number, edit.element_type(value))
    return edit.as_value(vector.extract(value, [], [position]))


def build_scalar_accesses(op: ir.OpView) -> list[ir.Value]:
    """Do what a vector access does, one element at a time, at the insertion point."""
    type_ = edit.shaped_type((op.results or op.operands)[0])
    element = type_.element_type
    pieces: list[ir.OpView] = []
    for k in range(type_.shape[0]):
        address = edit.offset_pointer(op.operands[len(op.operands) - 1], k, element)
        if op.results:
            pieces.append(llvm.LoadOp(element, address, alignment=edit.size_of(element)))
        else:
            value = element_of(op.operands[0], k)
            pieces.append(llvm.StoreOp(value, address, alignment=edit.size_of(element)))
        attributes.copy_all(op, pieces[-1])
    return [vector.from_elements(type_, [each.result for each in pieces])] if op.results else []


@dataclass(frozen=True)
class SplitVectors(Pass):
    """Splits each `load_vector` and `store_vector` into single elements.

    A CPU's vector registers are about to be used for whole groups of threads instead.
    """

    name = "split-vectors"

    def run(self, module: ir.Module, facts: Facts) -> None:
        kernel = edit.kernel_of(module)
        patterns.rewrite(kernel, _ACCESSES, build_scalar_accesses, where=is_vector_access)
        patterns.rewrite(kernel, ["scf.if"], _yield_elements, where=_yields_one_vector)
        patterns.rewrite(kernel, ["vector.extract"], _fold_extract)
        edit.erase_unused(kernel, ["vector.from_elements", "arith.constant"])


def _yields_one_vector(branch: ir.OpView) -> bool:
    results = branch.results
    return len(results) == 1 and edit.is_vector(results[0]) and edit.rank(results[0]) == 1


def _yield_elements(branch: ir.OpView) -> list[ir.Value]:
    """Make a branch, such as the check around a vector load, yield the elements of its vector."""
    types = [edit.element_type(branch.result)] * edit.shape(branch.result)[0]
    new = ir.Operation.create("scf.if", types, list(branch.operands), regions=2)
    attributes.copy_all(branch, new)
    for block, region in zip(edit.blocks(branch), new.regions, strict=True):
        old = edit.terminator(block)
        with edit.before(old):
            scf.yield_([element_of(old.operands[0], k) for k in range(len(types))])
        old.erase()
        block.append_to(region)
    return [vector.from_elements(branch.result.type, list(new.results))]


def _fold_extract(op: ir.OpView) -> list[ir.Value] | None:
    if len(op.operands) > 1 or edit.producer(op.operands[0]) != "vector.from_elements":
        return None
    position, shape = edit.ints_attr(op, "static_position"), edit.shape(op.operands[0])
    if len(shape) != 1 or len(position) != 1 or position[0] < 0:  # MLIR's -1 stands for poison.
        return None
    return [element_of(op.operands[0], position[0])]
