"""What Python's builtins, `math` and NumPy's scalar functions mean in a kernel."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Hashable, Iterable, Sequence, Sized
from typing import Any

import numpy as np

from playground import dtypes
from playground.dtypes import DType
from playground.errors import CompileError
from playground.frontend import host, numpy_calls
from playground.frontend.counted import Counted, length, range_bound, zipped
from playground.frontend.frames import computed
from playground.frontend.tracer import Tracer
from playground.language import arithmetic, decimals, maths, printing, stand_ins
from playground.language.arithmetic import binary
from playground.language.broadcasting import elementwise
from playground.language.casts import cast, truth
from playground.language.exact_ints import ExactInt
from playground.language.scope import traced
from playground.language.tensors import Tensor
from playground.language.threads import RuntimeRange
from playground.language.values import (
    Integer,
    Numeric,
    Scalar,
    Source,
    Vector,
    describe,
    is_constant,
    is_number,
    number_type,
    source_of,
    with_source,
)


def _range(*bounds: object) -> range | RuntimeRange:
    numbers = list(map(range_bound, bounds))
    # With run-time bounds, this still refuses a wrong count of them and a step of zero.
    static = range(*(1 if isinstance(n, Scalar) else n for n in numbers))
    if not any(isinstance(number, Scalar) for number in numbers):
        return static
    return RuntimeRange(0, *numbers) if len(numbers) == 1 else RuntimeRange(*numbers)


def _len(value: Sized) -> object:
    if isinstance(value, RuntimeRange):
        return length(value)
    return value.shape[0] if isinstance(value, Tensor) else len(value)


def _int(value: object = 0) -> object:
    if isinstance(value, str) or (is_constant(value) and math.isfinite(value)):
        return int(value)
    if not isinstance(value, Scalar):
        return dtypes.i64(value)
    if value.dtype is dtypes.u64:  # It keeps its value, even one that an i64 cannot hold.
        return ExactInt(value.ir, dtypes.u64.bounds, high=0, weak=False)
    return cast(value, dtypes.i64)


def _float(value: object = 0.0) -> object:
    """A float keeps its precision, or gains it if it was a half."""
    if isinstance(value, str) or is_constant(value):
        return float(value)
    return value if number_type(value, "float()").dtype is dtypes.f64 else cast(value, dtypes.f32)


@elementwise
def _numpy_scalar(dtype: DType, value: object = 0) -> object:
    """Unlike `pg.u8(300)`, `np.uint8(300)` is an error."""
    number = dtype.numpy.type(value) if isinstance(value, str) else value
    return with_source(cast(number, dtype), "numpy")


def _round(value: Any, ndigits: int | None = None) -> object:
    if ndigits is None:
        return with_source(maths.round_half_even(value), "python")
    if host.holds_run_time((value, ndigits)):
        return with_source(decimals.python_round(value, ndigits), source_of(value))
    return round(value, ndigits)


def _pow(base: Any, exp: Any, *mod: int) -> object:
    if mod and host.holds_run_time((base, exp, mod)):
        raise CompileError("pow() takes no modulus at run time", "multiply and reduce in a loop")
    return pow(base, exp, *mod) if mod else binary("**", base, exp)


def _gives(source: Source, function: Callable[..., object]) -> Callable[..., object]:
    """Note the function's result as Python's number or as NumPy's, for `isinstance`."""

    @functools.wraps(function)
    def call(*args: object, **kwargs: object) -> object:
        result = function(*args, **kwargs)
        if type(result) is tuple:
            return tuple(with_source(each, source) for each in result)
        return with_source(result, source)

    return call


# These take over only if an argument is a run-time value. Python runs them on compile-time ones.
_AT_RUN_TIME: dict[object, Callable[..., object]] = {
    **{theirs: _gives("numpy", ours) for theirs, ours in numpy_calls.NUMPY.items()},
    **{theirs: _gives("python", ours) for theirs, ours in numpy_calls.MATH.items()},
}
# Of Python's numbers, these of NumPy's give a weak number, and not an f64 or an i64.
_STAY_WEAK = "exp exp2 expm1 log log2 log10 log1p sqrt sin cos tan sinh cosh tanh arcsin arccos"
_STAY_WEAK += " arctan arctan2 fabs hypot copysign isnan isinf isfinite minimum maximum abs"

_FUNCTIONS: dict[object, Callable[..., object]] = {
    **{theirs: _gives("python", elementwise(ours)) for theirs, ours in maths.MATH_MODULE.items()},
    **{getattr(np, name): _AT_RUN_TIME[getattr(np, name)] for name in _STAY_WEAK.split()},
    **{dtype.numpy.type: functools.partial(_numpy_scalar, dtype) for dtype in dtypes.ALL},
    np.where: arithmetic.where,
    operator.is_: stand_ins.is_same,
    operator.is_not: lambda a, b: not stand_ins.is_same(a, b),
    abs: functools.partial(arithmetic.unary, "abs"),
    bool: _gives("python", lambda value=False: truth(value)),
    divmod: lambda a, b: (binary("//", a, b), binary("%", a, b)),
    float: _gives("python", _float),
    int: _gives("python", _int),
    len: _len,
    pow: _pow,
    print: printing.kernel_print,
    range: _range,
    round: _round,
    str: lambda value="": printing.to_text(value),
}


@traced
def _fold_in_a_loop(symbol: str, items: Iterable[Scalar], total: object) -> object:
    for item in items:
        total = binary(symbol, total, dtypes.f32(item) if item.dtype.is_narrow_float else item)
    return total


def _fold(tracer: Tracer, symbol: str, items: object, start: object) -> object:
    """`sum` or `math.prod`. Narrow floats are accumulated in f32."""
    if Counted.over(items) and not isinstance(items, range):
        return tracer.call(_fold_in_a_loop, [symbol, items, start], {})
    values = [start, *tracer.unroll(items)]
    if arithmetic.common_type("sum()", *values).dtype.is_narrow_float:
        values = list(map(dtypes.f32, values))
    return functools.reduce(lambda a, b: host.adopt(binary(symbol, a, b)), values)


def _extreme(
    pick: Callable[..., object], tracer: Tracer, *args: object, **options: object
) -> object:
    if options:
        raise CompileError(
            f"in a kernel, Python's min and max take no `{next(iter(options))}`",
            "pass only the numbers to compare, or reduce a tile with pg.min or pg.max",
        )
    if len(args) == 1 and is_number(args[0]):
        raise CompileError(f"there is nothing to compare {describe(args[0])} with", "pass two")
    return computed(functools.reduce(pick, args if len(args) > 1 else tracer.unroll(*args)))


def _logic(combine: Callable[..., object], start: object, tracer: Tracer, items: object) -> object:
    return functools.reduce(combine, map(truth, tracer.unroll(items)), start)


def _apply(tracer: Tracer, function: object, iteration: int, args: Sequence[object]) -> object:
    with tracer.unrolled(iteration):
        return tracer.call(function, args, {})


def _reduce(tracer: Tracer, function: object, items: object, *initial: object) -> object:
    values: list[object] = [*initial, *tracer.unroll(items)]
    result, *rest = values
    for iteration, item in enumerate(rest):
        result = _apply(tracer, function, iteration, [result, item])
    return result


def _map(tracer: Tracer, function: object, *sequences: object) -> list[object]:
    rows = zip(*map(tracer.unroll, sequences), strict=False)
    return [_apply(tracer, function, iteration, row) for iteration, row in enumerate(rows)]


def _run_time(*sequences: object) -> list[Counted] | None:
    """The sequences, counted from 0, if one of them can only be looped over at run time."""
    counted = [each for each in map(Counted.over, sequences) if each]
    if len(counted) < len(sequences) or all(isinstance(each, range) for each in sequences):
        return None
    return [each.from_zero() for each in counted]


def _enumerate(tracer: Tracer, iterable: object, start: Integer = 0) -> object:
    if counted := _run_time(iterable):
        return Counted(counted[0].steps, lambda k: (start + k, counted[0].item(k)))
    return [(start + k, item) for k, item in enumerate(tracer.unroll(iterable))]


def _reversed(tracer: Tracer, sequence: object) -> object:
    if not isinstance(sequence, range) and (counted := Counted.over(sequence)):
        return counted.reversed()
    return (sequence if isinstance(sequence, range) else tracer.unroll(sequence))[::-1]


def _zip(tracer: Tracer, *sequences: object, strict: bool = False) -> object:
    if counted := _run_time(*sequences):
        return zipped(counted, strict)
    return list(zip(*map(tracer.unroll, sequences), strict=strict))


# These loop over an argument, so they take the tracer first.
_LOOPING: dict[object, Callable[..., object]] = {
    all: functools.partial(_logic, operator.and_, True),
    any: functools.partial(_logic, operator.or_, False),
    min: functools.partial(_extreme, arithmetic.minimum),
    max: functools.partial(_extreme, arithmetic.maximum),
    sum: lambda tracer, items, start=0: _fold(tracer, "+", items, start),
    math.prod: lambda tracer, items, start=1: _fold(tracer, "*", items, start),
    functools.reduce: _reduce,
    enumerate: _enumerate,
    reversed: _reversed,
    zip: _zip,
    map: _map,
    tuple: lambda tracer, items=(): tuple(tracer.unroll(items)),
    list: lambda tracer, items=(): list(tracer.unroll(items)),
}


# These ask what their first argument is, which a stand-in must not answer for itself.
_TYPE_QUESTIONS: dict[object, Callable[..., object]] = {
    isinstance: stand_ins.is_instance,
    type: stand_ins.type_of,
    callable: functools.partial(stand_ins.ask, callable),
    hasattr: stand_ins.has_attribute,
    getattr: lambda value, name, *default: (
        default[0] if default and not stand_ins.has_attribute(value, name) else getattr(value, name)
    ),
}
# These take over only for a run-time number or array. Python runs them on any other value.
_ON_ARRAYS: dict[object, Callable[..., object]] = {
    **{
        question: functools.partial(stand_ins.ask, question)
        for question in (np.isscalar, np.iterable, np.ndim, np.result_type, np.iscomplexobj)
    },
    np.shape: lambda value: getattr(value, "shape", ()),
    np.size: lambda value: getattr(value, "size", 1),
    operator.length_hint: _len,
}
_TO_TEXT: dict[object, Callable[..., object]] = {
    format: lambda value, spec="": printing.to_text(value, spec),
    repr: lambda value: printing.to_text(value, convert=repr),
    ascii: lambda value: printing.to_text(value, convert=ascii),
}


def find(tracer: Tracer, callee: object, args: Sequence[object]) -> Callable[..., object] | None:
    """What a kernel calls in place of this function of Python's, if anything."""
    if not isinstance(callee, Hashable) or host.holds_run_time(callee):
        return None
    if callee in _LOOPING:
        return functools.partial(_LOOPING[callee], tracer)
    if callee in _TYPE_QUESTIONS and args and stand_ins.is_stand_in(args[0]):
        return _TYPE_QUESTIONS[callee]
    if callee in _ON_ARRAYS and any(isinstance(arg, Numeric | Tensor) for arg in args):
        return _ON_ARRAYS[callee]
    if callee in _TO_TEXT and host.holds_run_time(tuple(args)):
        return _TO_TEXT[callee]
    if callee in _AT_RUN_TIME and any(isinstance(arg, Numeric | Vector) for arg in args):
        return _AT_RUN_TIME[callee]
    return _FUNCTIONS.get(callee)
