"""`setp` and `set`, which compare two values, and `testp`, which says what kind a float is."""

from __future__ import annotations

import numpy as np

from playground import integers
from playground.ptx.syntax import Pair
from playground.sim import floats
from playground.sim.isa.bits import LOGIC
from playground.sim.isa.decoder import Decoder, decodes
from playground.sim.isa.elementwise import define, element_of, pack, unpack
from playground.sim.isa.floats import flushes
from playground.sim.isa.operands import HALVES, SCALARS, TYPES, UNSIGNED, UNTYPED, Source
from playground.sim.values import Function, Value

_UNSIGNED_ORDERS = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}
# An order that ends in "u" also holds if either operand is a NaN.
_FLOAT_ORDERS = {
    **{name: floats.comparison(f"o{name}") for name in integers.ORDERS},
    **{f"{name}u": floats.comparison(f"u{name}") for name in integers.ORDERS},
    "num": floats.comparison("ord"),
    "nan": floats.comparison("uno"),
}
_EQUALITIES = {"eq", "ne", "equ", "neu"}
_KINDS: dict[str, Function] = {
    "finite": np.isfinite,
    "infinite": np.isinf,
    "number": lambda x: x == x,
    "notanumber": np.isnan,
    "normal": lambda x: floats.OPERATIONS["math.isnormal"](x) | (x == 0),
    "subnormal": lambda x: np.abs(floats.flush(x)) < np.abs(x),
}


def _comparison(decoder: Decoder, type_: str, may_flush: bool = True) -> Function:
    if element_of(type_) == "bf16":
        decoder.since(90)
    if type_ in ("f32", "f64", *HALVES):
        compare = _FLOAT_ORDERS[decoder.require(*_FLOAT_ORDERS)]
        if may_flush and flushes(decoder, type_):
            return lambda a, b: compare(floats.flush(a), floats.flush(b))
        return compare
    names = ("eq", "ne") if type_ in UNTYPED else tuple(integers.ORDERS)
    name = decoder.require(*names, *(_UNSIGNED_ORDERS if type_ in UNSIGNED else ()))
    return integers.ORDERS[_UNSIGNED_ORDERS.get(name, name)]


def _each_half(compare: Function, type_: str, a: Value, b: Value) -> list[Value]:
    dtype = TYPES[element_of(type_)]
    return list(map(compare, unpack(a, dtype), unpack(b, dtype)))


@decodes("setp")
def _set_predicate(decoder: Decoder) -> None:
    """In `p|q`, q is for the opposite comparison, or for the high halves of a packed type."""
    type_ = decoder.require(*SCALARS, *HALVES)
    compare, combine = _comparison(decoder, type_), decoder.choice(*LOGIC)
    d, a, b, *c = decoder.operands(4 if combine else 3)
    results, is_packed = list(d) if isinstance(d, Pair) else [d], type_ != element_of(type_)
    if type_ in HALVES and is_packed != isinstance(d, Pair):
        raise decoder.refuse("it needs one predicate for each half that it compares")

    def test(a: Value, b: Value, *c: Value) -> Value:
        if is_packed:
            found = _each_half(compare, type_, a, b)
        else:
            holds = compare(a, b)
            found = [holds, ~holds] if len(results) == 2 else [holds]
        if combine:
            found = [LOGIC[combine](each, *c) for each in found]
        return found if len(found) == 2 else found[0]

    sources = [decoder.source(each, type_) for each in (a, b)]
    sources += [decoder.source(each, "pred") for each in c]
    function = test if combine or len(results) == 2 else compare
    targets = [decoder.target(each, "pred") for each in results]
    sides = [each.constant for each in sources[:2]]  # None for a register.
    decoder.compute(function, targets, sources, sides=sides, **_sought(decoder, sources[:2]))


def _sought(decoder: Decoder, sources: list[Source]) -> dict[str, bytes]:
    """The constant that a test for equality looks for. poison.py tries it in unwritten memory."""
    constants = [each.constant for each in sources if each.number is None]
    if constants and _EQUALITIES.intersection(decoder.statement.name.split(".")):
        return {"looks_for": constants[0].tobytes()}
    return {}


@decodes("set")
def _set(decoder: Decoder) -> None:
    """True is 1.0 in a float, and every bit in an integer."""
    result = decoder.require(*SCALARS, *HALVES)
    if result in (*UNTYPED, "u64", "s64", "f64"):
        raise decoder.refuse(f"its result cannot be a .{result}")
    if result in ("f16", "bf16"):
        type_ = decoder.require(*SCALARS, "f16", *(("bf16",) if result == "bf16" else ()))
    elif result in HALVES:
        type_ = decoder.require(result)
    elif result in ("u16", "s16"):
        type_ = decoder.require("f16", "bf16")
    else:
        type_ = decoder.require(*SCALARS, *(() if result == "f32" else HALVES))
    if result == "bf16":
        decoder.since(90)
    compare, combine = _comparison(decoder, type_, result != "bf16"), decoder.choice(*LOGIC)
    is_packed = type_ != element_of(type_)
    dtype = TYPES["u16" if is_packed and result not in HALVES else element_of(result)]
    false: Value = dtype.type(0)
    true = ~false if dtype.kind in "iu" else dtype.type(1)

    def test(a: Value, b: Value, *c: Value) -> Value:
        found = _each_half(compare, type_, a, b) if is_packed else [compare(a, b)]
        if combine:
            found = [LOGIC[combine](each, *c) for each in found]
        values = [np.where(each, true, false) for each in found]
        return pack(*values) if is_packed else values[0]

    define(decoder, test, result, [type_, type_, "pred"] if combine else [type_, type_])


@decodes("testp")
def _classify(decoder: Decoder) -> None:
    kind, type_ = decoder.require(*_KINDS), decoder.require("f32", "f64")
    define(decoder, _KINDS[kind], "pred", [type_])
