"""Recognises the ops that stand for Python's `and`, `or`, `not` and `%`, a check and a counter."""

from __future__ import annotations

from collections.abc import Iterator

from mlir import ir

from playground.ir import attributes, edit


def conjuncts(condition: ir.Value, holds: bool) -> Iterator[tuple[ir.Value, bool]]:
    """The simplest conditions, each with an answer, that together say that this one has `holds`."""
    pending, seen = [(condition, holds)], set()
    while pending:
        part = pending.pop()
        if part not in seen:
            seen.add(part)
            if smaller := _parts(*part):
                pending += reversed(smaller)
            else:
                yield part


def _parts(condition: ir.Value, holds: bool) -> list[tuple[ir.Value, bool]]:
    name, operands = edit.producer(condition), edit.operands_of(condition)
    if name == ("arith.andi" if holds else "arith.ori"):
        return [(operand, holds) for operand in operands]
    if name == "arith.xori" and edit.constant_of(operands[1]):
        return [(operands[0], not holds)]
    if name == "scf.if":
        # `a and b` is an `if` whose other side gives False, so that side was not the one taken.
        ends = map(edit.terminator, edit.blocks(edit.owner_op(condition)))
        sides = [end.operands[ir.OpResult(condition).result_number] for end in ends]
        for taken, other in ((0, 1), (1, 0)):
            known = edit.constant_of(sides[other])
            if known is not None and bool(known) != holds:
                return [(operands[0], taken == 0), (sides[taken], holds)]
    return []


def checked_op(value: ir.Value) -> ir.OpView | None:
    """If a check gives this value, the op that makes it when the check passes."""
    check = edit.defining_op(value)
    if check is None or not attributes.CHECK.is_on(check):
        return None
    return edit.defining_op(edit.terminator(edit.body(check)).operands[0])


def modulus(select: ir.OpView) -> ir.Value | None:
    """`n`, if this is the last op of Python's `a % n`, which adds `n` to a negative remainder."""
    is_negative, raised, remainder = select.operands
    division = checked_op(remainder) or edit.defining_op(remainder)
    if division is None or edit.name(division) != "arith.remsi":
        return None
    divisor = division.operands[1]

    def is_op(value: ir.Value, name: str) -> bool:
        return edit.producer(value) == name and edit.operands_of(value) == [remainder, divisor]

    def compared_with_zero(condition: ir.Value, predicate: str) -> ir.Value | None:
        op = edit.owner_op(condition)
        matches = edit.producer(condition) == "arith.cmpi" and edit.predicate_of(op) == predicate
        return op.operands[0] if matches and edit.constant_of(op.operands[1]) == 0 else None

    if edit.producer(is_negative) == "arith.andi":
        is_nonzero, is_negative = edit.operands_of(is_negative)
        if compared_with_zero(is_nonzero, "ne") != remainder:
            return None
    sign = compared_with_zero(is_negative, "slt")
    if sign is None or not (sign == remainder or is_op(sign, "arith.xori")):
        return None
    return divisor if is_op(raised, "arith.addi") else None


def increment(variable: ir.Value, following: ir.Value) -> ir.Value | None:
    """`n`, if a loop's variable is followed by `variable + n` in the next iteration."""
    others = [each for each in edit.operands_of(following) if each != variable]
    return others[0] if edit.producer(following) == "arith.addi" and len(others) == 1 else None


def bounds_in_while(loop: ir.OpView, variable: ir.Value) -> list[ir.Value] | None:
    """The start, stop and step, if this is the `i` in the body of `while i < stop: i += step`."""
    test, body = edit.blocks(loop)
    if edit.defining_block(variable) != body:
        return None
    goes_on, *passed = edit.terminator(test).operands
    tested = passed[ir.BlockArgument(variable).arg_number]
    if tested not in list(test.arguments):
        return None
    position = ir.BlockArgument(tested).arg_number
    step = increment(variable, edit.terminator(body).operands[position])
    for part, holds in conjuncts(goes_on, True):
        if step is not None and holds and edit.producer(part) == "arith.cmpi":
            left, stop = edit.operands_of(part)
            if left == tested and edit.predicate_of(edit.owner_op(part)) == "slt":
                return [loop.operands[position], stop, step]
    return None
