"""Checks the `pg.*` attributes in a module against their declarations in `attributes`."""

from __future__ import annotations

from mlir import ir

from playground.ir import attributes, edit
from playground.ir.failures import Refusal


def verify(module: ir.Module) -> None:
    """Refuse an attribute that is not declared, has the wrong type, or is on the wrong op."""
    found: list[tuple[ir.Operation, str, str, ir.Attribute]] = []

    # This runs for every op after most passes, so it reads only the attributes' names.
    def collect(op: ir.Operation) -> ir.WalkResult:
        for name in op.attributes:
            if name.startswith(attributes.PREFIX):
                found.append((op, op.name, name, op.attributes[name]))
            elif name == "arg_attrs":
                for argument in edit.argument_facts(op.opview):
                    entries = (argument[position] for position in range(len(argument)))
                    found.extend((op, attributes.ARGUMENT, e.name, e.attr) for e in entries)
        return ir.WalkResult.ADVANCE

    module.operation.walk(collect, ir.WalkOrder.PRE_ORDER)
    for op, place, name, value in found:
        if name.startswith(attributes.PREFIX) and (problem := _problem(name, value, place)):
            raise Refusal.at(
                op.opview,
                f"the attribute {name} on this {place} {problem}",
                "correct the pass that set it, or its declaration in ir/attributes.py",
            )


def _problem(name: str, value: ir.Attribute, place: str) -> str | None:
    declared = attributes.REGISTRY.get(name)
    if declared is None:
        return "is not declared"
    if declared.on and place not in declared.on:
        return f"belongs on {' or '.join(declared.on)}"
    try:
        declared.type.read(value)
    except ValueError:
        return f"is {value}, but its type is {declared.type.name}"
    return None
