"""`if` on a run-time condition: trace both sides, then merge what they changed."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from mlir import ir

from playground.frontend import joins
from playground.frontend.frames import Flow, give_name
from playground.frontend.joins import NOTHING, Form
from playground.frontend.tracer import Tracer
from playground.language.dialects import scf
from playground.language.scope import Cell
from playground.language.values import Scalar, Unusable


def scratch_op() -> ir.Operation:
    """An op to hold blocks while they are traced, since the real op's types are not yet known."""
    return ir.Operation.create("scf.execute_region", regions=1)


def assign_results(
    tracer: Tracer, forms: dict[Cell, Form], values: Iterable[ir.Value], start: int
) -> None:
    """Set each cell from the SSA values that an op or a block gives for its form."""
    leaves = iter(values)
    for cell, form in forms.items():
        value = joins.rebuild(form, leaves, start)
        if tracer.frame.variables.get(cell.name) is cell:
            give_name(value, cell.name)
        cell.assign(value)


def branch(
    tracer: Tracer, test: bool | Scalar, then: Callable[[], Flow], otherwise: Callable[[], Flow]
) -> Flow:
    """Run `then` where `test` holds, and `otherwise` elsewhere."""
    if not isinstance(test, Scalar):
        return then() if test else otherwise()
    scratch = scratch_op()
    blocks, flows, heaps, starts = [], [], [], []
    for side in (then, otherwise):
        blocks.append(scratch.regions[0].blocks.append())
        with tracer.scope.region() as region, ir.InsertionPoint(blocks[-1]):
            flows.append(side())
        heaps.append(region.undo())
        starts.append(region.start)

    forms: dict[Cell, Form] = {}
    values: dict[Cell, list[object]] = {}
    for cell in heaps[0] | heaps[1]:
        values[cell] = [
            _value_after(tracer, cell, heap.get(cell, cell.state), flow)
            for heap, flow in zip(heaps, flows, strict=True)
        ]
        form = joins.join(*map(joins.form_of, values[cell], heaps))
        if any(value is NOTHING for value in values[cell]):
            form = joins.escape(form, starts[0])
        if form is not NOTHING:
            forms[cell] = form

    types = [type_ for form in forms.values() for type_ in joins.ir_types(form)]
    if not types and not blocks[1].operations:  # There is no need for an `else`.
        blocks.pop()
    op = ir.Operation.create("scf.if", types, [test.ir], regions=2)
    for k, block in enumerate(blocks):
        with ir.InsertionPoint(block):
            parts = (joins.flatten(values[cell][k], form, heaps[k]) for cell, form in forms.items())
            scf.yield_([leaf for part in parts for leaf in part])
        block.append_to(op.regions[k])
    scratch.erase()
    assign_results(tracer, forms, op.results, starts[0])
    return flows[0] | flows[1]


def _value_after(tracer: Tracer, cell: Cell, value: object, flow: Flow) -> object:
    """A cell's value at the end of one side, or NOTHING if that side jumps past all its reads."""
    if tracer.frame.owns(cell) and Flow.NEXT not in flow:
        if flow == Flow.RETURN or isinstance(value, Unusable):
            return NOTHING
    return value


def choose(
    tracer: Tracer, test: bool | Scalar, then: Callable[[], object], otherwise: Callable[[], object]
) -> object:
    """The value of a conditional expression. Only the chosen side runs."""
    if not isinstance(test, Scalar):
        return then() if test else otherwise()
    result = Cell(NOTHING)

    def run(side: Callable[[], object]) -> Flow:
        result.assign(side())
        return Flow.NEXT

    branch(tracer, test, lambda: run(then), lambda: run(otherwise))
    value = result.state
    result.state = NOTHING
    if isinstance(value, Unusable):
        raise value.error("this expression")
    return value
