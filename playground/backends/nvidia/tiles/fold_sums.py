"""The pass that turns `acc + dot(a, b)` into `dot(a, b, acc)`."""

from __future__ import annotations

from dataclasses import dataclass

from mlir import ir

from playground.backends.nvidia.tiles import tile_ir
from playground.ir import attributes, edit
from playground.ir.pass_manager import Facts, Pass


@dataclass(frozen=True)
class FoldSums(Pass):
    """Turns `acc + dot(a, b)` into `dot(a, b, acc)`.

    A tensor core adds to an accumulator as it goes, so the product then needs no registers of its
    own. Floats round differently that way, so `fma=False` forbids it. A dot of 8-bit floats is
    left alone, unless the chip's tensor cores keep as many bits of such a sum as an f32 has.
    """

    name = "fold-sums"
    optional = True
    folds_fp8: bool = False

    def run(self, module: ir.Module, facts: Facts) -> None:
        for dot in edit.find(edit.kernel_of(module), {tile_ir.DOT}):
            uses = list(dot.result.uses)
            if len(uses) != 1 or not tile_ir.is_zero(dot.operands[2]):
                continue
            if attributes.FP8.is_on(dot) and not self.folds_fp8:
                continue
            add, side = uses[0].owner, uses[0].operand_number
            name = edit.name(add)
            contracts = name == "arith.addf" and "contract" in str(add.attributes["fastmath"])
            # The blocks must match: moved into a loop, the dot would run in every iteration.
            if (contracts or name == "arith.addi") and dot.operation.block == add.operation.block:
                dot.move_before(add)
                dot.operands[2] = add.operands[1 - side]
                edit.replace(add, [dot.result])
