"""What NumPy's elementwise functions, and their twins in `math`, do with run-time values."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from playground import dtypes
from playground.errors import CompileError
from playground.language import decimals, divisors, float_parts, gamma, ufuncs
from playground.language.broadcasting import elementwise
from playground.language.values import Numeric


def _is_bool(value: object) -> bool:
    if isinstance(value, Numeric):
        return value.dtype is dtypes.bool_
    return isinstance(value, bool | np.bool_)


def _call_ufunc(ufunc: np.ufunc, *args: object, **options: object) -> object:
    name = ufunc.__name__
    if options or len(args) != ufunc.nin:
        raise CompileError(
            f"in a kernel, np.{name} takes {'two operands' if ufunc.nin == 2 else 'one operand'} "
            "and nothing else",
            "assign its result in place of `out`, and use np.where for `where` and a cast for "
            "`dtype`",
        )
    if all(map(_is_bool, args)):
        if name == "absolute":
            return args[0]
        name = ufuncs.ON_BOOLS.get(name, name)
        if ufunc.types[0].startswith("bb->"):  # NumPy's narrowest version of it is for i8.
            args = tuple(map(dtypes.i8, args))
    if name in ufuncs.PAIRS:
        return tuple(ufuncs.FUNCTIONS[part](*args) for part in ufuncs.PAIRS[name])
    return ufuncs.FUNCTIONS[name](*args)


def _clip(
    a: object, a_min: object = None, a_max: object = None, *, min: object = None, max: object = None
) -> object:
    if (a_min is not None and min is not None) or (a_max is not None and max is not None):
        raise CompileError("clip got the same limit twice", "give each limit once")
    return ufuncs.clip(a, min if a_min is None else a_min, max if a_max is None else a_max)


def _frexp(x: object) -> tuple[object, object]:
    return ufuncs.FUNCTIONS["mantissa"](x), dtypes.i64(ufuncs.FUNCTIONS["exponent"](x))


UFUNCS = {getattr(np, name) for name in (*ufuncs.FUNCTIONS, *ufuncs.PAIRS) if hasattr(np, name)}

NUMPY: dict[object, Callable[..., object]] = {
    **{ufunc: functools.partial(_call_ufunc, ufunc) for ufunc in UFUNCS},
    np.round: decimals.numpy_round,
    np.around: decimals.numpy_round,
    np.clip: _clip,
}
MATH: dict[object, Callable[..., object]] = {
    math.gamma: gamma.gamma,
    math.lgamma: gamma.lgamma,
    math.gcd: elementwise(divisors.python_gcd),
    math.lcm: elementwise(divisors.python_lcm),
    math.modf: NUMPY[np.modf],
    math.frexp: _frexp,
    math.ldexp: ufuncs.FUNCTIONS["ldexp"],
    math.nextafter: ufuncs.FUNCTIONS["nextafter"],
    math.remainder: elementwise(float_parts.remainder),
    math.ulp: elementwise(float_parts.ulp),
}
