"""Checks the `pg.*` attributes in a module against their declarations in `attributes`."""

from __future__ import annotations

from mlir import ir

from playground.ir import attributes, edit
from playground.ir.failures import Refusal


def verify(module: ir.Module) -> None:
    """Refuse an attribute that is not declared, has the wrong type, or is on the wrong op."""
    for op in edit.walk(module.operation):
        _verify_holder(op, op.attributes)
        if edit.name(op) == "gpu.func":
            for argument in edit.argument_facts(op):
                _verify_holder(op, argument)


def _verify_holder(op: ir.OpView, held: ir.OpAttributeMap | ir.DictAttr) -> None:
    for position in range(len(held)):
        entry = held[position]
        if entry.name.startswith(attributes.PREFIX):
            place = attributes.ARGUMENT if isinstance(held, ir.DictAttr) else edit.name(op)
            if problem := _problem(entry.name, entry.attr, place):
                raise Refusal.at(
                    op,
                    f"the attribute {entry.name} on this {place} {problem}",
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
