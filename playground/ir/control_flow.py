"""The branches and loops of the `scf` dialect: building them, and following values through them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from mlir import ir
from mlir.dialects import scf

from playground.ir import edit

LOOPS = ("scf.for", "scf.while")
BRANCHES_AND_LOOPS = ("scf.if", *LOOPS)


class Carried(NamedTuple):
    """One variable that a branch or a loop carries."""

    values: list[ir.Value]  # The results and block arguments that hold it.
    sources: list[tuple[ir.OpView, int]]  # Each (op, position) of an operand that assigns it.


def carried(op: ir.OpView) -> Iterator[Carried]:
    """The variables of an `scf.if`, `scf.for` or `scf.while`, other than an induction variable."""
    name, ends = edit.name(op), list(map(edit.terminator, edit.blocks(op)))
    for k, result in enumerate(op.results):
        if name == "scf.if":
            yield Carried([result], [(end, k) for end in ends])
        elif name == "scf.for":
            yield Carried([result, edit.body(op).arguments[k + 1]], [(op, k + 3), (ends[0], k)])
        else:
            yield Carried([result, edit.blocks(op)[1].arguments[k]], [(ends[0], k + 1)])
    if name == "scf.while":
        for k, argument in enumerate(edit.body(op).arguments):
            yield Carried([argument], [(op, k), (ends[1], k)])


def values_assigned(ops: Iterable[ir.OpView]) -> dict[tuple[ir.OpView, int], list[ir.Value]]:
    """For each operand that assigns a variable of these branches and loops, what then holds it."""
    variables = (variable for op in ops for variable in carried(op))
    return {source: each.values for each in variables for source in each.sources}


def is_induction_variable(value: ir.Value) -> bool:
    op = edit.owner_op(value)
    return edit.name(op) == "scf.for" and value == edit.body(op).arguments[0]


def is_unsigned(loop: ir.OpView) -> bool:
    """Whether an `scf.for` compares its counter with its stop as unsigned numbers."""
    return edit.UNSIGNED_LOOP in loop.attributes


def is_before_stop(loop: ir.OpView, counter: ir.Value) -> ir.Value:
    """Build the test that an `scf.for` makes of its counter before each iteration."""
    return edit.compare("ult" if is_unsigned(loop) else "slt", counter, loop.operands[1])


def static_trip_count(loop: ir.OpView) -> int | None:
    """How many iterations a loop runs, if that is known at compile time."""
    if edit.name(loop) != "scf.for":
        return None
    start, stop, step = (edit.constant_of(bound) for bound in list(loop.operands)[:3])
    if start is None or stop is None or step is None or step <= 0:
        return None
    trips, end = max(0, -((start - stop) // step)), 1 << edit.width(loop.operands[0])
    if is_unsigned(loop):
        return trips if min(start, stop) >= 0 else None
    return trips if start + trips * step < end // 2 else None  # Otherwise the counter wraps.


def for_op(
    bounds: Sequence[ir.Value], inits: Sequence[ir.Value], unsigned: bool = False
) -> ir.OpView:
    """An `scf.for` with an empty body. `bounds` are its start, its stop and its step."""
    types = [value.type for value in inits]
    loop = ir.Operation.create("scf.for", types, [*bounds, *inits], regions=1).opview
    if unsigned:
        loop.attributes[edit.UNSIGNED_LOOP] = ir.UnitAttr.get()
    loop.regions[0].blocks.append(bounds[0].type, *types)
    return loop


@contextmanager
def only_if(test: ir.Value | None) -> Iterator[None]:
    """Build ops that run only if the test holds. With no test, they always run."""
    if test is None:
        yield
        return
    with ir.InsertionPoint(edit.if_op(test).then_block):
        yield
        scf.yield_([])


def branch(
    test: ir.Value,
    types: Sequence[ir.Type],
    then: Callable[[], Sequence[ir.Value]],
    otherwise: Callable[[], Sequence[ir.Value]],
) -> list[ir.Value]:
    """An `scf.if` whose sides yield what these two functions build."""
    op = edit.if_op(test, types, has_else=True)
    for block, build in ((op.then_block, then), (op.else_block, otherwise)):
        with ir.InsertionPoint(block):
            scf.yield_(list(build()))
    return list(op.results)
