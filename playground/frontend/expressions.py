"""Python expressions. Those on compile-time values are evaluated; the others emit ops."""

from __future__ import annotations

import ast
import math
import operator
import types
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from typing import Any

from playground import dtypes, limits
from playground.errors import CompileError
from playground.frontend import (
    attributes,
    calls,
    host,
    host_limits,
    names,
    rereads,
    source,
    subscripts,
)
from playground.frontend.branches import choose
from playground.frontend.frames import BUILT_IN_SEQUENCES, Frame, KernelList
from playground.frontend.python_calls import is_ours
from playground.frontend.tracer import Tracer
from playground.frontend.unsupported import unsupported
from playground.language import arithmetic, dims, dots, kinds, operators, printing, stand_ins
from playground.language.casts import truth
from playground.language.global_tensor import GlobalAddress
from playground.language.tensors import Tensor
from playground.language.threads import RuntimeRange
from playground.language.values import (
    Numeric,
    Scalar,
    Unusable,
    Value,
    Vector,
    is_number,
    number_type,
)
from playground.language.views import FromEnd
from playground.synonyms import as_key_of

# The `!r`, `!s` and `!a` of an f-string.
_CONVERSIONS: dict[int, Callable[[object], str]] = {ord("r"): repr, ord("s"): str, ord("a"): ascii}


def evaluate(tracer: Tracer, node: ast.expr) -> object:
    if isinstance(node, ast.Constant):
        return node.value
    with tracer.at(node):
        value = _evaluate(tracer, node)
        if isinstance(value, Unusable):
            raise value.error(f"`{ast.unparse(node)}`")
        return _resolve_size(tracer, value)


def _resolve_size(tracer: Tracer, value: object) -> object:
    """A Dim has its value however it was reached, such as through a captured tuple."""
    return names.resolve_generic(tracer, value) if isinstance(value, dims.Size) else value


def _evaluate(tracer: Tracer, node: ast.expr) -> object:
    match node:
        case ast.Name():
            return names.look_up(tracer, node.id)
        case ast.BinOp():
            return operate(tracer, node.op, tracer.evaluate(node.left), tracer.evaluate(node.right))
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int(number))) if number:
            return FromEnd(-number)
        case ast.UnaryOp(op=ast.Not()):
            return arithmetic.logical_not(condition(tracer, node.operand))
        case ast.UnaryOp():
            row, operand = operators.BY_NODE[type(node.op)], tracer.evaluate(node.operand)
            if method := _own_operator(tracer, operand, row.method):
                return calls.call(tracer, method, [operand], {})
            return tracer.on_host(arithmetic.unary, row.symbol, operand)
        case ast.BoolOp():
            return _short_circuit(tracer, node.op, node.values, tracer.evaluate)
        case ast.Compare():
            return _chain(tracer, tracer.evaluate(node.left), node.ops, node.comparators)
        case ast.IfExp():
            then, otherwise = (partial(evaluate, tracer, n) for n in (node.body, node.orelse))
            return choose(tracer, condition(tracer, node.test), then, otherwise)
        case ast.Call():
            return _call(tracer, node)
        case ast.Attribute():
            return attributes.get(tracer, tracer.evaluate(node.value), node.attr)
        case ast.Subscript():
            container = tracer.evaluate(node.value)
            return subscripts.get_item(tracer, container, tracer.evaluate(node.slice))
        case ast.Slice():
            parts = node.lower, node.upper, node.step
            return slice(*(part and tracer.evaluate(part) for part in parts))
        case ast.Tuple():
            return host_limits.check_nesting(tuple(_items(tracer, node.elts)))
        case ast.List():
            return host_limits.check_nesting(KernelList(_items(tracer, node.elts)))
        case ast.ListComp() | ast.GeneratorExp():
            return _comprehension(tracer, node)
        case ast.Lambda():
            return calls.Closure.of(tracer, node)
        case ast.NamedExpr():
            return _bind_name(tracer, node.target, tracer.evaluate(node.value))
        case ast.JoinedStr():
            return host.adopt(printing.concatenate(list(map(tracer.evaluate, node.values))))
        case ast.FormattedValue():
            value = tracer.evaluate(node.value)
            spec = tracer.evaluate(node.format_spec) if node.format_spec else ""
            host_limits.check_format(spec)
            return tracer.on_host(printing.to_text, value, spec, _CONVERSIONS.get(node.conversion))
    raise unsupported(node)


def _bind_name(tracer: Tracer, target: ast.Name, value: object) -> object:
    """`target := value`. In a comprehension, it sets a variable of the function around that."""
    frame = tracer.frame
    while frame.outer and not isinstance(frame.node, source.Definition):
        frame = frame.outer
    frame[target.id] = value
    tracer.note_type(target.id, target.lineno, value)
    return frame[target.id]


def condition(tracer: Tracer, node: ast.expr) -> bool | Scalar:
    """An expression's truth. Here the sides of `and` and `or` need no common type."""
    with tracer.at(node):
        if isinstance(node, ast.BoolOp):
            return truth(_short_circuit(tracer, node.op, node.values, tracer.condition))
        return rereads.ask(tracer, truth, tracer.evaluate(node))


def _short_circuit(
    tracer: Tracer, op: ast.boolop, nodes: list[ast.expr], visit: Callable[[ast.expr], object]
) -> object:
    first = visit(nodes[0])
    if len(nodes) == 1:
        return first
    test, is_and = rereads.ask(tracer, truth, first), isinstance(op, ast.And)
    # If `first` is itself a bool and decides the result, its value on that path is known.
    if isinstance(first, Scalar) and isinstance(test, Scalar) and first.ir == test.ir:
        first = not is_and
    rest = partial(_short_circuit, tracer, op, nodes[1:], visit)
    if is_and:
        return choose(tracer, test, rest, lambda: first)
    return choose(tracer, test, lambda: first, rest)


def _chain(tracer: Tracer, left: object, ops: list[ast.cmpop], rest: list[ast.expr]) -> object:
    """A chain of comparisons such as `a < b <= c`, which stops at the first false one."""
    right = tracer.evaluate(rest[0])
    result = _compare(tracer, ops[0], left, right)
    if len(ops) == 1:
        return result
    test = rereads.ask(tracer, truth, result)
    return choose(tracer, test, lambda: _chain(tracer, right, ops[1:], rest[1:]), lambda: False)


def _compare(tracer: Tracer, op: ast.cmpop, left: object, right: object) -> object:
    left, right = _resolve_size(tracer, left), _resolve_size(tracer, right)
    if isinstance(op, ast.Is | ast.IsNot):
        if type(left) is type(right) and type(left) in (list, dict, set):
            tracer.guards.require_same_containers()
        return stand_ins.is_same(left, right) == isinstance(op, ast.Is)
    if isinstance(op, ast.In | ast.NotIn):
        found = _contains(tracer, right, left)
        return found if isinstance(op, ast.In) else arithmetic.logical_not(found)
    if isinstance(op, ast.Eq | ast.NotEq) and not (is_number(left) and is_number(right)):
        equal = _equal(tracer, left, right)
        if equal is not None:
            return equal if isinstance(op, ast.Eq) else arithmetic.logical_not(equal)
    return operate(tracer, op, left, right)


def _equal(tracer: Tracer, left: Any, right: Any) -> object:
    """Equality that Python cannot be left to test, or None for any other operands."""
    if left is None or right is None:
        return left is right
    if stand_ins.is_array_class(left) or stand_ins.is_array_class(right):
        return stand_ins.is_same(left, right)
    for a, b in ((left, right), (right, left)):
        if isinstance(a, Scalar) and isinstance(b, str):
            return False
        if kinds.defines_equality(a):
            equal = calls.call(tracer, _own_operator(tracer, a, "__eq__"), [a, b], {})
            return left is right if equal is NotImplemented else equal
    if type(left) is type(right) and kinds.is_struct(left):
        left, right = kinds.compared_members(left), kinds.compared_members(right)
    if not any(isinstance(left, k) and isinstance(right, k) for k in (tuple, list)):
        return None
    pairs = (_compare(tracer, ast.Eq(), a, b) for a, b in zip(left, right, strict=True))
    return len(left) == len(right) and reduce(operator.and_, pairs, True)


def _contains(tracer: Tracer, container: object, item: Any) -> object:
    item = as_key_of(container, item)
    if isinstance(container, tuple | list | range) and container:
        if _lacks_call("==", item, container[0]):
            number_type(item, "`in`")  # It refuses, and says to call it.
    if type(container) is tuple and any(isinstance(each, dims.Size) for each in container):
        container = tuple(_resolve_size(tracer, each) for each in container)
    if not (host.holds_run_time((container, item)) or stand_ins.is_array_class(item)):
        if isinstance(container, range) and type(item) not in (int, bool):
            # Python would compare it with each number of the range in turn.
            if is_number(item):
                return math.isfinite(item) and item == int(item) and int(item) in container
            host_limits.require_items(len(container[: limits.CONSTANT_ITEMS + 1]))
        return rereads.ask(tracer, operator.contains, container, item)
    if isinstance(container, range | RuntimeRange) and isinstance(container.step, int):
        start, stop, step = container.start, container.stop, container.step
        inside = (start <= item) & (item < stop) if step > 0 else (stop < item) & (item <= start)
        if isinstance(item, Numeric) and item.dtype.bits < 64 and not item.dtype.is_float:
            item = dtypes.i64(item)
        return inside & (item % abs(step) == start % abs(step))
    matches = (_compare(tracer, ast.Eq(), item, each) for each in tracer.unroll(container))
    return reduce(operator.or_, matches, False)


def _own_operator(tracer: Tracer, value: object, name: str) -> types.FunctionType | None:
    """The method with which a struct defines an operator, if it does."""
    method = attributes.of_class(tracer, type(value), name) if kinds.is_struct(value) else None
    return method if isinstance(method, types.FunctionType) else None


def _lacks_call(symbol: str, value: object, other: object) -> bool:
    """Whether `value` is a function where its result was meant, as in `pg.thread_id == 0`."""
    if not (isinstance(value, types.FunctionType) and is_number(other)):
        return False
    if symbol in ("==", "!="):
        return is_ours(value)  # A user may test whether a setting is their own function or 0.
    return True


def operate(tracer: Tracer, op: ast.operator | ast.cmpop, left: Any, right: Any) -> Any:
    """Apply a binary operator."""
    if isinstance(op, ast.MatMult) and tracer.scope.tile:
        return dots.dot(left, right)
    if type(op) not in operators.BY_NODE:
        raise unsupported(op)
    row, sides = operators.BY_NODE[type(op)], (left, right)
    if row.symbol == "%" and isinstance(left, str) and host.holds_run_time(right):
        raise CompileError("`%` cannot format run-time values", "use an f-string")
    if all(isinstance(side, Scalar) or type(side) in (int, float) for side in sides):
        if isinstance(left, Scalar) or isinstance(right, Scalar):  # No Python code takes part.
            return host.on_host(arithmetic.binary, row.symbol, left, right)
    for name, operands in ((row.method, sides), (row.reflected_method, (right, left))):
        if method := _own_operator(tracer, operands[0], name):
            if (result := calls.call(tracer, method, operands, {})) is not NotImplemented:
                return result
    if _lacks_call(row.symbol, left, right) or _lacks_call(row.symbol, right, left):
        return arithmetic.binary(row.symbol, left, right)  # It refuses, and says to call it.
    if not isinstance(left, Value) and not isinstance(right, Value):
        host.on_host(host_limits.check_operator, row.function.__name__, left, right)
    if not any(isinstance(side, GlobalAddress) for side in sides):
        if all(map(is_number, sides)) or any(isinstance(s, Value | Vector | Tensor) for s in sides):
            return host.adopt(tracer.on_host(arithmetic.binary, row.symbol, left, right))
    if row.symbol in ("+", "*") and all(type(side) in (*BUILT_IN_SEQUENCES, int) for side in sides):
        return host.adopt(host.on_host(row.function, left, right))  # This looks inside no item.
    return host.adopt(tracer.on_host(row.function, left, right))


def _items(tracer: Tracer, nodes: Sequence[ast.expr]) -> list[object]:
    items: list[object] = []
    for node in nodes:
        if isinstance(node, ast.Starred):
            items += tracer.unroll(tracer.evaluate(node.value))
        else:
            items.append(tracer.evaluate(node))
    return items


def _call(tracer: Tracer, node: ast.Call) -> object:
    callee, args = tracer.evaluate(node.func), _items(tracer, node.args)
    kwargs: dict[str, object] = {}
    for keyword in node.keywords:
        value = tracer.evaluate(keyword.value)
        given = {keyword.arg: value} if keyword.arg else tracer.on_host(dict, value)
        if repeated := given.keys() & kwargs.keys():
            raise CompileError(f"the argument `{min(repeated)}` is given twice", "remove one")
        kwargs |= given
    return calls.call(tracer, callee, args, kwargs)


def _comprehension(tracer: Tracer, node: ast.ListComp | ast.GeneratorExp) -> KernelList:
    """A comprehension is always unrolled, since its length must be known."""
    outer = tracer.frame
    bound = frozenset(source.assigned_names([each.target for each in node.generators]))

    def produce(clauses: list[ast.comprehension], sequence: object) -> Iterator[object]:
        for iteration, item in enumerate(tracer.unroll(sequence)):
            with tracer.unrolled(iteration):
                tracer.count_statement()
                tracer.assign(clauses[0].target, item)
                if not all(_static_condition(tracer, test) for test in clauses[0].ifs):
                    continue
                if clauses[1:]:
                    yield from produce(clauses[1:], tracer.evaluate(clauses[1].iter))
                else:
                    yield tracer.evaluate(node.elt)

    first = tracer.evaluate(node.generators[0].iter)
    with tracer.inside(Frame(node, outer.label, bound, outer=outer), is_call=False):
        items = list(produce(node.generators, first))
    return host_limits.check_nesting(KernelList(items))


def _static_condition(tracer: Tracer, node: ast.expr) -> bool:
    test = condition(tracer, node)
    if isinstance(test, Scalar):
        raise CompileError(
            "a comprehension's length must be known at compile time, but its `if` is not",
            "keep every item, and move the test: `a if test else b`",
        )
    return test
