"""Logic, shifts, and the instructions that count, find and rearrange bits.

A NumPy shift by the whole width or more shifts everything out, as PTX's shifts do.
"""

from __future__ import annotations

import numpy as np

from playground import integers
from playground.ptx.syntax import Pair
from playground.sim.isa.decoder import Decoder, decodes
from playground.sim.isa.elementwise import define, pack, width
from playground.sim.isa.operands import SIGNED, TYPES, UNSIGNED, UNTYPED
from playground.sim.values import Function, Value, raw

LOGIC: dict[str, Function] = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}
# Each one's function, the types that it takes, and that of its result if that is another.
_UNARY: dict[str, tuple[Function, tuple[str, ...], str | None]] = {
    "not": (np.invert, ("pred", *UNTYPED), None),
    "cnot": (np.logical_not, UNTYPED, None),
    "popc": (integers.OPERATIONS["math.ctpop"], ("b32", "b64"), "u32"),
    "clz": (integers.OPERATIONS["math.ctlz"], ("b32", "b64"), "u32"),
    "brev": (integers.OPERATIONS["llvm.intr.bitreverse"], ("b32", "b64"), None),
}
_NOT_FOUND = np.uint32(0xFFFF_FFFF)
# For each mode of `prmt`, the selectors that the low two bits of its last operand stand for.
_PERMUTATIONS = {
    "f4e": (0x3210, 0x4321, 0x5432, 0x6543),
    "b4e": (0x5670, 0x6701, 0x7012, 0x0123),
    "rc8": (0x0000, 0x1111, 0x2222, 0x3333),
    "ecl": (0x3210, 0x3211, 0x3222, 0x3333),
    "ecr": (0x0000, 0x1110, 0x2210, 0x3210),
    "rc16": (0x1010, 0x3232, 0x1010, 0x3232),
}


@decodes(*LOGIC)
def _logic(decoder: Decoder) -> None:
    type_ = decoder.require("pred", *UNTYPED)
    define(decoder, LOGIC[decoder.name], type_, [type_] * 2)


@decodes(*_UNARY)
def _unary(decoder: Decoder) -> None:
    function, types, result = _UNARY[decoder.name]
    type_ = decoder.require(*types)
    define(decoder, function, result or type_, [type_])


@decodes("lop3")
def _look_up(decoder: Decoder) -> None:
    """Bit `4a + 2b + c` of the table is the result for those bits of a, b and c."""
    combine, type_ = decoder.choice("and", "or"), decoder.require("b32")
    d, a, b, c, constant, *q = decoder.operands(6 if combine else 5)
    table = decoder.immediate(constant)
    if not 0 <= table < 256:
        raise decoder.refuse("its table must be from 0 to 255")
    rows = [row for row in range(8) if table >> row & 1]

    def look_up(*values: Value) -> Value:
        x, y, z = ((~each, each) for each in values)
        result = np.uint32(0)
        for row in rows:
            result = result | x[row >> 2] & y[row >> 1 & 1] & z[row & 1]
        return result

    sources = [decoder.source(each, type_) for each in (a, b, c)]
    if not combine:
        return decoder.compute(look_up, [decoder.target(d, type_)], sources)
    decoder.since(70)
    if not isinstance(d, Pair):
        raise decoder.refuse("it needs two results, as in `d|p`")

    def with_predicate(holds: Value, *values: Value) -> Value:
        result = look_up(*values)
        return result, LOGIC[combine](result != 0, holds)

    targets = [decoder.target(d.first, type_), decoder.target(d.second, "pred")]
    decoder.compute(with_predicate, targets, [decoder.source(q[0], "pred"), *sources])


def _amount(by: Value, x: Value) -> Value:
    """A 32-bit count of places, in the dtype of what is shifted."""
    return by if by.dtype == x.dtype else np.minimum(by, 64).astype(x.dtype)


@decodes("shl", "shr")
def _shift(decoder: Decoder) -> None:
    is_left = decoder.name == "shl"
    type_ = decoder.require(*UNTYPED, *(() if is_left else (*UNSIGNED, *SIGNED)))
    shift = np.left_shift if is_left else np.right_shift
    define(decoder, lambda a, by: shift(a, _amount(by, a)), type_, [type_, "u32"])


def shift_limit(decoder: Decoder) -> Function:
    if decoder.require("clamp", "wrap") == "clamp":
        return lambda count: np.minimum(count, 32)
    return lambda count: count & 31


@decodes("shf")
def _funnel_shift(decoder: Decoder) -> None:
    is_left = decoder.require("l", "r") == "l"
    limit, type_ = shift_limit(decoder), decoder.require("b32")

    def shift(low: Value, high: Value, by: Value) -> Value:
        return integers.funnel_shift(high, low, limit(by), is_left)

    define(decoder, shift, type_, [type_, type_, "u32"])


@decodes("bfind")
def _find_highest(decoder: Decoder) -> None:
    """The highest bit that is not a sign bit."""
    as_shift, type_ = decoder.flag("shiftamt"), decoder.require("u32", "u64", "s32", "s64")

    def find(a: Value) -> Value:
        zeros = integers.OPERATIONS["math.ctlz"](np.where(a < 0, ~a, a)).astype(np.uint32)
        return np.where(zeros == width(a), _NOT_FOUND, zeros if as_shift else width(a) - 1 - zeros)

    define(decoder, find, "u32", [type_])


@decodes("fns")
def _find_nth(decoder: Decoder) -> None:
    """The nth set bit, counting up from `base`, or down if n is negative."""

    def find(mask: Value, base: Value, n: Value) -> Value:
        found, seen = np.where((n == 0) & (mask >> base & 1 == 1), base, _NOT_FOUND), np.int32(0)
        for step in range(32):
            position = np.where(n < 0, base - step, base + step)
            is_set = (mask >> position & 1 == 1) & (base < 32)
            seen = seen + is_set
            found = np.where(is_set & (seen == np.abs(n)), position, found)
        return np.where(n == -(2**31), np.uint32(0), found)  # As on an H100.

    type_ = decoder.require("b32")
    define(decoder, find, type_, [type_, "b32", "s32"])


def _ones(count: Value, like: Value) -> Value:
    """A mask of the low `count` bits."""
    return ~(~like.dtype.type(0) << count.astype(like.dtype))


def _field_count(count: Value, x: Value) -> Value:
    """The ISA uses the low byte of a field's start or length. An H100 does so only for 32 bits."""
    return _amount(count & 0xFF if width(x) == 32 else count, x)


@decodes("bfe")
def _extract(decoder: Decoder) -> None:
    type_ = decoder.require("u32", "u64", "s32", "s64")

    def extract(a: Value, start: Value, length: Value) -> Value:
        return _extend(a >> _field_count(start, a), _field_count(length, a))

    define(decoder, extract, type_, [type_, "u32", "u32"])


def _extend(a: Value, length: Value) -> Value:
    """The low `length` bits, extended by their sign if `a` has one."""
    if a.dtype.kind == "u":
        return a & _ones(length, a)
    spare = (width(a) - np.minimum(length, width(a))).astype(a.dtype)
    return a << spare >> spare


@decodes("bfi")
def _insert(decoder: Decoder) -> None:
    type_ = decoder.require("b32", "b64")

    def insert(field: Value, b: Value, start: Value, length: Value) -> Value:
        start = _field_count(start, b)
        mask = _ones(_field_count(length, b), b) << start
        return b & ~mask | field << start & mask

    define(decoder, insert, type_, [type_, type_, "u32", "u32"])


@decodes("szext", since=70)
def _extend_low_bits(decoder: Decoder) -> None:
    limit, type_ = shift_limit(decoder), decoder.require("u32", "s32")
    define(decoder, lambda a, length: _extend(a, limit(length)), type_, [type_, "u32"])


@decodes("bmsk", since=70)
def _mask(decoder: Decoder) -> None:
    limit, type_ = shift_limit(decoder), decoder.require("b32")
    define(decoder, lambda at, length: _ones(limit(length), at) << limit(at), type_, [type_] * 2)


@decodes("prmt")
def _permute(decoder: Decoder) -> None:
    """Each hex digit of the selector picks one of eight bytes, or its sign if 8 is added."""
    type_, mode = decoder.require("b32"), decoder.choice(*_PERMUTATIONS)
    selectors = np.array(_PERMUTATIONS[mode], np.uint32) if mode else None

    def permute(a: Value, b: Value, c: Value) -> Value:
        selector, both = c if selectors is None else selectors[c & 3], pack(a, b)
        picked = []
        for digit in (selector >> start & 15 for start in (0, 4, 8, 12)):
            byte = (both >> 8 * (digit & 7)).astype(TYPES["s8"])
            picked.append(raw(byte >> (7 * (digit >> 3)).astype(byte.dtype)))
        return pack(*picked)

    define(decoder, permute, type_, [type_] * 3)
