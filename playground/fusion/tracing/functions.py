"""What `pg.exp`, `pg.sum`, `pg.ops.matmul` and NumPy's functions do when given a symbol."""

from __future__ import annotations

import functools
import inspect
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from playground import dtypes
from playground.dtypes import DType
from playground.errors import CompileError
from playground.fusion.graph import elementwise, numbers, operations
from playground.fusion.graph.builder import current_builder
from playground.fusion.graph.nodes import Op
from playground.fusion.graph.sizes import ShapeError
from playground.fusion.tracing import library
from playground.fusion.tracing.symbols import Symbol, apply, array, lift
from playground.language import operators
from playground.language.tile_maths import sum_type


def call(
    name: str, original: Callable[..., object], args: Sequence[Any], kwargs: dict[str, object]
) -> object:
    """Add the ops for a function, named as in "sum" (for `pg.sum`), "ops.sum" or "np.sum".

    If the arguments are all numbers, the host will call the `original` function on their values.
    """
    short = name.removeprefix("np.")
    title = name if name != short else f"pg.{name}"
    if kwargs.get("out") is not None:
        raise CompileError(
            f"{title} takes no `out` in a fused function, whose arrays cannot be changed",
            "return the result, and give out= to the call of the fused function",
        )
    kwargs = {key: value for key, value in kwargs.items() if key != "out"}
    if name in ("binary", "unary"):
        table = operators.BINARY if name == "binary" else operators.UNARY
        return apply(table[args[0]].numpy_name, *args[1:])
    if short in elementwise.FUNCTIONS and not kwargs:
        if all(map(numbers.is_number, args)):
            return numbers.Number.derived(f"{short}({', '.join(map(repr, args))})", original, *args)
        return apply(short, *args)
    function = _FUNCTIONS.get(name)
    if function is None:
        how = "with keywords " if short in elementwise.FUNCTIONS else ""
        raise CompileError(
            f"{title} cannot be used {how}in a fused function",
            "build it from the operators and functions that docs/fusion.md lists",
        )
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except TypeError as error:
        usage = ", ".join(inspect.signature(function).parameters)
        raise CompileError(f"{title}(): {error}", f"call it as {title}({usage})") from None
    return function(*args, **kwargs)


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
    return product if acc is None else product + acc


def _matmul(a: object, b: object) -> Symbol:
    left, right = array(a, "matmul"), array(b, "matmul")
    return Symbol(operations.narrow(operations.matmul(left, right), left, right))


def _numpy_sum(x: object, axis: object = None, *, keepdims: object = False) -> Symbol:
    return Symbol(operations.narrow(_sum(x, axis, keepdims).value, array(x, "sum")))


def _statistic(name: str, x: Symbol, axis: object = None, *, keepdims: object = False) -> Symbol:
    """The "mean", "var" or "std" of an array. For integers the result is f32."""
    dtype = x.dtype if x.dtype.is_float else dtypes.f32
    terms = x.astype(sum_type(dtype))
    count = math.prod(x.shape[k] for k in operations.axes_of(x.value, axis))
    if name != "mean":
        terms = (terms - _sum(terms, axis, True) / count) ** 2
    mean = _sum(terms, axis, keepdims) / count
    return (apply("sqrt", mean) if name == "std" else mean).astype(dtype)


def _clip(x: Symbol, min: object = None, max: object = None) -> Symbol:
    x = x if min is None else apply("maximum", x, min)
    return x if max is None else apply("minimum", x, max)


def _round(x: Symbol, decimals: int = 0) -> Symbol:
    if not decimals:
        return apply("rint", x)
    return (apply("rint", x * 10.0**decimals) / 10.0**decimals).astype(x.dtype)


def _broadcast_to(x: object, shape: object) -> Symbol:
    builder, value = current_builder(), array(x, "broadcast_to")
    sizes = shape if isinstance(shape, tuple | list) else (shape,)
    wanted = tuple(operations.extent(size, "a size") for size in sizes)
    if any(map(builder.sizes.is_negative, wanted)):
        raise ShapeError(f"the shape {wanted} has a negative size", "give sizes of 0 or more")
    common = builder.sizes.broadcast([wanted, value.shape], "broadcast_to")
    if common != tuple(map(builder.sizes.resolve, wanted)):
        raise ShapeError(f"shape {value.shape} cannot be broadcast to {wanted}", "make them agree")
    return Symbol(builder.add(Op.COPY, [value], value.dtype, common))


def _full(shape: object, value: object, dtype: object = None) -> Symbol:
    if dtype is not None:
        value = _cast(value, dtypes.require_dtype(dtype))
    return _broadcast_to(value, shape)


def _arange(start: object, stop: object = None, dtype: object = dtypes.i64) -> Symbol:
    if dtypes.find_dtype(stop):
        stop, dtype = None, stop
    bounds = (0, start) if stop is None else (start, stop)
    first, last = (operations.extent(bound, "a bound") for bound in bounds)
    builder = current_builder()
    count = 0 if builder.sizes.holds(operator.lt, last, first) else last - first
    counts = Symbol(builder.add(Op.ARANGE, [], dtypes.i64, (count,)))
    return (counts if first == 0 else counts + first).astype(dtype)


def _argmax(tile: Symbol, axis: object = None, keepdims: object = False) -> Symbol:
    """The position of the first largest element, or of the first NaN."""
    along = operations.axes_of(tile.value, axis)
    shape = [size if k in along else 1 for k, size in enumerate(tile.shape)]
    best = (tile == _extreme("max", tile, axis, True)) | (tile != tile)
    positions = _arange(math.prod(shape)).reshape(shape)
    return _extreme("min", apply("where", best, positions, math.prod(shape)), axis, keepdims)


def _full_like(x: Symbol, fill_value: object, dtype: object = None) -> Symbol:
    return _full(x.shape, fill_value, x.dtype if dtype is None else dtype)


def _cast(value: object, dtype: DType) -> Symbol:
    return Symbol(elementwise.convert(lift(value, f"a conversion to {dtype}"), dtype))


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
    **dict.fromkeys(("argmax", "np.argmax"), _argmax),
    "sum": _sum,
    **{p + kind: functools.partial(_extreme, kind) for kind in ("max", "min") for p in ("", "np.")},
    **{f"np.{name}": functools.partial(_statistic, name) for name in ("mean", "var", "std")},
    **dict.fromkeys(("ops.matmul", "np.matmul"), _matmul),
    **dict.fromkeys(("ops.sum", "np.sum"), _numpy_sum),
    "ops.softmax": _softmax,
    "ops.layer_norm": _layer_norm,
    "ops.attention": _attention,
    "ops.transpose": lambda x: _symbol(x, "transpose").mT,
    "np.transpose": lambda x, axes=None: x.transpose(axes),
    "np.swapaxes": Symbol.swapaxes,
    "np.reshape": lambda x, shape: x.reshape(shape),
    "np.broadcast_to": _broadcast_to,
    "np.full_like": _full_like,
    "np.zeros_like": lambda x, dtype=None: _full_like(x, 0, dtype),
    "np.ones_like": lambda x, dtype=None: _full_like(x, 1, dtype),
    "np.clip": _clip,
    "np.round": _round,
    "np.square": lambda x: x * x,
    "np.copy": lambda x: x,
}
