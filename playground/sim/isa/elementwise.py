"""What the instructions that only compute have in common: a result, some sources, packed types."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from playground.sim.isa.decoder import Decoder
from playground.sim.isa.operands import TYPES
from playground.sim.values import RAW, DType, Function, Value, raw, reinterpret


def define(
    decoder: Decoder, function: Function, result: str, sources: Sequence[str], **attributes: object
) -> None:
    """The statement is `d, a, b, ...`, of these types, and d is `function` of the others."""
    d, *rest = decoder.operands(1 + len(sources))
    given = [decoder.source(each, type_) for each, type_ in zip(rest, sources, strict=True)]
    decoder.compute(function, [decoder.target(d, result)], given, **attributes)


def then(first: Function, second: Function) -> Function:
    return lambda *values: second(first(*values))


def width(x: Value) -> int:
    return int(8 * x.dtype.itemsize)


def element_of(type_: str) -> str:
    return type_.removesuffix("x2")


def unpack(x: Value, dtype: DType) -> list[Value]:
    """The elements that are packed in `x`, from the low bits up."""
    bits, size = raw(x), dtype.itemsize
    shifted = [bits, *(bits >> 8 * start for start in range(size, x.dtype.itemsize, size))]
    return [reinterpret(each.astype(RAW[size]), dtype) for each in shifted]


def pack(*elements: Value) -> Value:
    """The first element goes in the low bits."""
    size = elements[0].dtype.itemsize
    whole = RAW[size * len(elements)]
    result = raw(elements[0]).astype(whole)
    for k, element in enumerate(elements[1:], 1):
        result = result | raw(element).astype(whole) << 8 * size * k
    return result


def on_elements(function: Function, type_: str) -> Function:
    """For a packed type such as f16x2, apply `function` to each half."""
    if type_ == element_of(type_):
        return function
    dtype = TYPES[element_of(type_)]
    return lambda *values: pack(*map(function, *(unpack(each, dtype) for each in values)))


def saturate(x: Value, dtype: DType) -> Value:
    """The nearest integer that `dtype` can hold."""
    have, want = np.iinfo(x.dtype), np.iinfo(dtype.name)
    return np.clip(x, max(have.min, want.min), min(have.max, want.max)).astype(dtype)
