"""What `pg.exp`, `pg.sum` and `pg.ops.matmul` do when given a symbol. They keep a kernel's dtypes.

NumPy's functions come here too, and are passed on.
"""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from playground import dtypes
from playground.dtypes import DType
from playground.errors import CompileError
from playground.fusion.graph import elementwise, numbers, numpy_rules, operations
from playground.fusion.graph.builder import current_builder
from playground.fusion.graph.nodes import Value
from playground.fusion.graph.sizes import ShapeError
from playground.fusion.tracing import library, numpy_functions
from playground.fusion.tracing.symbols import Symbol, apply, array, lift
from playground.language import operators, ufuncs


def call(
    name: str, original: Callable[..., object], args: Sequence[Any], kwargs: dict[str, object]
) -> object:
    """Add the ops for a function, named as in "sum" (for `pg.sum`), "ops.sum" or "np.sum".

    If the arguments are all numbers, the host will call the `original` function on their values.
    """
    short = name.removeprefix("np.")
    title = name if name != short else f"pg.{name}"
    _refuse_out(title, kwargs.get("out"))
    kwargs = {key: value for key, value in kwargs.items() if key != "out"}
    if name in ("binary", "unary"):
        table = operators.BINARY if name == "binary" else operators.UNARY
        return apply(table[args[0]].numpy_name, *args[1:])
    if short in elementwise.FUNCTIONS and name not in _FUNCTIONS and not kwargs:
        if all(map(numbers.is_number, args)):
            return numbers.Number.derived(f"{short}({', '.join(map(repr, args))})", original, *args)
        if name == short:
            return apply(name, *args)
        if isinstance(original, np.ufunc):
            return Symbol(numpy_rules.ufunc(original, [lift(arg, name) for arg in args]))
    if short in ufuncs.PAIRS and isinstance(original, np.ufunc) and not kwargs:
        return tuple(map(Symbol, numpy_rules.results(original, [lift(arg, name) for arg in args])))
    function = _FUNCTIONS.get(name)
    if function is None and short in (*elementwise.FUNCTIONS, *ufuncs.PAIRS) and kwargs:
        raise CompileError(
            f"{title} cannot be used with keywords in a fused function",
            "convert the operands with .astype in place of `dtype`, and use np.where for `where`",
        )
    if function is None:
        raise CompileError(
            f"{title} cannot be used in a fused function",
            "build it from the operators and functions that docs/fusion.md lists",
        )
    try:
        bound = inspect.signature(function).bind(*args, **kwargs)
    except TypeError as error:
        usage = ", ".join(inspect.signature(function).parameters)
        raise CompileError(f"{title}(): {error}", f"call it as {title}({usage})") from None
    _refuse_out(title, bound.arguments.get("out"))
    return function(*args, **kwargs)


def _refuse_out(title: str, out: object) -> None:
    if out is not None:
        raise CompileError(
            f"{title} takes no `out` in a fused function",
            f"assign its result, as in out[...] = {title}(...)",
        )


def _symbol(x: object, role: str) -> Symbol:
    return x if isinstance(x, Symbol) else Symbol(array(x, role))


def _floats(x: object, role: str, least_rank: int) -> Symbol:
    found = _symbol(x, role)
    if not found.dtype.is_float:
        raise ShapeError(f"{role} got an array of {found.dtype}", "convert it to a float type")
    if found.ndim < least_rank:
        raise ShapeError(
            f"{role} got shape {found.shape}, and needs at least {least_rank} dimensions",
            "add an axis, as in x[None]",
        )
    return found


def _sum(tile: object, axis: object = None, keepdims: object = False) -> Symbol:
    return Symbol(operations.reduce("sum", array(tile, "sum"), axis, keepdims))


def _extreme(kind: str, tile: object, axis: object = None, keepdims: object = False) -> Symbol:
    return Symbol(operations.extreme(kind, array(tile, kind), axis, keepdims))


def _dot(a: object, b: object, acc: object = None, precision: str | None = None) -> Symbol:
    product = Symbol(operations.matmul(array(a, "pg.dot"), array(b, "pg.dot"), precision))
    return product if acc is None else apply("add", product, acc)


def _matmul(a: object, b: object) -> Symbol:
    left, right = array(a, "matmul"), array(b, "matmul")
    return _as_ops_round(operations.matmul(left, right), left, right)


def _ops_sum(x: object, axis: object = None, *, keepdims: object = False) -> Symbol:
    return _as_ops_round(_sum(x, axis, keepdims).value, array(x, "sum"))


def _as_ops_round(total: Value, *operands: Value) -> Symbol:
    """As outside `pg.fuse`, a sum of halves is a half, and one of 8-bit floats stays an f32."""
    if all(each.dtype.is_fp8 for each in operands):
        return Symbol(total)
    return Symbol(operations.narrow(total, *operands))


def _full(shape: object, value: object, dtype: object = None) -> Symbol:
    fill = lift(value, "pg.full")
    result = fill.settled if dtype is None else dtypes.require_dtype(dtype)
    return Symbol(operations.broadcast_to(elementwise.convert_if_fits(fill, result), shape))


def _arange(start: object, stop: object = None, dtype: object = dtypes.i64) -> Symbol:
    if dtypes.find_dtype(stop):
        stop, dtype = None, stop
    bounds = (0, start) if stop is None else (start, stop)
    first, last = (operations.extent(bound, "a bound") for bound in bounds)
    count = 0 if current_builder().sizes.holds(operator.lt, last, first) else last - first
    counts = Symbol(operations.arange(count))
    return (counts if first == 0 else counts + first).astype(dtypes.require_dtype(dtype))


def _position(kind: str, tile: object, axis: object = None, keepdims: object = False) -> Symbol:
    return numpy_functions.position_of_extreme(kind, tile, axis, keepdims=keepdims)


def _any_or_all(name: str, tile: object, axis: object = None, keepdims: object = False) -> Symbol:
    return numpy_functions.any_or_all(name, tile, axis, keepdims=keepdims)


def _cast(value: object, dtype: DType) -> Symbol:
    return Symbol(elementwise.convert(lift(value, f"a conversion to {dtype}"), dtype))


def _random(name: str, seed: object, counter: object) -> Symbol:
    return apply(
        name, _as_u64(seed, f"the seed of pg.{name}"), _as_u64(counter, f"the counter of pg.{name}")
    )


def _as_u64(x: object, role: str) -> Symbol:
    """A Python int goes as its low 64 bits, so that one trace serves every seed."""
    if isinstance(x, numbers.Number) and type(x.example) is int:
        x = numbers.Number.derived(x.text, dtypes.i64.wrap, x)
    value = lift(x, role)
    if value.dtype.is_float:
        raise CompileError(
            f"{role} must be an integer, but is of {value.settled}",
            "divide with // and not /, or convert with pg.i64(...)",
        )
    return Symbol(elementwise.convert(value, dtypes.u64))


def _softmax(x: object, axis: object = -1) -> object:
    x = _floats(x, "softmax", 1)
    return library.Softmax()(x, axis=operations.axes_of(x.value, [axis])[0])


def _layer_norm(
    x: object, weight: object = None, bias: object = None, eps: object = 1e-5
) -> object:
    x, sizes = _floats(x, "layer_norm", 1), current_builder().sizes
    named = {"weight": weight, "bias": bias}
    given = {name: _symbol(each, name) for name, each in named.items() if each is not None}
    for name, each in given.items():
        shape, length = each.value.shape, x.value.shape[-1]
        problem = f"`{name}` has shape {sizes.show(shape)}, but `x` has {sizes.show(x.value.shape)}"
        if len(shape) != 1:
            raise ShapeError(problem, f"give it shape ({length},)")
        if not sizes.unify(length, shape[0]):
            raise sizes.mismatch(problem, shape[0], length)
    return library.LayerNorm()(x, *given.values(), given=list(given), eps=eps)


def _attention(
    q: object, k: object, v: object, causal: object = False, *, scale: object = None
) -> object:
    operands = (_floats(each, "attention", 2) for each in (q, k, v))
    return library.Attention()(*operands, causal=bool(causal), scale=scale)


_FUNCTIONS: dict[str, Callable[..., object]] = {
    "explicit_cast": _cast,
    "dot": _dot,
    "full": _full,
    "arange": _arange,
    **{f"arg{kind}": functools.partial(_position, kind) for kind in ("max", "min")},
    "sum": _sum,
    **{kind: functools.partial(_extreme, kind) for kind in ("max", "min")},
    **{name: functools.partial(_random, name) for name in ("rand", "randn", "randint")},
    **{name: functools.partial(_any_or_all, name) for name in ("any", "all")},
    "ops.matmul": _matmul,
    "ops.sum": _ops_sum,
    "ops.softmax": _softmax,
    "ops.layer_norm": _layer_norm,
    "ops.attention": _attention,
    "ops.transpose": lambda x: _symbol(x, "transpose").mT.copy(),
    **numpy_functions.FUNCTIONS,
}
