"""Integer arithmetic. It wraps around, unless `.sat` says to stop at the ends of the range."""

from __future__ import annotations

import numpy as np

from playground import integers
from playground.sim.isa.decoder import Decoder, decodes
from playground.sim.isa.elementwise import define, on_elements, saturate, then, unpack
from playground.sim.isa.operands import SIGNED, TYPES, UNSIGNED
from playground.sim.values import Function, Value, raw

_INTEGERS = *SIGNED, *UNSIGNED
_PACKED = "s16x2", "u16x2"
_CARRYING = "s32", "u32", "s64", "u64"


def _type(decoder: Decoder, *allowed: str) -> str:
    type_ = decoder.require(*allowed)
    if type_ in _PACKED:
        decoder.since(90)
    return type_


def _saturating(function: Function) -> Function:
    return lambda a, b: saturate(function(a.astype(np.int64), b), TYPES["s32"])


@decodes("add", "addc", "sub", "subc")
def _add(decoder: Decoder) -> None:
    subtracts = decoder.name.startswith("sub")
    if decoder.name.endswith("c") or "cc" in decoder.modifiers:
        return _with_carry(decoder, None, subtracts)
    type_ = _type(decoder, *_INTEGERS, *(() if subtracts else _PACKED))
    function: Function = np.subtract if subtracts else np.add
    if type_ == "s32" and decoder.flag("sat"):
        function = _saturating(function)
    define(decoder, on_elements(function, type_), type_, [type_] * 2)


def _with_carry(decoder: Decoder, product: Function | None, subtracts: bool = False) -> None:
    """`addc`, `subc` and `madc` read the carry flag, and `.cc` writes it.

    The chip subtracts by adding the complement, so the flag is set when nothing was borrowed. The
    ISA says the opposite, but NVIDIA's 128-bit division reads it with `addc` and relies on this.
    """
    reads, writes = decoder.name.endswith("c"), decoder.flag("cc")
    type_, flag = decoder.require(*_CARRYING), decoder.context.carry
    d, *rest = decoder.operands(4 if product else 3)

    def add(carry: Value, *values: Value) -> Value:
        a, b = raw(product(*values[:2]) if product else values[0]), raw(values[-1])
        total = a + (~b if subtracts else b) + carry
        carry = (total < a) | (total == a) & carry
        return (total, carry) if writes else total

    targets = [decoder.target(d, type_)]
    sources = [decoder.source(each, type_) for each in rest]
    if writes:
        targets.append(decoder.target(flag, "pred"))
    if reads:
        decoder.compute(add, targets, [decoder.source(flag, "pred"), *sources])
    else:
        decoder.compute(lambda *values: add(np.bool_(subtracts), *values), targets, sources)


def _low_24_bits(x: Value) -> Value:
    return (x << 8 >> 8).astype(np.int64)


@decodes("mul", "mad", "madc", "mul24", "mad24")
def _multiply(decoder: Decoder) -> None:
    """`mul`, `mad`, and their 24-bit forms, whose `.hi` is bits 16 to 47 of the product."""
    half = decoder.require("hi", "lo", "wide")
    product: Function = integers.high_half if half == "hi" else np.multiply
    adds = decoder.name.startswith("mad")
    if adds and half != "wide" and decoder.name != "mad24":
        if decoder.name == "madc" or "cc" in decoder.modifiers:
            return _with_carry(decoder, product)
    if half == "wide":
        if decoder.name not in ("mul", "mad"):
            raise decoder.refuse("it needs one of .hi, .lo")
        type_ = decoder.require("s16", "u16", "s32", "u32")
        result = f"{type_[0]}{2 * int(type_[1:])}"
        product = lambda a, b: np.multiply(a, b, dtype=TYPES[result])  # noqa: E731
    elif decoder.name.endswith("24"):
        type_ = result = decoder.require("s32", "u32")
        shift = 16 if half == "hi" else 0
        product = lambda a, b: (_low_24_bits(a) * _low_24_bits(b) >> shift).astype(a.dtype)  # noqa: E731
    else:
        type_ = result = decoder.require(*_INTEGERS)
    if not adds:
        return define(decoder, product, result, [type_] * 2)
    saturates = half == "hi" and type_ == "s32" and decoder.flag("sat")
    add = _saturating(np.add) if saturates else np.add
    define(decoder, lambda a, b, c: add(product(a, b), c), result, [type_, type_, result])


@decodes("sad")
def _sum_of_differences(decoder: Decoder) -> None:
    type_ = decoder.require(*_INTEGERS)
    define(decoder, lambda a, b, c: np.maximum(a, b) - np.minimum(a, b) + c, type_, [type_] * 3)


@decodes("div", "rem")
def _divide(decoder: Decoder) -> None:
    """The ISA leaves division by zero to the chip, which sets every bit."""
    type_ = decoder.require(*_INTEGERS)
    function: Function = integers.divide if type_ in SIGNED else np.floor_divide
    if decoder.name == "rem":
        function = np.fmod

    def divide(a: Value, b: Value) -> Value:
        result = function(a, b)
        return result if b.all() else np.where(b == 0, ~b, result)

    define(decoder, divide, type_, [type_] * 2)


@decodes("abs", "neg")
def _sign(decoder: Decoder) -> None:
    type_ = decoder.require(*SIGNED)
    define(decoder, np.abs if decoder.name == "abs" else np.negative, type_, [type_])


@decodes("min", "max")
def _extreme(decoder: Decoder) -> None:
    type_ = _type(decoder, *_INTEGERS, *_PACKED)
    function: Function = np.minimum if decoder.name == "min" else np.maximum
    if type_ in ("s32", "s16x2") and decoder.flag("relu"):
        decoder.since(90)
        function = then(function, lambda x: np.maximum(x, 0))
    define(decoder, on_elements(function, type_), type_, [type_] * 2)


@decodes("dp4a", "dp2a", since=61)
def _dot_product(decoder: Decoder) -> None:
    """`dp4a` multiplies four bytes by four, and `dp2a` two halves by the low or high two bytes."""
    bits = 8 if decoder.name == "dp4a" else 16
    start = 2 if bits == 16 and decoder.require("lo", "hi") == "hi" else 0
    first, second = decoder.require("s32", "u32"), decoder.require("s32", "u32")

    def dot(a: Value, b: Value, c: Value) -> Value:
        left, right = unpack(a, TYPES[f"{first[0]}{bits}"]), unpack(b, TYPES[f"{second[0]}8"])
        return sum((x.astype(np.int32) * y for x, y in zip(left, right[start:], strict=False)), c)

    define(decoder, dot, "s32", [first, second, "s32"])
