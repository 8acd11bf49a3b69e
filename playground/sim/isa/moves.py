"""`mov`, which also packs and unpacks, and the instructions that choose between two values."""

from __future__ import annotations

from playground.ptx.syntax import Operand, Sink, Vector
from playground.sim import floats
from playground.sim.isa.decoder import Decoder, decodes
from playground.sim.isa.elementwise import define, pack, unpack
from playground.sim.isa.operands import SCALARS, TYPES
from playground.sim.values import Value, blend


def _items(operand: Operand) -> tuple[Operand, ...]:
    return operand.items if isinstance(operand, Vector) else (operand,)


@decodes("mov")
def _move(decoder: Decoder) -> None:
    vector, type_ = decoder.choice("v2", "v4"), decoder.require("pred", "b128", *SCALARS)
    d, a = decoder.operands(2)
    targets, sources = _items(d), _items(a)
    if all(isinstance(each, Sink) for each in targets):
        raise decoder.refuse("it needs a register to write")
    if vector and type_ != "b128":
        targets, sources = (tuple(decoder.vector(each, int(vector[1]))) for each in (d, a))
        written = read = type_
    elif len(targets) == len(sources) == 1 and type_ != "b128":
        written = read = type_
    else:
        written, read = (_part(decoder, type_, len(each)) for each in (targets, sources))
        if vector or (type_ != "b128" and min(len(targets), len(sources)) > 1):
            raise decoder.refuse("it can pack a vector or unpack one, but not both")

    def move(*values: Value) -> Value:
        if len(targets) > len(values):
            return [part for each in values for part in unpack(each, TYPES[written])]
        if (step := len(values) // len(targets)) > 1:
            values = tuple(pack(*values[k : k + step]) for k in range(0, len(values), step))
        return values if len(values) > 1 else values[0]

    decoder.compute(
        move if len(targets) + len(sources) > 2 else lambda x: x,
        [decoder.target(each, written) for each in targets],
        [decoder.source(each, read) for each in sources],
        moves=True,
    )


def _part(decoder: Decoder, type_: str, count: int) -> str:
    """The type of each of `count` parts. A 128-bit register is always in two."""
    if type_ == "b128":
        decoder.since(70)
    if type_[0] != "b" or count not in (1, 2, 4) or f"b{int(type_[1:]) // count}" not in TYPES:
        parts = "parts" if count > 1 else "part"
        raise decoder.refuse(f"a .{type_} cannot be made of {count} {parts}")
    return f"b{int(type_[1:]) // count}"


def _select(a: Value, b: Value, holds: Value) -> Value:
    if not holds.ndim:
        return a if holds else b
    return blend(holds, a, b)


@decodes("selp")
def _select_by_predicate(decoder: Decoder) -> None:
    type_ = decoder.require(*SCALARS)
    define(decoder, _select, type_, [type_, type_, "pred"])


@decodes("slct")
def _select_by_sign(decoder: Decoder) -> None:
    type_, tested = decoder.require(*SCALARS), decoder.require("s32", "f32")
    flushes = tested == "f32" and decoder.flag("ftz")

    def select(a: Value, b: Value, c: Value) -> Value:
        return _select(a, b, (floats.flush(c) if flushes else c) >= 0)

    define(decoder, select, type_, [type_, type_, tested])
