"""`cvt`, between any two types. Its integers and floats may be in registers wider than they are."""

from __future__ import annotations

from functools import partial

import ml_dtypes
import numpy as np

from playground.sim import floats
from playground.sim.isa.decoder import Decoder, decodes
from playground.sim.isa.elementwise import define, element_of, pack, saturate, then, unpack
from playground.sim.isa.floats import canonical, clamp_to_unit, relu
from playground.sim.isa.operands import FLOATS, INTEGERS, TYPES
from playground.sim.isa.rounding import MODES, flush_rounded
from playground.sim.values import DType, Function, Value, raw, reinterpret

_TO_WHOLE: dict[str, Function] = {"rni": np.rint, "rzi": np.trunc, "rmi": np.floor, "rpi": np.ceil}
_EIGHT_BIT: dict[str, DType] = {
    "e4m3x2": np.dtype(ml_dtypes.float8_e4m3fn),
    "e5m2x2": np.dtype(ml_dtypes.float8_e5m2),
}


@decodes("cvt")
def _convert(decoder: Decoder) -> None:
    result = decoder.require(*INTEGERS, *FLOATS, "f16x2", "bf16x2", "tf32", *_EIGHT_BIT)
    if result in _EIGHT_BIT:
        return _to_eight_bits(decoder, result)
    if result == "tf32":
        return _to_tf32(decoder)
    if result == "f16x2" and (packed := decoder.choice(*_EIGHT_BIT)):
        return _from_eight_bits(decoder, packed)
    if result in ("f16x2", "bf16x2"):
        decoder.since(80)
        type_, half = decoder.require("f32"), _to_half(decoder, element_of(result))
        return define(decoder, lambda a, b: pack(half(b), half(a)), result, [type_] * 2)
    type_ = decoder.require(*INTEGERS, *FLOATS)
    if "bf16" in (result, type_):
        decoder.since(80 if "f32" in (result, type_) else 90)
    is_clamped = "relu" in decoder.modifiers or "satfinite" in decoder.modifiers
    if is_clamped and type_ == "f32" and result in ("f16", "bf16"):
        if "relu" in decoder.modifiers:
            decoder.since(80)
        function = _to_half(decoder, result)
    elif result in FLOATS:
        function = _to_float(decoder, result, type_)
    elif type_ in FLOATS:
        function = _float_to_integer(decoder, result, type_)
    else:
        function = _integer_to_integer(decoder, TYPES[result], TYPES[type_])
    d, a = decoder.operands(2)
    wider = "bf16" not in (result, type_)
    decoder.compute(function, [decoder.target(d, result, wider)], [decoder.source(a, type_, wider)])


def _integer_to_integer(decoder: Decoder, to: DType, given: DType) -> Function:
    if not np.can_cast(given, to) and decoder.flag("sat"):
        return lambda x: saturate(x, to)
    return lambda x: x.astype(to)


def _float_to_integer(decoder: Decoder, result: str, type_: str) -> Function:
    """It always saturates. A NaN gives 0, or only the top bit if either type has 64 bits."""
    to_whole, dtype = _TO_WHOLE[decoder.require(*_TO_WHOLE)], TYPES[result]
    if type_ != "bf16":
        decoder.flag("sat")
    limits = np.iinfo(dtype.name)
    for_nan: Value = dtype.type(0)
    if type_ == "f64" or dtype.itemsize == 8:
        for_nan = (for_nan + 1) << limits.bits - 1

    def convert(x: Value) -> Value:
        whole = to_whole(x if type_ in ("f32", "f64") else x.astype(np.float32))
        is_below_top = whole < float(limits.max + 1)
        converted = np.maximum(whole, limits.min).astype(dtype)
        if is_below_top.all():
            return converted
        return np.where(is_below_top, converted, np.where(x != x, for_nan, dtype.type(limits.max)))

    return then(floats.flush, convert) if type_ == "f32" and decoder.flag("ftz") else convert


def _to_float(decoder: Decoder, result: str, type_: str) -> Function:
    dtype, flushes = TYPES[result], "f32" in (result, type_) and decoder.flag("ftz")
    saturates = "bf16" not in (result, type_) and decoder.flag("sat")
    function: Function
    if type_ in INTEGERS:
        mode = MODES[decoder.require(*MODES)]
        function = partial(floats.from_integer, dtype=dtype, rounding=mode)
    elif type_ == "f64" and result != "f64":
        function = partial(_from_f64, dtype=dtype, mode=decoder.require(*MODES), flushes=flushes)
    else:
        function = _between_floats(decoder, result, type_, flushes)
    return then(function, clamp_to_unit) if saturates else function


def _between_floats(decoder: Decoder, result: str, type_: str, flushes: bool) -> Function:
    dtype, whole = TYPES[result], decoder.choice(*_TO_WHOLE) if result == type_ else None
    function: Function
    if whole:
        function = _TO_WHOLE[whole]
    elif result == type_ or dtype.itemsize > TYPES[type_].itemsize:
        function = partial(floats.narrow, dtype=dtype)
        if result == "f32" and type_ != "f16" and not flushes:
            return function  # A chip only moves the bits, so a NaN keeps its own.
    else:
        mode = decoder.require(*MODES) if type_ == "f32" else decoder.choice(*MODES) or "rn"
        narrow = partial(floats.convert, dtype=dtype, rounding=MODES[mode])
        function = then(lambda x: x.astype(np.float32, copy=False), narrow)
    # On the way to an f16, an H100 does not flush, which shows only if it rounds away from zero.
    if flushes and result != "f16" and type_ != "f16":
        function = then(floats.flush, function)
    return then(function, canonical)


def _from_f64(x: Value, dtype: DType, mode: str, flushes: bool) -> Value:
    """A NaN keeps its sign and the high bits of its fraction, of which the first is set."""
    result = floats.convert(x, dtype, MODES[mode])
    if flushes:
        result = flush_rounded(result, lambda: x, mode)
    if not (is_nan := x != x).any():
        return result
    fraction = (raw(x) << 12 | 1 << 63) >> 64 - ml_dtypes.finfo(dtype).nmant
    infinity = raw(np.copysign(np.inf, x).astype(dtype))
    return np.where(is_nan, reinterpret(infinity | fraction.astype(infinity.dtype), dtype), result)


def _finite(x: Value, dtype: DType) -> Value:
    """`.satfinite` stops at the largest finite value of `dtype`."""
    largest = x.dtype.type(ml_dtypes.finfo(dtype).max)
    return np.clip(x, -largest, largest)


def _to_half(decoder: Decoder, result: str) -> Function:
    mode, dtype = MODES[decoder.require("rn", "rz")], TYPES[result]
    rectifies, saturates = decoder.flag("relu"), decoder.flag("satfinite")

    def convert(x: Value) -> Value:
        x = relu(x) if rectifies else x
        return canonical(floats.convert(_finite(x, dtype) if saturates else x, dtype, mode))

    return convert


def _to_tf32(decoder: Decoder) -> None:
    mode, type_ = decoder.require("rna", "rn", "rz"), decoder.require("f32")
    saturates, rectifies = decoder.flag("satfinite"), mode != "rna" and decoder.flag("relu")
    if mode == "rna":
        decoder.since(80)
    else:
        decoder.since(100 if saturates else 90)
    define(decoder, lambda x: floats.to_tf32(x, mode, saturates, rectifies), "tf32", [type_])


def _to_eight_bits(decoder: Decoder, result: str) -> None:
    decoder.since(89)
    decoder.require_all("rn", "satfinite")
    type_, rectifies = decoder.require("f32", "f16x2"), decoder.flag("relu")
    dtype = _EIGHT_BIT[result]

    def convert(x: Value) -> Value:
        x = x.astype(np.float32)
        return raw(floats.to_fp8(relu(x) if rectifies else x, dtype))

    if type_ == "f32":
        define(decoder, lambda a, b: pack(convert(b), convert(a)), result, [type_] * 2)
    else:
        define(decoder, lambda a: pack(*map(convert, unpack(a, TYPES["f16"]))), result, [type_])


def _from_eight_bits(decoder: Decoder, type_: str) -> None:
    decoder.since(89)
    decoder.require("rn")
    rectifies = decoder.flag("relu")

    def convert(x: Value) -> Value:
        half = x.astype(np.float16)
        return canonical(relu(half) if rectifies else half)

    define(decoder, lambda a: pack(*map(convert, unpack(a, _EIGHT_BIT[type_]))), "f16x2", [type_])


@decodes("cvt.pack")
def _saturate_and_pack(decoder: Decoder) -> None:
    """b goes in the low bits and a above it. The low bits of c fill what is left."""
    decoder.require("sat")
    field = decoder.require(*(f"{kind}{bits}" for kind in "us" for bits in (2, 4, 8, 16)))
    bits = int(field[1:])
    decoder.since(75 if bits < 8 else 72)
    types = [decoder.require("s32")] * 2
    if bits < 16:
        types.append(decoder.require("b32"))
    low, mask = -(1 << bits - 1) if field[0] == "s" else 0, (1 << bits) - 1

    def convert(a: Value, b: Value, c: Value = 0) -> Value:
        a, b = (raw(np.clip(each, low, low + mask)) & mask for each in (a, b))
        return c << 2 * bits | a << bits | b

    define(decoder, convert, "u32", types)
