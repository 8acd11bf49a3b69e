"""What power of two is sure to divide an integer or an address.

Passes use this to prove that a wide memory access is aligned. Only powers of two are followed,
since only they still divide a result that has wrapped around.
"""

from __future__ import annotations

from mlir import ir
from mlir.dialects import llvm

from playground import limits
from playground.ir import edit
from playground.ir.control_flow import is_induction_variable

# No answer is larger than this, which is the answer for zero.
LARGEST = 1 << 30
# Whatever divides all the inputs of one of these ops divides its result.
_PRESERVING = {
    f"arith.{name}"
    for name in ("addi", "subi", "minsi", "maxsi", "index_cast", "extsi", "extui", "trunci")
}


def multiple_of(number: ir.Value | int, known: dict[ir.Value, int] | None = None) -> int:
    """A power of two that surely divides `number`, which is 1 if nothing is known.

    `known` keeps the answers from one call to the next. It is valid until an op is erased.
    """
    if isinstance(number, int):
        return min(number & -number or LARGEST, LARGEST)
    known = {} if known is None else known
    for value in edit.post_order(number, lambda each: [] if each in known else _inputs(each)):
        if value not in known:
            known[value] = min(_combine(value, [known[each] for each in _inputs(value)]), LARGEST)
    return known[number]


def _inputs(value: ir.Value) -> list[ir.Value]:
    """The values on whose answers the answer for `value` depends."""
    op, name = edit.owner_op(value), edit.producer(value)
    if is_induction_variable(value):
        return [op.operands[0], op.operands[2]]  # The start and the step.
    if name == "arith.select":
        return list(op.operands)[1:]
    if name in _PRESERVING or name in ("arith.muli", "arith.shli", "arith.andi"):
        return list(op.operands)
    if isinstance(op, llvm.GEPOp) and len(op.dynamicIndices) == len(op.rawConstantIndices) == 1:
        return list(op.operands)
    return []


def _combine(value: ir.Value, inputs: list[int]) -> int:
    """The answer for `value`, given the answers for its `_inputs`."""
    op, name = edit.owner_op(value), edit.producer(value)
    if (constant := edit.constant_of(value)) is not None:
        return multiple_of(constant)
    if edit.is_argument(value):
        facts = edit.argument_facts(op)[ir.BlockArgument(value).arg_number]
        return ir.IntegerAttr(facts["llvm.align"]).value if "llvm.align" in facts else 1
    if name == "llvm.mlir.addressof":  # Shared memory or constants, both aligned for vectors.
        return limits.VECTOR_BYTES
    if name == "llvm.getelementptr" and inputs:
        element = edit.type_attr(op, "elem_type")
        is_numeric = isinstance(edit.element_type(element), ir.IntegerType | ir.FloatType)
        has_known_size = is_numeric and edit.width(element) % 8 == 0  # LLVM packs a vector's bits.
        step = multiple_of(edit.size_of(element)) if has_known_size else 1
        return min(inputs[0], inputs[1] * step)
    if name == "arith.muli":
        return inputs[0] * inputs[1]
    if name == "arith.shli":
        return inputs[0] << min(max(edit.constant_of(op.operands[1]) or 0, 0), 30)
    if name == "arith.andi":
        return max(inputs)
    return min(inputs, default=1)
