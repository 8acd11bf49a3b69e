"""The pass that converts 8-bit floats with `cvt`, on the chips that have it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from mlir import ir
from mlir.dialects import arith, llvm

from playground.backends.nvidia.chips import FP8_NAMES
from playground.backends.nvidia.tiles import fragments
from playground.dtypes import DType
from playground.ir import edit
from playground.ir.pass_manager import Facts, Unchanged
from playground.passes.expand_fp8_casts import ExpandFp8Casts

_PTX_VERSION = 81  # The first in which sm_89 has these casts.


@dataclass(frozen=True)
class ChooseFp8Casts(ExpandFp8Casts):
    """Converts 8-bit floats with the chip's `cvt` instructions, which take two at a time.

    A cast to one rounds to the nearest, ties to even, and stops at the greatest finite number.
    """

    name = "choose-fp8-casts"

    def run(self, module: ir.Module, facts: Facts) -> Unchanged | None:
        note = super().run(module, facts)
        if note is None:
            facts.require_ptx_version(_PTX_VERSION)
        return note

    def narrow(self, numbers: ir.Value, dtype: DType) -> ir.Value:
        callee, results = f"llvm.nvvm.ff.to.{FP8_NAMES[dtype.mlir_name]}x2.rn", []
        two_bytes = fragments.vector_type(2, edit.integer_type(8))
        for low, high in _pairs(numbers):
            both = edit.intrinsic(callee, [high, low], edit.integer_type(16))
            results += fragments.unpack(llvm.bitcast(two_bytes, both))
        return _shaped_like(numbers, results)

    def widen(self, bits: ir.Value, dtype: DType) -> ir.Value:
        callee, results = f"llvm.nvvm.{FP8_NAMES[dtype.mlir_name]}x2.to.f16x2.rn", []
        two_halves = fragments.vector_type(2, ir.F16Type.get())
        for pair in _pairs(bits):
            both = llvm.bitcast(edit.integer_type(16), fragments.pack(pair))
            halves = fragments.unpack(edit.intrinsic(callee, [both], two_halves))
            results += [arith.extf(ir.F32Type.get(), half) for half in halves]
        return _shaped_like(bits, results)


def _pairs(value: ir.Value) -> Iterator[tuple[ir.Value, ir.Value]]:
    """A vector's elements, two by two. A number that is left over is paired with itself."""
    numbers = fragments.unpack(value)
    return zip(numbers[::2], [*numbers[1::2], numbers[-1]], strict=False)


def _shaped_like(value: ir.Value, numbers: list[ir.Value]) -> ir.Value:
    return fragments.pack(numbers[: edit.shape(value)[0]]) if edit.is_vector(value) else numbers[0]
