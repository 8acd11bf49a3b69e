"""`for` and `while` statements: which loops run on the device, and which are unrolled."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial, reduce

from playground.frontend import source
from playground.frontend.branches import branch, choose
from playground.frontend.counted import Counted
from playground.frontend.frames import RESULT, RETURNED, UNBOUND, Flow, KernelList, Loop, computed
from playground.frontend.joins import NOTHING
from playground.frontend.loop_ops import LoopSpec, build_loop
from playground.frontend.tracer import Tracer
from playground.language.arithmetic import logical_not
from playground.language.values import Scalar, Unusable, with_source

_SKIPPED = Unusable(
    "may have no value here, since a `break` or `continue` can come before its assignment",
    "give it a value before the loop",
)


def for_statement(tracer: Tracer, node: ast.For) -> Flow:
    sequence = tracer.evaluate(node.iter)
    with _loop(tracer) as loop:
        if counted := Counted.over(sequence):
            flow = _counted(tracer, node, loop, counted)
        else:
            with tracer.at(node.iter):
                items: Iterable[object] = tracer.unroll(sequence)
            if isinstance(sequence, KernelList):
                items = map(computed, sequence.live())
            flow = _unrolled(tracer, node, loop, items)
    return _after(tracer, node, loop, flow, ends=True)


def while_statement(tracer: Tracer, node: ast.While) -> Flow:
    endless = isinstance(node.test, ast.Constant) and bool(node.test.value)
    # A name bound in the test would not reach the body, which is another region.
    binds = any(isinstance(part, ast.NamedExpr) for part in source.walk_scope([node.test]))
    with _loop(tracer) as loop:
        finished = f"$finished{len(tracer.frame.loops)}"
        flags = _flags(node, loop)
        if binds:
            flags.append(finished)
        tracer.frame[finished] = False

        def test() -> object:
            stopped = _any_of(tracer, flags)
            if endless or binds:
                return logical_not(stopped)
            return choose(tracer, stopped, lambda: False, lambda: tracer.condition(node.test))

        def finish() -> Flow:
            tracer.frame[finished] = True
            _note_missing(tracer, loop)
            return Flow.CONTINUE

        def body() -> Flow:
            go_on = tracer.condition(node.test) if binds else True
            return branch(tracer, go_on, lambda: _iteration(tracer, node, loop), finish)

        assigned = source.assigned_names([ast.Expr(node.test), *node.body])
        live_out = _live_out(tracer, node, loop, assigned if endless or binds else [])
        flow = build_loop(tracer, LoopSpec(body, assigned + flags, live_out, test=test))
        tracer.frame[finished] = UNBOUND
    return _after(tracer, node, loop, flow, ends=not endless)


@contextmanager
def _loop(tracer: Tracer) -> Iterator[Loop]:
    frame = tracer.frame
    loop = Loop(f"$broke{len(frame.loops)}", f"$continued{len(frame.loops)}")
    frame.loops.append(loop)
    frame[loop.broke] = False
    yield loop
    frame.loops.pop()


def _breaks(statements: Sequence[ast.AST]) -> bool:
    """Whether a `break` among these statements leaves the loop that holds them."""
    return any(
        isinstance(node, ast.Break)
        or _breaks(node.orelse if isinstance(node, ast.For | ast.While) else _nested(node))
        for node in statements
    )


def _nested(node: ast.AST) -> list[ast.stmt]:
    return [child for child in ast.iter_child_nodes(node) if isinstance(child, ast.stmt)]


def _flags(node: ast.For | ast.While, loop: Loop) -> list[str]:
    """The hidden variables that can stop this loop early."""
    flags = [loop.broke] if _breaks(node.body) else []
    if any(isinstance(part, ast.Return) for part in source.walk_scope(node.body)):
        flags.append(RETURNED)
    return flags


def _any_of(tracer: Tracer, flags: Sequence[str]) -> bool | Scalar:
    possible: list[bool | Scalar] = [
        tracer.frame[flag] for flag in flags if tracer.frame[flag] is not False
    ]
    return reduce(operator.or_, possible) if possible else False


def jumped(tracer: Tracer, flow: Flow) -> bool | Scalar:
    """Whether this thread has taken one of the jumps in `flow`."""
    flags = {Flow.RETURN: RETURNED}
    if loops := tracer.frame.loops:
        flags |= {Flow.BREAK: loops[-1].broke, Flow.CONTINUE: loops[-1].continued}
    return _any_of(tracer, [flag for jump, flag in flags.items() if jump in flow])


def jump(tracer: Tracer, flow: Flow, last: bool) -> Flow:
    """`break` or `continue`. A `continue` with nothing left to skip needs no flag."""
    loop = tracer.frame.loops[-1]
    _note_missing(tracer, loop)
    if flow == Flow.BREAK or not last:
        tracer.frame[loop.broke if flow == Flow.BREAK else loop.continued] = True
    return flow


def _note_missing(tracer: Tracer, loop: Loop) -> None:
    frame = tracer.frame
    loop.missing.update(name for name in frame.local_names if isinstance(frame[name], Unusable))


def _iteration(tracer: Tracer, node: ast.For | ast.While, loop: Loop, *item: object) -> Flow:
    tracer.frame[loop.continued] = False
    if isinstance(node, ast.For):
        tracer.assign(node.target, *item)
    flow = tracer.run(node.body, last=True)
    tracer.frame[loop.continued] = UNBOUND
    return flow


def _live_out(
    tracer: Tracer, node: ast.For | ast.While, loop: Loop, candidates: Sequence[str]
) -> Callable[[], list[str]]:
    """The variables that the loop creates and later code reads.

    Pass no candidates unless the loop is sure to run at least once.
    """
    fresh = [name for name in candidates if isinstance(tracer.frame[name], Unusable)]
    end = node.body[-1].end_lineno or 0
    read_later = {
        part.id
        for part in (ast.walk(tracer.frame.node) if fresh else ())
        if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Load) and part.lineno > end
    }
    if RETURNED in _flags(node, loop):
        tracer.frame[RESULT] = NOTHING
    return lambda: [RESULT, *(name for name in fresh if name in read_later - loop.missing)]


def _counted(tracer: Tracer, node: ast.For, loop: Loop, counted: Counted) -> Flow:
    steps = counted.steps
    constants = [each for each in (steps.start, steps.stop, steps.step) if isinstance(each, int)]
    runs = len(constants) == 3 and bool(range(*constants))
    counted, bounds = counted.with_bounds()
    assigned = source.assigned_names([ast.Expr(node.target), *node.body])
    live_out = _live_out(tracer, node, loop, assigned if runs else [])
    flags = _flags(node, loop)

    def visit(counter: Scalar) -> Flow:
        with bounds.iteration(counter) as k:
            return _iteration(tracer, node, loop, counted.item(with_source(k, "python")))

    if not flags:
        return build_loop(tracer, LoopSpec(visit, assigned, live_out, bounds=bounds))

    # `scf.for` cannot stop early, so this one counts by hand in an `scf.while`.
    frame, counter = tracer.frame, f"$counter{len(tracer.frame.loops)}"
    frame[counter] = bounds.start

    def test() -> object:
        return (frame[counter] < bounds.stop) & logical_not(_any_of(tracer, flags))

    def body() -> Flow:
        k = frame[counter]
        flow = visit(k)
        frame[counter] = k + bounds.step
        return flow

    flow = build_loop(tracer, LoopSpec(body, [counter, *assigned, *flags], live_out, test=test))
    frame[counter] = UNBOUND
    return flow


def _unrolled(tracer: Tracer, node: ast.For, loop: Loop, items: Iterable[object]) -> Flow:
    def iterate(item: object) -> Flow:
        flow = _iteration(tracer, node, loop, item)
        # After a `continue`, the thread goes on to the next iteration as usual.
        return (flow & ~Flow.CONTINUE) | Flow.NEXT if Flow.CONTINUE in flow else flow

    exits = Flow(0)  # The jumps by which some threads have left the loop.
    maybe_skipped: set[str] = set()
    for iteration, item in enumerate(items):
        if not exits:
            loop.missing.clear()
        with tracer.unrolled(iteration):
            go_on = logical_not(jumped(tracer, exits))
            flow = branch(tracer, go_on, partial(iterate, item), partial(Flow, exits))
        # A jump on a compile-time condition leaves its variables unusable already.
        maybe_skipped |= {
            name for name in loop.missing if not isinstance(tracer.frame[name], Unusable)
        }
        exits |= flow & ~Flow.NEXT
        if Flow.NEXT not in flow:
            break
    for name in maybe_skipped:
        tracer.frame[name] = _SKIPPED
    return exits


def _after(tracer: Tracer, node: ast.For | ast.While, loop: Loop, flow: Flow, ends: bool) -> Flow:
    """Run any `else`, and work out how the loop as a whole can be left."""
    frame = tracer.frame
    stopped = _any_of(tracer, _flags(node, loop)) if node.orelse else False
    frame[loop.broke] = UNBOUND
    early = (flow & Flow.RETURN) | (Flow.NEXT if Flow.BREAK in flow else Flow(0))
    if not ends or frame[RETURNED] is True:
        return early or Flow.NEXT
    if not node.orelse:
        return early | Flow.NEXT
    normal = logical_not(stopped) if early else True
    return early | branch(tracer, normal, lambda: tracer.run(node.orelse), lambda: early)
