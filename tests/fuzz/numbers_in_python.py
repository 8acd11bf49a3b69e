"""Numbers that wrap, round and promote by the rules of docs/language.md, in plain Python.

A kernel's source text runs on these to give the expected answer. Nothing here uses the compiler's
own tables.
"""

import math
import operator
import types
from dataclasses import dataclass

import ml_dtypes
import numpy as np

NUMPY = {f"{k}{bits}": np.dtype(f"{k}{bits // 8}") for k in "iu" for bits in (8, 16, 32, 64)}
INTEGERS = list(NUMPY)
NUMPY |= {f"f{bits}": np.dtype(f"f{bits // 8}") for bits in (16, 32, 64)}
NUMPY |= {"bf16": np.dtype(ml_dtypes.bfloat16)}


def promote(a, b):
    if a == b:
        return a
    if (a in INTEGERS) != (b in INTEGERS):
        return b if a in INTEGERS else a
    if "bf16" in (a, b):
        return "f64" if "f64" in (a, b) else "f32"
    result = np.promote_types(NUMPY[a], NUMPY[b])
    mixed = a in INTEGERS and result.kind == "f"
    return None if mixed else next(name for name in NUMPY if NUMPY[name] == result)


def convert(value, dtype):
    if dtype in INTEGERS:
        info = np.iinfo(NUMPY[dtype])
        if isinstance(value, float):
            return 0 if math.isnan(value) else int(min(max(value, info.min), info.max))
        return (value - info.min) % 2**info.bits + info.min
    if isinstance(value, int):  # Integers reach a half by way of f32.
        exact = np.array(value, np.int64 if value < 0 else np.uint64)
        value = float(exact.astype(np.float64 if dtype == "f64" else np.float32))
    if dtype == "bf16" and math.isfinite(value) and abs(value) < 1e39:
        step = 2.0 ** (max(math.frexp(value)[1], -125) - 8)
        value = math.copysign(round(value / step) * step, value)
    with np.errstate(all="ignore"):
        return float(NUMPY[dtype].type(value))


@dataclass(frozen=True, eq=False)
class Number:
    value: float
    dtype: str

    def __bool__(self):
        return bool(self.value)

    def __index__(self):
        return self.value

    def __neg__(self):
        return cast(self.dtype, -self.value)

    def __abs__(self):
        return cast(self.dtype, abs(self.value))


def cast(dtype, value):
    return Number(convert(getattr(value, "value", value), dtype), dtype)


def _binary(function, compares=False):
    def apply(a, b):
        dtype = promote(a.dtype, getattr(b, "dtype", a.dtype))
        x, y = cast(dtype, a).value, cast(dtype, b).value
        if compares:
            return function(x, y)
        if dtype in INTEGERS:
            return cast(dtype, function(x, y))
        wide = np.float64 if dtype == "f64" else np.float32
        with np.errstate(all="ignore"):
            return cast(dtype, float(function(wide(x), wide(y))))

    return apply


for _name in "add sub mul truediv floordiv mod and or xor lshift rshift".split():
    setattr(Number, f"__{_name}__", _binary(getattr(operator, f"__{_name}__")))
for _name in "lt le gt ge eq ne".split():
    setattr(Number, f"__{_name}__", _binary(getattr(operator, _name), compares=True))


def _extreme(pick):
    return _binary(lambda a, b: a if a != a else b if b != b else pick(a, b, key=_signed_zero))


def _signed_zero(value):
    return value, math.copysign(1, value)


def python_namespace(thread):
    pg = types.SimpleNamespace(**{name: lambda v, name=name: cast(name, v) for name in NUMPY})
    pg.global_id = lambda: thread
    return {"pg": pg, "min": _extreme(min), "max": _extreme(max)}
