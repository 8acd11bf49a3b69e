"""NumPy's functions and array methods on symbols. Each has NumPy's parameters, in NumPy's order.

The ufuncs, which need no code of their own, are in graph/numpy_rules.py.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable

import numpy as np

from playground import dtypes
from playground.dtypes import DType
from playground.errors import CompileError
from playground.fusion.graph import elementwise, numbers, numpy_rules, operations
from playground.fusion.graph.builder import current_builder
from playground.fusion.graph.nodes import Value
from playground.fusion.graph.sizes import ShapeError
from playground.fusion.tracing import assignment
from playground.fusion.tracing.symbols import Symbol, apply, lift
from playground.language.decimals import scaling_type
from playground.language.tile_maths import sum_type
from playground.language.values import as_tuple

# A kernel adds terms one after another, where NumPy adds them in pairs. Past this many, the error
# of doing so in f32 could be larger than the dtype's tolerance.
_MOST_F32_TERMS = 2**20


def _array(x: object, role: str) -> Symbol:
    """As `np.asarray`, which makes an f64 of a Python float."""
    value = lift(x, role)
    return Symbol(elementwise.convert(value, value.dtype))


def _total(terms: Symbol, axis: object, keepdims: object) -> Symbol:
    """The sum, in the dtype that `pg.sum` gives."""
    builder, value = current_builder(), terms.value
    if sum_type(terms.dtype) is dtypes.f32 and not builder.kernel_rules:
        count = math.prod(value.shape[k] for k in operations.axes_of(value, axis))
        if builder.sizes.holds(operator.gt, count, _MOST_F32_TERMS):
            value = elementwise.convert(value, dtypes.f64)
    return Symbol(operations.reduce("sum", value, axis, keepdims)).astype(sum_type(terms.dtype))


def _sum(
    a: object, axis: object = None, dtype: object = None, out: None = None, keepdims: object = False
) -> Symbol:
    x = _array(a, "sum")
    if dtype is None:
        result = numpy_rules.reduction_type(np.sum, x.value)
    else:
        result = numpy_rules.dtype_named(dtype)
    return _total(x.astype(result), axis, keepdims).astype(result)


def _terms(name: str, a: object, dtype: object) -> tuple[Symbol, DType]:
    """The terms of a mean or a variance, in the dtype to add them in, and the result's dtype."""
    x = _array(a, name)
    if dtype is None:
        result = numpy_rules.reduction_type(np.mean, x.value)
    else:
        result = numpy_rules.dtype_named(dtype)
    if not result.is_float:
        raise CompileError(
            f"{name} in a fused function needs a float dtype, but got {result}",
            f"leave `dtype` out, and convert the result with .astype(pg.{result})",
        )
    return x.astype(result).astype(sum_type(result)), result


def _average(terms: Symbol, axis: object, keepdims: object, ddof: object = 0) -> Symbol:
    count: object = math.prod(terms.shape[k] for k in operations.axes_of(terms.value, axis))
    if ddof:
        text = f"max({count!r} - {ddof!r}, 0)"
        count = numbers.Number.derived(text, lambda n, k: float(max(n - k, 0)), count, ddof)
    return _total(terms, axis, keepdims) / count


def _mean(
    a: object, axis: object = None, dtype: object = None, out: None = None, keepdims: object = False
) -> Symbol:
    terms, result = _terms("mean", a, dtype)
    return _average(terms, axis, keepdims).astype(result)


def _spread(
    name: str,
    a: object,
    axis: object = None,
    dtype: object = None,
    out: None = None,
    ddof: object = 0,
    keepdims: object = False,
) -> Symbol:
    """The "var" or the "std" of an array."""
    terms, result = _terms(name, a, dtype)
    variance = _average((terms - _average(terms, axis, True)) ** 2, axis, keepdims, ddof)
    return (apply("sqrt", variance) if name == "std" else variance).astype(result)


def _extreme(
    kind: str, a: object, axis: object = None, out: None = None, keepdims: object = False
) -> Symbol:
    return Symbol(operations.extreme(kind, _array(a, kind).value, axis, keepdims))


def any_or_all(
    name: str, a: object, axis: object = None, out: None = None, keepdims: object = False
) -> Symbol:
    truths = _array(a, name).astype(dtypes.bool_).value
    return Symbol(operations.reduce("max" if name == "any" else "min", truths, axis, keepdims))


def position_of_extreme(
    kind: str, a: object, axis: object = None, out: None = None, *, keepdims: object = False
) -> Symbol:
    """The position of the first element that is the "max" or the "min", or of the first NaN."""
    x = _array(a, f"arg{kind}")
    along = operations.axes_of(x.value, axis)
    shape = [size if k in along else 1 for k, size in enumerate(x.shape)]
    best = (x == _extreme(kind, x, axis, keepdims=True)) | (x != x)
    count = math.prod(shape)
    positions = Symbol(operations.arange(operations.extent(count, "a size"))).reshape(shape)
    return _extreme("min", apply("where", best, positions, count), axis, keepdims=keepdims)


def _where(condition: object, x: object, y: object) -> Symbol:
    test, *choices = (lift(each, "np.where") for each in (condition, x, y))
    choices = numpy_rules.promoted(choices, numpy_rules.result_type(*choices))
    return Symbol(elementwise.apply("where", [test, *choices]))


def _clip(
    a: object,
    a_min: object = None,
    a_max: object = None,
    out: None = None,
    *,
    min: object = None,
    max: object = None,
) -> Symbol:
    x = _array(a, "clip").value
    limits: dict[str, Value] = {}
    for name, first, second in (("maximum", a_min, min), ("minimum", a_max, max)):
        if first is not None and second is not None:
            raise CompileError("clip got the same limit twice", "give each limit once")
        if (limit := second if first is None else first) is not None:
            limits[name] = lift(_within_range(name, limit, x.dtype), "clip")
    dtype = numpy_rules.result_type(x, *limits.values())
    for name, value in limits.items():
        x = elementwise.apply(name, numpy_rules.promoted([x, value], dtype))
    return Symbol(x)


def _within_range(name: str, limit: object, dtype: DType) -> object:
    """A limit that is a Python int may lie past the dtype's own end, and then it clips nothing."""
    example = limit.example if isinstance(limit, numbers.Number) else limit
    if type(example) is not int or not dtype.is_integer:
        return limit
    choose, end = (max, dtype.bounds[0]) if name == "maximum" else (min, dtype.bounds[1])
    if isinstance(limit, numbers.Number):
        return numbers.Number.derived(f"{choose.__name__}({limit!r}, {end})", choose, limit, end)
    return choose(example, end)


def _round(a: object, decimals: int = 0, out: None = None) -> Symbol:
    """As NumPy does, it scales by a power of ten, rounds to a whole number, and scales back."""
    x, decimals = _array(a, "round"), operator.index(decimals)
    if x.dtype.is_integer and decimals >= 0:
        return x
    if decimals == 0:
        return Symbol(numpy_rules.ufunc(np.rint, [x.value]))
    y, scale = x.astype(scaling_type(x.dtype)), float(f"1e{abs(decimals)}")
    if decimals > 0:
        return (apply("rint", y * scale) / scale).astype(x.dtype)
    return (apply("rint", y / scale) * scale).astype(x.dtype)


def _matmul(a: object, b: object) -> Symbol:
    return Symbol(numpy_rules.matmul(_array(a, "matmul").value, _array(b, "matmul").value))


def _dot(a: object, b: object, out: None = None) -> Symbol:
    """Unlike `@`, it pairs every matrix of `a` with every matrix of `b`."""
    x, y = _array(a, "dot"), _array(b, "dot")
    if x.ndim == 0 or y.ndim == 0:
        return Symbol(numpy_rules.ufunc(np.multiply, [x.value, y.value]))
    if x.ndim == 1 or y.ndim <= 2:
        return _matmul(x, y)
    rows = x[(..., *[None] * (y.ndim - 1), slice(None))]
    return _matmul(rows, y)[..., 0, :].copy()


def _expand_dims(a: Symbol, axis: object) -> Symbol:
    added = as_tuple(numbers.known(axis))
    rank = a.ndim + len(added)
    axes = {k % rank for k in added if isinstance(k, int | np.integer) and -rank <= k < rank}
    if len(axes) < len(added):
        raise ShapeError(
            f"expand_dims cannot add the axes {axis} to shape {a.shape}",
            f"name different axes of the result, from {-rank} to {rank - 1}",
        )
    return a[(*(None if k in axes else slice(None) for k in range(rank)), ...)]


def _broadcast_to(array: object, shape: object) -> Symbol:
    x = array if isinstance(array, Symbol) else _array(array, "broadcast_to")
    return x.viewed_as(operations.broadcast_to(x.value, shape))


def _copy_to(dst: object, src: object) -> None:
    if not isinstance(dst, Symbol):
        raise CompileError(
            "np.copyto in a fused function cannot write to a real array", "pass it as an argument"
        )
    value = lift(src, "np.copyto")
    if not (value.weak and value.dtype.is_integer and dst.dtype.is_integer):
        assignment.require_same_kind(value.dtype, dst.dtype, "np.copyto")
    dst[...] = src


def _size(a: Symbol, axis: object = None) -> object:
    return math.prod(a.shape[k] for k in operations.axes_of(a.value, axis))


def _on_examples(function: Callable[..., object], *args: object) -> object:
    """Ask NumPy a question whose answer depends on nothing but the types of the arguments."""

    def example(arg: object) -> object:
        if isinstance(arg, Symbol):
            return np.zeros((), arg.dtype.numpy)
        return arg.example if isinstance(arg, numbers.Number) else arg

    return function(*map(example, args))


def _full_like(a: Symbol, fill_value: object, dtype: object = None) -> Symbol:
    result = a.dtype if dtype is None else numpy_rules.dtype_named(dtype)
    value = elementwise.convert_if_fits(lift(fill_value, "full_like"), result)
    return Symbol(operations.broadcast_to(value, a.shape))


FUNCTIONS: dict[str, Callable[..., object]] = {
    "np.sum": _sum,
    "np.mean": _mean,
    **{f"np.{name}": functools.partial(_spread, name) for name in ("var", "std")},
    **{f"np.{kind}": functools.partial(_extreme, kind) for kind in ("max", "min")},
    **{f"np.a{kind}": functools.partial(_extreme, kind) for kind in ("max", "min")},
    **{f"np.{name}": functools.partial(any_or_all, name) for name in ("any", "all")},
    **{f"np.arg{kind}": functools.partial(position_of_extreme, kind) for kind in ("max", "min")},
    "np.where": _where,
    "np.clip": _clip,
    **dict.fromkeys(("np.round", "np.around"), _round),
    **dict.fromkeys(("np.matmul", "np.linalg.matmul"), _matmul),
    "np.dot": _dot,
    "np.ravel": lambda a, order="C": a.ravel(order),
    "np.expand_dims": _expand_dims,
    "np.transpose": lambda a, axes=None: a.transpose(axes),
    "np.swapaxes": lambda a, axis1, axis2: a.swapaxes(axis1, axis2),
    "np.reshape": lambda a, shape: a.reshape(shape),
    "np.broadcast_to": _broadcast_to,
    "np.full_like": _full_like,
    "np.zeros_like": lambda a, dtype=None: _full_like(a, 0, dtype),
    "np.empty_like": lambda prototype, dtype=None: _full_like(prototype, 0, dtype),
    "np.ones_like": lambda a, dtype=None: _full_like(a, 1, dtype),
    "np.copy": lambda a: a.copy(),
    "np.copyto": _copy_to,
    "np.ndim": lambda a: a.ndim,
    "np.shape": lambda a: a.shape,
    "np.size": _size,
    **{
        f"np.{name}": functools.partial(_on_examples, getattr(np, name))
        for name in ("result_type", "can_cast", "common_type", "iscomplexobj", "isrealobj")
    },
}
