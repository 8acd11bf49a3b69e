"""Python statements, traced one after another."""

from __future__ import annotations

import ast
import importlib
from collections.abc import Sequence
from functools import partial

from mlir import ir

from playground.dtypes import DType
from playground.errors import CompileError
from playground.frontend import calls, expressions, host, loops, subscripts
from playground.frontend.branches import branch
from playground.frontend.frames import RESULT, RETURNED, UNBOUND, Flow, KernelList
from playground.frontend.tracer import Tracer
from playground.frontend.unsupported import unsupported
from playground.ir import attributes
from playground.language import checks, printing
from playground.language.arithmetic import logical_not
from playground.language.casts import cast
from playground.language.dialects import nvvm
from playground.language.tensors import Tensor
from playground.language.values import describe


def run(tracer: Tracer, body: Sequence[ast.stmt], last: bool = False) -> Flow:
    for position, node in enumerate(body):
        is_final = position == len(body) - 1
        with tracer.at(node):
            tracer.count_statement()
            if isinstance(node, ast.If):
                test = tracer.condition(node.test)
                sides = [node.body, node.orelse]
                # What follows an early exit belongs to the other side, which then needs no flag.
                if not isinstance(test, bool) and any(map(_always_jumps, sides)):
                    rest = body[position + 1 :]
                    sides = [side if _always_jumps(side) else [*side, *rest] for side in sides]
                    is_final = True
                then, otherwise = (partial(run, tracer, side, last and is_final) for side in sides)
                flow = branch(tracer, test, then, otherwise)
            else:
                flow = _statement(tracer, node, last and is_final)
            if is_final or Flow.NEXT not in flow:
                return flow
            if flow != Flow.NEXT:
                return _unless_jumped(tracer, flow & ~Flow.NEXT, body[position + 1 :], last)
    return Flow.NEXT


def _unless_jumped(tracer: Tracer, jumps: Flow, rest: Sequence[ast.stmt], last: bool) -> Flow:
    go_on = logical_not(loops.jumped(tracer, jumps))
    return branch(tracer, go_on, lambda: run(tracer, rest, last), lambda: jumps)


def _always_jumps(statements: list[ast.stmt]) -> bool:
    final = statements[-1] if statements else None
    if isinstance(final, ast.If):
        return _always_jumps(final.body) and _always_jumps(final.orelse)
    return isinstance(final, ast.Return | ast.Break | ast.Continue)


def _statement(tracer: Tracer, node: ast.stmt, last: bool) -> Flow:
    match node:
        case ast.For():
            return loops.for_statement(tracer, node)
        case ast.While():
            return loops.while_statement(tracer, node)
        case ast.Break():
            return loops.jump(tracer, Flow.BREAK, last)
        case ast.Continue():
            return loops.jump(tracer, Flow.CONTINUE, last)
        case ast.Return():
            return _return(tracer, node, last)
        case ast.With():
            return _with(tracer, node)
        case ast.Expr():
            _expression(tracer, node)
        case ast.Assign():
            value = tracer.evaluate(node.value)
            for target in node.targets:
                assign(tracer, target, value)
        case ast.AnnAssign(value=ast.expr() as expression):
            value, annotation = tracer.evaluate(expression), tracer.evaluate(node.annotation)
            if isinstance(annotation, DType):
                value = tracer.on_host(cast, value, annotation)
            assign(tracer, node.target, value)
        case ast.AugAssign():
            _update(tracer, node)
        case ast.Assert():
            _assert(tracer, node)
        case ast.FunctionDef(decorator_list=[]):
            tracer.frame[node.name] = calls.Closure.of(tracer, node)
        case ast.Delete(targets=targets) if all(isinstance(t, ast.Name) for t in targets):
            for target in targets:
                assign(tracer, target, UNBOUND)
        case ast.Import(names=[ast.alias(name=name, asname=alias)]) if "." not in name:
            tracer.frame[alias or name] = host.on_host(importlib.import_module, name)
        case ast.Pass() | ast.AnnAssign():
            pass
        case _:
            raise unsupported(node)
    return Flow.NEXT


def _expression(tracer: Tracer, node: ast.Expr) -> None:
    value = tracer.evaluate(node.value)
    if isinstance(node.value, ast.Name | ast.Attribute) and callable(value):
        raise CompileError(
            f"{ast.unparse(node.value)} is named here but not called, so it does nothing",
            f"write {ast.unparse(node.value)}()",
        )


def _return(tracer: Tracer, node: ast.Return, last: bool) -> Flow:
    frame = tracer.frame
    value = tracer.evaluate(node.value) if node.value else None
    if frame is tracer.frames[0]:
        if value is not None:
            raise CompileError(
                f"a kernel cannot return a value, but this returns {describe(value)}",
                "store the result in an array argument, as in out[i] = value",
            )
        if tracer.scope.regions and not isinstance(node, calls.ImplicitReturn):
            # From here on, barriers do not wait for this thread.
            attributes.RETURN.set(nvvm.exit())
    frame[RESULT] = value
    if frame.loops or not last:
        frame[RETURNED] = True
    return Flow.RETURN


def _with(tracer: Tracer, node: ast.With) -> Flow:
    """Allowed only to fill a raw op's regions: `with ir.InsertionPoint(op.body):`."""
    manager = tracer.evaluate(node.items[0].context_expr)
    if len(node.items) > 1 or not isinstance(manager, ir.InsertionPoint):
        raise unsupported(node)
    with manager:
        return run(tracer, node.body)


def _assert(tracer: Tracer, node: ast.Assert) -> None:
    test = tracer.condition(node.test)
    if test is True:
        return
    message = f"assertion failed: {ast.unparse(node.test)}"
    fix = "change the arguments so that it holds, or correct the condition"
    if test is False and not tracer.scope.regions:
        detail = tracer.on_host(printing.to_text, tracer.evaluate(node.msg)) if node.msg else ""
        raise CompileError(
            message + (f": {detail}" if isinstance(detail, str) and detail else ""), fix
        )
    if isinstance(node.msg, ast.Constant):
        message += f": {node.msg.value!s}"
    elif node.msg:
        # Python builds the message only on failure. The host adds it to the error.
        def explain(text: ast.expr = node.msg) -> Flow:
            printing.emit_text("assert", tracer.on_host(printing.to_text, tracer.evaluate(text)))
            return Flow.NEXT

        branch(tracer, logical_not(test), explain, lambda: Flow.NEXT)
    checks.require(test, "assert", message.replace("{", "{{").replace("}", "}}"), fix)


def _update(tracer: Tracer, node: ast.AugAssign) -> None:
    target = node.target
    if isinstance(target, ast.Subscript):
        container, key = tracer.evaluate(target.value), tracer.evaluate(target.slice)
        with tracer.at(target):
            old = subscripts.get_item(tracer, container, key)
        new = _in_place(tracer, node, old)
        with tracer.at(target):
            subscripts.set_item(tracer, container, key, new)
        return
    old = tracer.evaluate(target)
    new = _in_place(tracer, node, old)
    if not isinstance(old, KernelList):
        assign(tracer, target, new)


def _in_place(tracer: Tracer, node: ast.AugAssign, old: object) -> object:
    """The result of `old += value` or the like. A list is changed, for all who hold it to see."""
    value = tracer.evaluate(node.value)
    if type(old) is list:
        raise CompileError(
            "this would change a list in place, and only a list made in the kernel can change",
            "make a new list, as in `a = a + [b]`",
        )
    if not isinstance(old, KernelList):
        return expressions.operate(tracer, node.op, old, value)
    if isinstance(node.op, ast.Add):
        value = list(tracer.unroll(value))
    old.change(tuple(expressions.operate(tracer, node.op, old, value)))
    return old


def assign(tracer: Tracer, target: ast.expr, value: object) -> None:
    if isinstance(target, ast.Name):
        tracer.frame[target.id] = value
        tracer.note_type(target.id, target.lineno, value)
        return
    with tracer.at(target):
        if isinstance(target, ast.Subscript):
            container, key = tracer.evaluate(target.value), tracer.evaluate(target.slice)
            subscripts.set_item(tracer, container, key, value)
        elif isinstance(target, ast.Tuple | ast.List):
            starred = any(isinstance(each, ast.Starred) for each in target.elts)
            if isinstance(value, Tensor) and value.shape and not starred:
                count, size = len(target.elts), value.shape[0]
                message = f"{{0}} values cannot be unpacked into {count} names"
                checks.require(size == count, "bounds", message, "write a name for each", size)
                value = [value[k] for k in range(count)]
            _unpack(tracer, target.elts, list(tracer.unroll(value)))
        else:
            raise CompileError(
                "a kernel cannot assign to an attribute",
                "use a plain variable; to change a struct, build a new one",
            )


def _unpack(tracer: Tracer, targets: list[ast.expr], items: list[object]) -> None:
    given = len(items)
    for k, target in enumerate(targets):
        if isinstance(target, ast.Starred) and given >= len(targets) - 1:
            end = given - (len(targets) - k - 1)
            items[k:end] = [KernelList(items[k:end])]
    if len(items) != len(targets):
        raise CompileError(
            f"{given} values cannot be unpacked into {len(targets)} names",
            "write one name for each value",
        )
    for target, item in zip(targets, items, strict=True):
        assign(tracer, target.value if isinstance(target, ast.Starred) else target, item)
