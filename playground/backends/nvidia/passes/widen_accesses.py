"""The pass that lets a vector load or store be one instruction."""

from __future__ import annotations

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import llvm

from playground.backends.nvidia.thread_ir import Int
from playground.ir import edit, patterns
from playground.ir.control_flow import branch
from playground.ir.divisibility import multiple_of
from playground.ir.pass_manager import Facts, Pass, Unchanged
from playground.passes.split_vectors import build_scalar_accesses, is_vector_access


@dataclass(frozen=True)
class WidenAccesses(Pass):
    """Marks each vector access as aligned, so that it becomes one instruction of up to 16 bytes.

    A GPU faults on a misaligned one. Where alignment cannot be proven, the kernel tests the address
    and falls back on single elements.
    """

    name = "widen-accesses"
    optional = True

    def run(self, module: ir.Module, facts: Facts) -> str:
        accesses = patterns.matching(edit.kernel_of(module), {"llvm.load", "llvm.store"})
        if not (accesses := list(filter(_can_be_wide, accesses))):
            return Unchanged()
        known: dict[ir.Value, int] = {}
        alignments = [multiple_of(_address(op), known) for op in accesses]
        counts = {"proven aligned": 0, "tested at run time": 0, "split: the array is unaligned": 0}
        for op, alignment in zip(accesses, alignments, strict=True):
            nbytes = edit.bytes_moved(op)
            op.attributes["alignment"] = ir.IntegerAttr.get(edit.integer_type(), nbytes)
            with edit.before(op):
                if alignment % nbytes == 0:
                    counts["proven aligned"] += 1
                elif _is_in_unaligned_argument(_address(op)):
                    counts["split: the array is unaligned"] += 1
                    edit.replace(op, build_scalar_accesses(op))
                else:
                    counts["tested at run time"] += 1
                    edit.replace(op, _with_alignment_test(op, nbytes))
        return "; ".join(f"{count} {what}" for what, count in counts.items() if count)


def _can_be_wide(access: ir.OpView) -> bool:
    """A raw op may move three elements, say, and no instruction does that."""
    return is_vector_access(access) and edit.bytes_moved(access).bit_count() == 1


def _address(access: ir.OpView) -> ir.Value:
    return list(access.operands)[-1]


def _is_in_unaligned_argument(pointer: ir.Value) -> bool:
    while edit.producer(pointer) == "llvm.getelementptr":
        pointer = pointer.owner.operands[0]
    return edit.is_argument(pointer) and multiple_of(pointer) == 1


def _with_alignment_test(op: ir.OpView, nbytes: int) -> list[ir.Value]:
    address = Int(llvm.ptrtoint(edit.integer_type(), _address(op)))
    aligned, types = (address & (nbytes - 1)).compare("eq", 0), [each.type for each in op.results]
    return branch(
        aligned.value,
        types,
        lambda: list(op.operation.clone().results),
        lambda: build_scalar_accesses(op),
    )
