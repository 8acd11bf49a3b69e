"""The pass that stands in for the bf16 instructions that most CPUs lack."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from mlir import ir
from mlir.dialects import arith, llvm, scf

from playground.dtypes import bf16, f32, u16, u32
from playground.ir import edit, patterns
from playground.ir.constants import ir_type
from playground.ir.edit import as_value
from playground.ir.pass_manager import Facts, Pass, Unchanged
from playground.language import scope
from playground.language.arithmetic import where
from playground.language.casts import bitcast
from playground.language.values import Scalar

_EMULATED = {"arith.constant", "arith.extf", "arith.truncf", "llvm.atomicrmw"}
_UPDATES = {"fadd": arith.addf, "fmaximum": arith.maximumf, "fminimum": arith.minimumf}


@dataclass(frozen=True)
class EmulateBf16(Pass):
    """Keeps each bf16 as a 16-bit integer: it is just the top half of an f32.

    Widening is then a shift, and narrowing is a rounding add and a shift.
    """

    name = "emulate-bf16"

    def run(self, module: ir.Module, facts: Facts) -> str | None:
        kernel, type_ = edit.kernel_of(module), ir_type(bf16)
        if not any(value.type == type_ for value in edit.values(kernel)):
            return Unchanged()
        with scope.in_pass(edit.body(kernel)):
            patterns.rewrite(kernel, _EMULATED, _emulate)
        for value in edit.values(kernel):
            if value.type == type_:
                value.set_type(ir_type(u16))
        edit.retype(kernel, edit.argument_facts(kernel))
        return None


def _widen(bits: ir.Value) -> ir.Value:
    return bitcast(u32(Scalar(bits, u16)) << 16, f32).ir


def _narrow(value: ir.Value) -> ir.Value:
    x = Scalar(value, f32)
    bits = bitcast(x, u32)
    # Adding just under a half, and one more if the kept part is odd, rounds ties to even.
    rounded = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
    return as_value(u16(where(x != x, 0x7FC0, rounded)).ir)


def _emulate(op: ir.OpView) -> list[ir.Value] | None:
    if all(value.type != ir_type(bf16) for value in (*op.operands, *op.results)):
        return None
    name, half = edit.name(op), ir_type(u16)
    if name == "arith.constant":
        number = np.array(edit.number_of(op.result), bf16.numpy)
        return [arith.bitcast(ir_type(bf16), edit.integer(int(number.view(np.uint16)), 16))]
    if name == "arith.extf":
        return [_widen(arith.bitcast(half, op.operands[0]))]
    if name == "arith.truncf":
        return [arith.bitcast(ir_type(bf16), _narrow(op.operands[0]))]
    update = _UPDATES.get(llvm.AtomicBinOp(edit.int_attr(op, "bin_op")).name)
    if update is None:  # An exchange only moves bits.
        return None
    # Try until no other thread has changed the element between the read and the swap.
    address, operand = op.operands[0], _widen(arith.bitcast(half, op.operands[1]))
    loop, relaxed = scf.WhileOp([half], [edit.integer(0, 16)]), llvm.AtomicOrdering.monotonic
    with ir.InsertionPoint(block := loop.before.blocks.append(half)):
        guess = block.arguments[0]
        wanted = _narrow(update(_widen(guess), operand))
        found = llvm.extractvalue(half, llvm.cmpxchg(address, guess, wanted, relaxed, relaxed), [0])
        scf.condition(edit.compare("ne", found, guess), [found])
    with ir.InsertionPoint(block := loop.after.blocks.append(half)):
        scf.yield_(list(block.arguments))
    return [arith.bitcast(ir_type(bf16), loop.result)]
