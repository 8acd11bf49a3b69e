"""The video instructions, on whole registers: CUDA's `__vabsdiffu4` and `__vsadu4` are two.

Each widens its operands by their own types, so that nothing overflows before `.sat`.
"""

from __future__ import annotations

import numpy as np

from playground import integers
from playground.sim.isa import bits
from playground.sim.isa.decoder import Decoder, decodes
from playground.sim.isa.elementwise import define, pack, saturate, unpack
from playground.sim.isa.operands import TYPES
from playground.sim.values import Function, Value

_OPERATIONS: dict[str, Function] = {
    "vadd": np.add,
    "vsub": np.subtract,
    "vabsdiff": lambda a, b: np.abs(a - b),
    "vmin": np.minimum,
    "vmax": np.maximum,
}
_IN_PARTS_ONLY: dict[str, Function] = {"vavrg": lambda a, b: a + b + (a + b >= 0) >> 1}
_SECONDARY: dict[str, Function] = {"add": np.add, "min": np.minimum, "max": np.maximum}


def _operation(decoder: Decoder, name: str) -> tuple[Function, str, str, str]:
    """What to do with two 64-bit numbers, and the types of the result and of each operand."""
    result = "u32" if name == "vset" else decoder.require("u32", "s32")
    first = decoder.require("u32", "s32")
    if name in ("vshl", "vshr"):
        shift = np.left_shift if name == "vshl" else np.right_shift
        limit = bits.shift_limit(decoder)
        return lambda a, by: shift(a, limit(by)), result, first, decoder.require("u32")
    if name == "vset":
        function = integers.ORDERS[decoder.require(*integers.ORDERS)]
    else:
        function = (_OPERATIONS | _IN_PARTS_ONLY)[name]
    return function, result, first, decoder.require("u32", "s32")


@decodes(*_OPERATIONS, "vshl", "vshr", "vset")
def _on_words(decoder: Decoder) -> None:
    function, result, first, second = _operation(decoder, decoder.name)
    # An H100 does not do what the ISA says for the other forms with `.sat`, `.min` or `.max`.
    saturates = decoder.name in _OPERATIONS and result == "s32" and decoder.flag("sat")
    is_extreme = decoder.name in ("vmin", "vmax") and result == first == second
    secondary = decoder.choice(*(_SECONDARY if is_extreme else ["add"]))
    decoder.finish()

    def compute(a: Value, b: Value, *c: Value) -> Value:
        value = function(a.astype(np.int64), b.astype(np.int64))
        value = saturate(value, TYPES[result]) if saturates else value
        return _SECONDARY[secondary](value, *c) if secondary else value

    define(decoder, compute, result, [first, second, result] if secondary else [first, second])


@decodes(*(name + count for name in (*_OPERATIONS, *_IN_PARTS_ONLY, "vset") for count in "24"))
def _on_parts(decoder: Decoder) -> None:
    """On two halves or four bytes. `.add` sums the results onto the last operand."""
    name, size = decoder.name[:-1], 32 // int(decoder.name[-1])
    function, *types = _operation(decoder, name)
    result, first, second = (TYPES[f"{each[0]}{size}"] for each in types)
    sums = decoder.flag("add")
    saturates = name != "vset" and not sums and decoder.flag("sat")

    def compute(a: Value, b: Value, c: Value) -> Value:
        pairs = zip(unpack(a, first), unpack(b, second), strict=True)
        parts = [function(x.astype(np.int64), y.astype(np.int64)) for x, y in pairs]
        if sums:
            return sum(parts, c)
        return pack(*(saturate(x, result) if saturates else x.astype(result) for x in parts))

    define(decoder, compute, "b32", ["b32"] * 3)
