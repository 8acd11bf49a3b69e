"""The pass that converts 8-bit floats from and to f32 by arithmetic on their bits.

    f8e4m3   s eeee mmm    no infinity; the greatest number is 448, and s 1111 111 is NaN
    f8e5m2   s eeeee mm    the top byte of an f16; the greatest number is 57344

The results are those of PTX's `cvt.rn.satfinite` and `cvt.rn.f16x2`, down to the bits of a NaN.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from mlir import ir
from mlir.dialects import arith

from playground.dtypes import FP8_NAN, DType, f16, f32, u8, u16, u32
from playground.ir import edit, patterns
from playground.ir.pass_manager import Facts, Pass, Unchanged
from playground.language import scope
from playground.language.arithmetic import where
from playground.language.broadcasting import elementwise
from playground.language.casts import bitcast
from playground.language.tiles import Tile
from playground.language.values import Scalar
from playground.passes.hold_fp8_in_bytes import CASTS, bytes_like, fp8_dtype, has_fp8

_F32_MAGNITUDE, _F32_INFINITY, _F32_NAN = 0x7FFF_FFFF, 0x7F80_0000, 0x7FFF_FFFF


@dataclass(frozen=True)
class ExpandFp8Casts(Pass):
    """Converts 8-bit floats with shifts, masks and adds, where no instruction does it.

    A cast to one rounds to the nearest, ties to even, and stops at the greatest finite number.
    """

    name = "expand-fp8-casts"

    def run(self, module: ir.Module, facts: Facts) -> Unchanged | None:
        kernel = edit.kernel_of(module)
        with scope.in_pass(edit.body(kernel)):
            if not patterns.rewrite(kernel, CASTS, self._expand, where=has_fp8):
                return Unchanged()
        patterns.rewrite(kernel, ["arith.bitcast"], _cancel_bitcasts)
        edit.erase_unused(kernel, ["arith.bitcast"])
        return None

    def _expand(self, op: ir.OpView) -> list[ir.Value]:
        (source,) = op.operands
        if dtype := fp8_dtype(op.result):
            return [arith.bitcast(op.result.type, self.narrow(source, dtype))]
        dtype = fp8_dtype(source)
        assert dtype is not None
        return [self.widen(arith.bitcast(bytes_like(source.type), source), dtype)]

    def narrow(self, numbers: ir.Value, dtype: DType) -> ir.Value:
        """An f32, or a vector of them, as the bytes of `dtype`."""
        return edit.as_value(_to_bits(_typed(numbers, f32), dtype).ir)

    def widen(self, bits: ir.Value, dtype: DType) -> ir.Value:
        """A byte of `dtype`, or a vector of them, as f32."""
        return edit.as_value(_from_bits(_typed(bits, u8), dtype).ir)


def _cancel_bitcasts(op: ir.OpView) -> list[ir.Value] | None:
    (source,) = op.operands
    is_pair = fp8_dtype(source) and edit.producer(source) == "arith.bitcast"
    return edit.operands_of(source) if is_pair else None


def _typed(value: ir.Value, dtype: DType) -> Tile | Scalar:
    return Tile(value, dtype) if edit.is_vector(value) else Scalar(value, dtype)


def _bits_of(number: float, dtype: DType = f32) -> int:
    return int.from_bytes(np.array(number, dtype.numpy).tobytes(), "little")


@elementwise
def _to_bits(x: Scalar, dtype: DType) -> Any:
    bits, least_exponent = bitcast(x, u32), dtype.exponents[0]
    magnitude, dropped = bits & _F32_MAGNITUDE, f32.precision - dtype.precision
    # Positive floats are in the same order as their bits.
    finite = where(magnitude < _bits_of(dtype.largest), magnitude, _bits_of(dtype.largest))
    # Adding just under a half, and one more if the kept part is odd, rounds ties to even.
    rounded = (finite + ((1 << dropped - 1) - 1) + ((finite >> dropped) & 1)) >> dropped
    # The exponent's field counts up from 1 at the least normal number, in both types.
    normal = rounded - ((least_exponent - f32.exponents[0]) << dtype.precision - 1)
    # The last bit of this f32 is worth the least subnormal, so adding it rounds to those.
    anchor = 2.0 ** (least_exponent + dropped)
    subnormal = bitcast(bitcast(finite, f32) + anchor, u32) - _bits_of(anchor)
    code = where(finite < _bits_of(2.0**least_exponent), subnormal, normal)
    return u8(where(magnitude > _F32_INFINITY, FP8_NAN, code | ((bits >> 24) & 0x80)))


@elementwise
def _from_bits(byte: Scalar, dtype: DType) -> Any:
    """Moved to an f16's places, the fields give the right number but for a power of two."""
    sign, magnitude = u16(byte) & 0x80, u16(byte) & 0x7F
    half = bitcast((sign << 8) | (magnitude << f16.precision - dtype.precision), f16)
    number = f32(half) * 2.0 ** (dtype.exponents[0] - f16.exponents[0])
    is_nan = magnitude > _bits_of(np.inf if dtype.has_infinity else dtype.largest, dtype)
    return bitcast(where(is_nan, _F32_NAN, bitcast(number, u32)), f32)
