"""Builds `scf.for` and `scf.while`, and finds the types of the values that they carry.

A body is traced with a guess at those types. If it hands back something wider (`s = 0`, then
`s += 0.5`), the ops are thrown away and it is traced again. Each loop keeps its last answer as its
next guess, so that a nest of depth d is traced about d times, and not 2**d.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from mlir import ir

from playground import dtypes
from playground.errors import CompileError
from playground.frontend import joins
from playground.frontend.branches import assign_results, scratch_op
from playground.frontend.frames import Flow
from playground.frontend.joins import NOTHING, Form
from playground.frontend.tracer import Tracer
from playground.ir import attributes, edit
from playground.language.casts import cast
from playground.language.dialects import scf
from playground.language.scope import Cell, next_serial
from playground.language.values import Scalar, Unusable

_NOT_AFTER = Unusable(
    "is assigned only inside a loop, which may end without doing so",
    "give it a value before the loop",
)


@dataclass
class LoopSpec:
    """A counted loop has `bounds` and passes its counter to `body`. Any other has a `test`."""

    body: Callable[..., Flow]
    assigned: Sequence[str]
    # Called after the body: the variables that start in the loop, and are surely set when it ends.
    live_out: Callable[[], Sequence[str]]
    bounds: Sequence[Scalar] = ()
    test: Callable[[], object] | None = None


@dataclass
class _Attempt:
    """One trace of a loop, which is kept only if the types that it assumed were wide enough."""

    scratch: ir.Operation
    blocks: list[ir.Block]
    condition: Scalar | None
    flow: Flow
    heap: joins.Heap
    start: int


def build_loop(tracer: Tracer, spec: LoopSpec) -> Flow:
    hints = tracer.loop_hints.setdefault(tracer.site(), {})
    forms, start = _first_guess(tracer, spec, hints), next_serial()
    while True:
        op_count = tracer.scope.op_count
        attempt = _trace(tracer, spec, forms, start)
        wider = dict(forms)
        for cell, value in attempt.heap.items():
            if _has_value(cell):
                entry = forms.get(cell) or joins.form_of(cell.state)
                joined = joins.join(entry, joins.form_of(value, attempt.heap))
                if joined is not entry:
                    wider[cell] = joins.forget_bounds(joined)
        if _unchanged(wider, forms):
            wider = {cell: joins.settle_floats(form) for cell, form in forms.items()}
        if _unchanged(wider, forms):
            break
        forms = wider
        attempt.scratch.erase()
        tracer.scope.op_count = op_count
        tracer.scope.discarded.append(range(start, next_serial()))
        cells = tracer.scope.cells
        for key in [key for key, cell in cells.items() if cell.serial > attempt.start]:
            del cells[key]
    hints.update({cell.key: joins.forget_values(form) for cell, form in forms.items()})
    _finish(tracer, spec, forms, attempt)
    return attempt.flow


def _has_value(cell: Cell) -> bool:
    return cell.state is not NOTHING and not isinstance(cell.state, Unusable)


def _unchanged(new: dict[Cell, Form], old: dict[Cell, Form]) -> bool:
    return all(form is old.get(cell) for cell, form in new.items())


def _first_guess(tracer: Tracer, spec: LoopSpec, hints: dict[Hashable, Form]) -> dict[Cell, Form]:
    cells = filter(_has_value, map(tracer.frame.cell, spec.assigned))
    forms = {cell: joins.loosen(joins.form_of(cell.state)) for cell in cells}
    variables: dict[Hashable, Cell] = {cell.key: cell for cell in forms}
    for key, hint in hints.items():
        if (cell := variables.get(key, tracer.scope.cells.get(key))) is not None:
            forms[cell] = joins.join(forms.get(cell) or joins.form_of(cell.state), hint)
    return forms


def _trace(tracer: Tracer, spec: LoopSpec, forms: dict[Cell, Form], start: int) -> _Attempt:
    scratch = scratch_op()
    types = [type_ for form in forms.values() for type_ in joins.ir_types(form)]
    blocks, condition = [], None
    if spec.test:
        blocks.append(scratch.regions[0].blocks.append(*types))
        with tracer.scope.region() as region, ir.InsertionPoint(blocks[0]):
            assign_results(tracer, forms, blocks[0].arguments, start)
            with tracer.scope.region() as inner:
                condition = cast(spec.test(), dtypes.bool_)
        if any(state is not NOTHING for state in inner.before.values()):
            raise CompileError(
                "the condition of this loop changes a list or a tensor's view",
                "write `while True:`, and test inside it with `break`",
            )
        region.undo()
    counters = [] if spec.test else [dtypes.i64.ir_type()]
    body = scratch.regions[0].blocks.append(*counters, *types)
    with tracer.scope.region() as region, ir.InsertionPoint(body):
        assign_results(tracer, forms, list(body.arguments)[len(counters) :], start)
        flow = spec.body() if spec.test else spec.body(Scalar(body.arguments[0], dtypes.i64))
    return _Attempt(scratch, [*blocks, body], condition, flow, region.undo(), start)


def _finish(tracer: Tracer, spec: LoopSpec, forms: dict[Cell, Form], attempt: _Attempt) -> None:
    heap = attempt.heap
    starts = {cell: cell.state for cell in forms}
    for cell in map(tracer.frame.cell, spec.live_out()):
        if cell in heap and cell not in forms:
            starts[cell] = NOTHING
            forms[cell] = joins.escape(joins.form_of(heap[cell], heap), attempt.start)
            for block in attempt.blocks:
                for type_ in joins.ir_types(forms[cell]):
                    block.add_argument(type_, edit.current_location())

    def leaves(states: joins.Heap, heap: joins.Heap | None) -> list[ir.Value]:
        return [leaf for c, form in forms.items() for leaf in joins.flatten(states[c], form, heap)]

    with ir.InsertionPoint(attempt.blocks[-1]):
        scf.yield_(leaves(heap, heap))
    if spec.test:
        with ir.InsertionPoint(attempt.blocks[0]):
            scf.condition(attempt.condition, list(attempt.blocks[0].arguments))
    inits = leaves(starts, None)
    op = ir.Operation.create(
        "scf.while" if spec.test else "scf.for",
        [value.type for value in inits],
        [bound.ir for bound in spec.bounds] + inits,
        regions=len(attempt.blocks),
    )
    if spec.bounds and not spec.bounds[0].dtype.is_signed:
        op.attributes[edit.UNSIGNED_LOOP] = ir.UnitAttr.get()
    elif spec.bounds and edit.constant_of(spec.bounds[2].ir) != 1:
        attributes.NO_WRAP.set(op)
    for block, region in zip(attempt.blocks, op.regions, strict=True):
        block.append_to(region)
    attempt.scratch.erase()
    assign_results(tracer, forms, op.results, attempt.start)
    for cell in heap:
        if cell not in forms and tracer.frame.owns(cell) and not _has_value(cell):
            cell.assign(_NOT_AFTER)
