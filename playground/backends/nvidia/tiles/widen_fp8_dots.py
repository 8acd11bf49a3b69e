"""The pass that multiplies 8-bit floats as f16, where the tensor cores cannot take them."""

from __future__ import annotations

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import arith

from playground.backends.nvidia.tiles import tile_ir
from playground.backends.nvidia.tiles.dots import Dot
from playground.backends.nvidia.tiles.machine import Machine
from playground.ir import attributes, edit
from playground.ir.pass_manager import Facts, Pass, Unchanged
from playground.passes.hold_fp8_in_bytes import with_element

_PTX_VERSION = 84  # The first whose `mma.sync` takes 8-bit floats.


@dataclass(frozen=True)
class WidenFp8Dots(Pass):
    """Converts a dot's 8-bit floats to f16, unless the chip's tensor cores take them as they are.

    An f16 holds every 8-bit float exactly, so the products are the same.
    """

    name = "widen-fp8-dots"
    machine: Machine

    def run(self, module: ir.Module, facts: Facts) -> str:
        kernel, notes = edit.kernel_of(module), []
        for op in filter(attributes.FP8.is_on, edit.find(kernel, {tile_ir.DOT})):
            dot = Dot.of(op)
            reason = dot.why_not_tensor_cores(self.machine)
            if reason is None:
                facts.require_ptx_version(_PTX_VERSION)
                continue
            with edit.before(op):
                for side in (0, 1):
                    op.operands[side] = _as_f16(op.operands[side], ir.Type.parse(dot.element))
            attributes.FP8.remove(op)
            notes.append(f"the {dot.m}x{dot.n}x{dot.k} dot is done on f16, because {reason}")
        if not notes:
            return Unchanged()
        edit.erase_unused(kernel, ["vector.transpose"])
        return "; ".join(dict.fromkeys(notes))


def _as_f16(tile: ir.Value, fp8: ir.Type) -> ir.Value:
    """A `.T` stays next to the dot, where it costs nothing."""
    halves = with_element(tile.type, ir.F16Type.get())
    if edit.producer(tile) == "vector.transpose":
        return edit.copy_op(tile.owner, [_as_f16(tile.owner.operands[0], fp8)], [halves]).result
    numbers = arith.bitcast(with_element(tile.type, fp8), tile)
    singles = arith.extf(with_element(tile.type, ir.F32Type.get()), numbers)
    return edit.as_value(arith.truncf(halves, singles))
