"""Instruction descriptors: the 32 bits that give a `tcgen05.mma` its shape and its types.

    bit 2       sparse                     bits 13, 14   negate A, B
    bit 3       saturate                   bits 15, 16   A, B is transposed: not K-major
    bits 4-5    type of D                  bits 17-22    N / 8
    bits 7-9    type of A                  bits 24-28    M / 16
    bits 10-12  type of B

A block-scaled product always gives f32. Its bits 29-30 and 4-5 say at which byte of their cells the
scales of A and of B start, and bit 23 has their type. K is always 32 bytes of each operand.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

_SMALL_FLOATS = {0: "e4m3", 1: "e5m2", 3: "e2m3", 4: "e3m2", 5: "e2m1"}
_FLOAT_SUMS = {0: "f16", 1: "f32"}
# For each kind: K, the types of A and B by their codes, and those of D.
KINDS: dict[str, tuple[int, dict[int, str], dict[int, str]]] = {
    "f16": (16, {0: "f16", 1: "bf16"}, _FLOAT_SUMS),
    "tf32": (8, {2: "tf32"}, {1: "f32"}),
    "f8f6f4": (32, _SMALL_FLOATS, _FLOAT_SUMS),
    "i8": (32, {0: "u8", 1: "s8"}, {2: "s32"}),
    "mxf8f6f4": (32, _SMALL_FLOATS, {}),
    "mxf4": (64, {1: "e2m1"}, {}),
    "mxf4nvf4": (64, {1: "e2m1"}, {}),
}


class Operand(NamedTuple):
    rows: int  # M or N.
    type: str
    is_transposed: bool
    first_scale: int


class Product(NamedTuple):
    """D = A * B + D."""

    a: Operand
    b: Operand
    k: int
    d_type: str
    scale_type: str
    negates: bool
    saturates: bool

    @property
    def flops(self) -> int:
        return 2 * self.a.rows * self.b.rows * self.k


@functools.lru_cache(maxsize=256)
def decode(bits: int, kind: str) -> Product:
    """Raises a ValueError that says what is wrong."""

    def field(first: int, count: int = 1) -> int:
        return bits >> first & (1 << count) - 1

    k, types, sums = KINDS[kind]
    is_scaled, m, n = not sums, 16 * field(24, 5), 8 * field(17, 6)
    d = "f32" if is_scaled else sums.get(field(4, 2))
    a, b = types.get(field(7, 3)), types.get(field(10, 3))
    if not (a and b and d) or (kind == "f16" and (a != b or (a, d) == ("bf16", "f16"))):
        raise ValueError(f"types that .kind::{kind} does not have")
    if field(2) or (is_scaled and field(31)):
        raise ValueError("a sparse matrix or a longer K, which the simulator does not have")
    if m != 128 and (m != 64 or is_scaled):
        raise ValueError(f"M = {m}, where .kind::{kind} has {'128' if is_scaled else '64 or 128'}")
    if not 8 <= n <= 256 or (kind == "i8" and n > 32 and n % 16):
        raise ValueError(f"N = {n}, which .kind::{kind} does not have")
    if kind == "i8" and field(13, 2):
        raise ValueError("integers to negate")
    operands = (
        Operand(m, a, bool(field(15)), field(29, 2)),
        Operand(n, b, bool(field(16)), field(4, 2)),
    )
    for each in operands:
        if each.is_transposed and each.type in ("tf32", "e2m1", "e2m3", "e3m2"):
            raise ValueError(
                f"a transposed matrix of {each.type}, which the simulator does not have"
            )
        if each.is_transposed and k == 32 and each.rows % 16:
            raise ValueError(f"N = {n} for a transposed matrix of bytes, and not a multiple of 16")
    scale_type = "ue8m0" if field(23) else "ue4m3"
    return Product(*operands, k, d, scale_type, field(13) != field(14), bool(field(3)))
