"""What Python's builtins, `math` and NumPy's scalar functions mean in a kernel."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any

import numpy as np

from playground import dtypes
from playground.errors import CompileError
from playground.frontend import calls
from playground.frontend.frames import computed
from playground.frontend.loops import Counted
from playground.language import arithmetic, maths, printing
from playground.language.arithmetic import binary
from playground.language.casts import cast, integer, truth
from playground.language.scope import traced
from playground.language.tensors import Tensor
from playground.language.threads import RuntimeRange
from playground.language.values import Scalar, describe, is_constant, is_number, number_type

if TYPE_CHECKING:
    from playground.frontend.tracer import Tracer


def _range(*bounds: Any) -> range | RuntimeRange:
    numbers = [integer(bound, "a bound of range()") for bound in bounds]
    if not any(isinstance(number, Scalar) for number in numbers):
        return range(*numbers)
    range(*(1 if isinstance(n, Scalar) else n for n in numbers))  # Refuses a step of zero.
    return RuntimeRange(*([0] * (len(numbers) == 1) + numbers + [1])[:3])


def _len(value: Any) -> Any:
    if isinstance(value, RuntimeRange):
        return arithmetic.maximum(Counted(value).from_zero().steps.stop, 0)
    return value.shape[0] if isinstance(value, Tensor) else len(value)


def _int(value: Any = 0) -> Any:
    if isinstance(value, str) or (is_constant(value) and math.isfinite(value)):
        return int(value)
    return dtypes.i64(value)


def _float(value: Any = 0.0) -> Any:
    """A float keeps its precision, or gains it if it was a half."""
    if isinstance(value, str) or is_constant(value):
        return float(value)
    return value if number_type(value, "float()").dtype is dtypes.f64 else cast(value, dtypes.f32)


def _round(value: Any, ndigits: Any = None) -> Any:
    if ndigits is None:
        return maths.round_half_even(value)
    if isinstance(value, Scalar):
        raise CompileError(
            "round() cannot keep decimals of a run-time number",
            'scale it, as in round(v * 100) / 100, or print it with f"{v:.2f}"',
        )
    return round(value, ndigits)


def _pow(base: Any, exp: Any, *mod: int) -> Any:
    if mod and calls.holds_run_time((base, exp, mod)):
        raise CompileError("pow() takes no modulus at run time", "multiply and reduce in a loop")
    return pow(base, exp, *mod) if mod else binary("**", base, exp)


_NUMPY_NAMES = {"arcsin": "asin", "arccos": "acos", "arctan": "atan", "arctan2": "atan2"}
_NUMPY_NAMES |= {
    name: name
    for name in "exp exp2 expm1 log log2 log10 log1p sqrt sin cos tan sinh cosh tanh".split()
    + "fabs hypot copysign isnan isinf isfinite".split()
}

_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **{host: arithmetic.elementwise(ours) for host, ours in maths.MATH_MODULE.items()},
    **{getattr(np, a): maths.MATH_MODULE[getattr(math, b)] for a, b in _NUMPY_NAMES.items()},
    **{dtype.numpy.type: dtype for dtype in dtypes.ALL},
    np.minimum: arithmetic.minimum,
    np.maximum: arithmetic.maximum,
    np.where: arithmetic.where,
    np.abs: functools.partial(arithmetic.unary, "abs"),
    abs: functools.partial(arithmetic.unary, "abs"),
    bool: lambda value=False: truth(value),
    divmod: lambda a, b: (binary("//", a, b), binary("%", a, b)),
    float: _float,
    int: _int,
    len: _len,
    pow: _pow,
    print: printing.kernel_print,
    range: _range,
    round: _round,
    str: lambda value="": printing.to_text(value),
}


@traced
def _fold_in_a_loop(symbol: str, items: Any, total: Any) -> Any:
    for item in items:
        half = item.dtype.is_float and item.dtype.bits == 16
        total = binary(symbol, total, dtypes.f32(item) if half else item)
    return total


class Builtins:
    """Stand-ins for Python's functions. The methods are those that loop over an argument."""

    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self._table: dict[Any, Any] = _FUNCTIONS | {
            all: functools.partial(self._logic, operator.and_, True),
            any: functools.partial(self._logic, operator.or_, False),
            min: functools.partial(self._extreme, arithmetic.minimum),
            max: functools.partial(self._extreme, arithmetic.maximum),
            sum: lambda items, start=0: self._fold("+", items, start),
            math.prod: lambda items, start=1: self._fold("*", items, start),
            functools.reduce: self._reduce,
            enumerate: self._enumerate,
            reversed: self._reversed,
            zip: self._zip,
            map: self._map,
            tuple: lambda items=(): tuple(tracer.unroll(items)),
            list: lambda items=(): list(tracer.unroll(items)),
        }

    def find(self, callee: Any) -> Callable[..., Any] | None:
        plain = isinstance(callee, Hashable) and not calls.holds_run_time(callee)
        return self._table.get(callee) if plain else None

    def _logic(self, combine: Callable[[Any, Any], Any], start: bool, items: Any) -> Any:
        return functools.reduce(combine, map(truth, self._tracer.unroll(items)), start)

    def _extreme(self, pick: Callable[[Any, Any], Any], *args: Any) -> Any:
        if len(args) == 1 and is_number(args[0]):
            raise CompileError(f"there is nothing to compare {describe(args[0])} with", "pass two")
        return computed(functools.reduce(pick, args if args[1:] else self._tracer.unroll(*args)))

    def _fold(self, symbol: str, items: Any, start: Any) -> Any:
        """Halves are summed in f32."""
        if Counted.over(items) and not isinstance(items, range):
            return calls.call(self._tracer, _fold_in_a_loop, [symbol, items, start], {})
        values = [start, *self._tracer.unroll(items)]
        dtype = arithmetic.common_type("sum()", *values).dtype
        if dtype.is_float and dtype.bits == 16:
            values = list(map(dtypes.f32, values))
        return functools.reduce(functools.partial(binary, symbol), values)

    def _apply(self, function: Any, turn: int, args: Any) -> Any:
        with self._tracer.unrolled(turn):
            return calls.call(self._tracer, function, args, {})

    def _reduce(self, function: Any, items: Any, *initial: Any) -> Any:
        result, *rest = *initial, *self._tracer.unroll(items)
        for turn, item in enumerate(rest):
            result = self._apply(function, turn, [result, item])
        return result

    def _map(self, function: Any, *sequences: Any) -> list[Any]:
        rows = zip(*map(self._tracer.unroll, sequences), strict=False)
        return [self._apply(function, turn, row) for turn, row in enumerate(rows)]

    def _run_time(self, *sequences: Any) -> list[Counted] | None:
        """The sequences, counted from 0, if one of them can only be looped over at run time."""
        counted = [each for each in map(Counted.over, sequences) if each]
        if len(counted) < len(sequences) or all(isinstance(each, range) for each in sequences):
            return None
        return [each.from_zero() for each in counted]

    def _enumerate(self, iterable: Any, start: Any = 0) -> Any:
        if counted := self._run_time(iterable):
            return Counted(counted[0].steps, lambda k: (start + k, counted[0].item(k)))
        return [(start + k, item) for k, item in enumerate(self._tracer.unroll(iterable))]

    def _reversed(self, sequence: Any) -> Any:
        if counted := self._run_time(sequence):
            steps, item = counted[0].steps, counted[0].item
            return Counted(steps, lambda k: item(steps.stop - 1 - k))
        return (sequence if isinstance(sequence, range) else self._tracer.unroll(sequence))[::-1]

    def _zip(self, *sequences: Any, strict: bool = False) -> Any:
        if counted := self._run_time(*sequences):
            count = functools.reduce(arithmetic.minimum, (each.steps.stop for each in counted))
            return Counted(RuntimeRange(0, count, 1), lambda k: tuple(c.item(k) for c in counted))
        return list(zip(*map(self._tracer.unroll, sequences), strict=strict))
