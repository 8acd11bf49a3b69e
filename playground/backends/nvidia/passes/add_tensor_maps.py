"""The pass that gives a thread kernel a parameter for each of its tensor maps."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from mlir import ir

from playground.ir import attributes, edit, patterns
from playground.ir.locations import name_of
from playground.ir.pass_manager import Facts, Pass, Unchanged

_BY_VALUE = "{llvm.byval = !llvm.array<128 x i8>, llvm.align = 64}"


def add_parameter(array: ir.Value, box: Sequence[int], swizzle: int, facts: Facts) -> ir.Value:
    """Add a kernel parameter, which each launch fills with a tensor map of this argument."""
    kernel, slot = edit.owner_op(array), ir.BlockArgument(array).arg_number
    facts.target.setdefault("tensor_maps", []).append([slot, list(box[::-1]), swizzle])
    name = ir.Location.name(f"{name_of(array) or 'tensor'}_map", ir.Location.current)
    known = edit.argument_facts(kernel)
    parameter = edit.body(kernel).add_argument(edit.pointer_type(), name)
    edit.retype(kernel, [*known, ir.DictAttr(ir.Attribute.parse(_BY_VALUE))])
    return parameter


@dataclass(frozen=True)
class AddTensorMaps(Pass):
    """Turns each `nv.tensor_map` into a hidden parameter of 128 bytes.

    Only the driver can encode a tensor map, so the launch does that, and passes it by value.
    """

    name = "add-tensor-maps"

    def run(self, module: ir.Module, facts: Facts) -> str:
        casts = patterns.matching(edit.kernel_of(module), {"builtin.unrealized_conversion_cast"})
        parameters: dict[tuple[object, ...], ir.Value] = {}
        for op in filter(attributes.MAP_OF.is_on, casts):
            array, (swizzle, *box) = op.operands[0], attributes.MAP_OF.of(op)
            if (key := (array, swizzle, *box)) not in parameters:
                with op.location:
                    parameters[key] = add_parameter(array, box, swizzle, facts)
            edit.replace(op, [parameters[key]])
        return f"{len(parameters)} added" if parameters else Unchanged()
