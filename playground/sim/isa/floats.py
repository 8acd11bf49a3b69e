"""Floating-point arithmetic.

An instruction that rounds is exact in every bit. An approximate one gives the correctly rounded
value, from which a chip may be as far as the ISA allows. A `mul` and an `add` are never fused.
"""

from __future__ import annotations

import numpy as np

from playground.sim import floats
from playground.sim.isa import rounding
from playground.sim.isa.decoder import Decoder, decodes
from playground.sim.isa.elementwise import define, element_of, on_elements, then
from playground.sim.isa.operands import FLOAT_ARITHMETIC, HALVES
from playground.sim.values import Function, Value, raw, reinterpret

_FUNCTIONS = {name: f"math.{name}" for name in ("rsqrt", "sin", "cos", "tanh")}
_FUNCTIONS |= {"lg2": "math.log2", "ex2": "math.exp2"}


def canonical(x: Value) -> Value:
    """Below 64 bits, a NaN that a chip computes has every bit set but the sign."""
    if x.dtype.itemsize == 8 or not (is_nan := x != x).any():
        return x
    return reinterpret(np.where(is_nan, _magnitude_bits(x), raw(x)), x.dtype)


def _magnitude_bits(x: Value) -> Value:
    return ~raw(x).dtype.type(0) >> 1


def clamp_to_unit(x: Value) -> Value:
    """`.sat`, which also makes a NaN zero."""
    return np.where(x > 0, np.minimum(x, x.dtype.type(1)), x.dtype.type(0))[()]


def relu(x: Value) -> Value:
    return np.where(x <= 0, x.dtype.type(0), x)[()]


def flushes(decoder: Decoder, type_: str) -> bool:
    return element_of(type_) in ("f16", "f32") and decoder.flag("ftz")


def _define(decoder: Decoder, function: Function, type_: str, count: int, flops: int = 0) -> None:
    if type_ != element_of(type_):
        flops *= 2
    function = on_elements(then(function, canonical), type_)
    define(decoder, function, type_, [type_] * count, flops=flops)


def _zero_if_out_of_bounds(fma: Function) -> Function:
    """A tensor copy can fill what is out of bounds with a special NaN, which `.oob` looks for."""

    def checked(a: Value, b: Value, c: Value) -> Value:
        is_outside = (raw(a) & 0x7FFF == 0x7FF7) | (raw(b) & 0x7FFF == 0x7FF7)
        return np.where(is_outside, a.dtype.type(0), fma(a, b, c))[()]

    return checked


@decodes("add", "sub", "mul", "fma", "mad", floats=True)
def _arithmetic(decoder: Decoder) -> None:
    name = "fma" if decoder.name == "mad" else decoder.name
    type_ = decoder.require(*(("f32", "f64") if decoder.name == "mad" else FLOAT_ARITHMETIC))
    if type_ == "f32x2":
        decoder.since(100)
    elif element_of(type_) == "bf16":
        decoder.since(80 if name == "fma" else 90)
    modes = ("rn",) if type_ in HALVES else tuple(rounding.MODES)
    mode = decoder.require(*modes) if name == "fma" else decoder.choice(*modes) or "rn"
    is_flushed = flushes(decoder, type_)
    function = rounding.flushing(name, mode) if is_flushed else rounding.rounded(name, mode)
    if name == "fma" and type_ in HALVES and not is_flushed and decoder.flag("oob"):
        decoder.since(90)
        function = _zero_if_out_of_bounds(function)
    if type_ in ("f32", "f16", "f16x2") and decoder.flag("sat"):
        function = then(function, clamp_to_unit)
    elif name == "fma" and type_ in HALVES and decoder.flag("relu"):
        decoder.since(80)
        function = then(function, relu)
    count = 3 if name == "fma" else 2
    may_mix = type_ == "f32" and decoder.name in ("add", "sub", "fma") and not is_flushed
    if may_mix and (half := decoder.choice("f16", "bf16")):
        decoder.since(100)
        sources = [half] * (count - 1) + [type_]
        define(decoder, then(_widening(function), canonical), type_, sources, flops=count - 1)
    else:
        _define(decoder, function, type_, count, flops=count - 1)


def _widening(function: Function) -> Function:
    """In a form such as `add.f32.bf16`, all sources but the last are halves."""
    return lambda *values: function(*(each.astype(np.float32) for each in values))


def _divide_quickly(a: Value, b: Value) -> Value:
    """`div.approx` multiplies by a reciprocal, which is zero where it would be subnormal."""
    return np.where(np.abs(b) > 2.0**126, a * np.copysign(np.float32(0), b), a / b)[()]


def _on_high_words(function: Function) -> Function:
    """The `.approx.ftz.f64` instructions read and write only the high 32 bits."""

    def approximate(x: Value) -> Value:
        result = function(reinterpret(raw(x) >> 32 << 32, x.dtype))
        high = np.where(result != result, 0x7FFF_FFFF, raw(result) + (1 << 31) >> 32)
        return reinterpret(high << 32, x.dtype)

    return approximate


@decodes("div", "rcp", "sqrt", floats=True)
def _divide_or_root(decoder: Decoder) -> None:
    name, type_ = decoder.name, decoder.require("f32", "f64")
    rough = ["approx"] if type_ == "f32" or name == "rcp" else []
    if type_ == "f32" and name == "div":
        rough.append("full")
    mode = decoder.require(*rounding.MODES, *rough)
    function = rounding.rounded(name, "rn" if mode in rough else mode)
    if (name, mode) == ("div", "approx"):
        function = _divide_quickly
    if (type_, mode) == ("f64", "approx"):
        decoder.require("ftz")
        function = _on_high_words(floats.flushing(function))
    elif flushes(decoder, type_):
        function = floats.flushing(function) if mode in rough else rounding.flushing(name, mode)
    _define(decoder, function, type_, 2 if name == "div" else 1, flops=1)


@decodes(*_FUNCTIONS, floats=True)
def _approximate(decoder: Decoder) -> None:
    name, function = decoder.name, floats.OPERATIONS[_FUNCTIONS[decoder.name]]
    others = {"rsqrt": ("f64",), "ex2": HALVES, "tanh": HALVES}.get(name, ())
    decoder.require("approx")
    type_ = decoder.require("f32", *others)
    if name == "tanh" or type_ in HALVES:
        decoder.since(90 if element_of(type_) == "bf16" else 75)
    if name == "ex2" and element_of(type_) == "bf16":
        decoder.require("ftz")
        function = floats.flushing(function)
    elif name != "tanh" and type_ not in HALVES and decoder.flag("ftz"):
        function = floats.flushing(function)
        if type_ == "f64":
            function = _on_high_words(function)
    _define(decoder, function, type_, 1, flops=1)


@decodes("abs", "neg", floats=True)
def _sign(decoder: Decoder) -> None:
    type_ = decoder.require("f32", "f64", *HALVES)
    if element_of(type_) == "bf16":
        decoder.since(80)
    function: Function = np.abs if decoder.name == "abs" else np.negative
    _define(decoder, floats.flushing(function) if flushes(decoder, type_) else function, type_, 1)


@decodes("copysign", floats=True)
def _copy_sign(decoder: Decoder) -> None:
    type_ = decoder.require("f32", "f64")
    define(decoder, lambda sign, magnitude: np.copysign(magnitude, sign), type_, [type_] * 2)


@decodes("min", "max", floats=True)
def _extreme(decoder: Decoder) -> None:
    """A NaN loses to a number, unless `.NaN` is given."""
    type_ = decoder.require("f32", "f64", *HALVES)
    keeps_nan = type_ != "f64" and decoder.flag("NaN")
    if keeps_nan or type_ in HALVES:
        decoder.since(80)
    pick = floats.OPERATIONS[f"arith.{decoder.name}{'imumf' if keeps_nan else 'numf'}"]
    count = len(decoder.operands(*((3, 4) if type_ == "f32" else (3,)))) - 1

    def of_three(a: Value, b: Value, c: Value) -> Value:
        return pick(pick(a, b), c)

    def with_both_signs(a: Value, b: Value) -> Value:
        sign = (raw(a) ^ raw(b)) & ~_magnitude_bits(a)
        return reinterpret(raw(pick(np.abs(a), np.abs(b))) | sign, a.dtype)

    def of_three_magnitudes(*values: Value) -> Value:
        return of_three(*map(np.abs, values))

    function = pick
    if count == 3:
        decoder.since(100)
        function = of_three_magnitudes if decoder.flag("abs") else of_three
    elif type_ != "f64" and decoder.flag("xorsign"):
        decoder.require("abs")
        decoder.since(86)
        function = with_both_signs
    if flushes(decoder, type_):
        function = floats.flushing(function)
    _define(decoder, function, type_, count)
