"""Dots whose tensor cores apply a scale to each block of 32 numbers along K.

Such a dot multiplies bytes, each an 8-bit float or two FP4 numbers, so its K is counted in bytes.
MLIR's op has no operands for the scales. They come with its accumulator, through a *carrier*:

    %with_scales = builtin.unrealized_conversion_cast %acc, %a_scale, %b_scale {pg.scales = ...}
    %sum = vector.contract %a, %b, %with_scales
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from mlir import ir
from mlir.dialects import arith, builtin, llvm

from playground.backends.nvidia.thread_ir import Int
from playground.backends.nvidia.tiles import fragments
from playground.backends.nvidia.tiles.layouts import Layout, axis_bits
from playground.ir import attributes, edit

BLOCK, FP4 = 32, "e2m1"
WORD_BYTES = 4
_DEPTH_BYTES = 32  # Of one instruction.


@dataclass(frozen=True)
class Scales:
    """The `tiles` are (M, blocks) for A and (N, blocks) for B. `formats` are named as in PTX.

    For `tcgen05`, the tiles are the images of those (scales_in_tensor_memory.py).
    """

    tiles: tuple[ir.Value, ...]
    formats: tuple[str, ...]

    @classmethod
    def of(cls, dot: ir.OpView) -> Scales | None:
        acc = dot.operands[2]
        if not (edit.producer(acc) and is_carrier(acc.owner)):
            return None
        return cls(tuple(acc.owner.operands)[1:], tuple(attributes.SCALES.of(acc.owner).split()))

    def attach(self, dot: ir.OpView) -> None:
        acc = dot.operands[2]
        carried = builtin.unrealized_conversion_cast([acc.type], [acc, *self.tiles])
        attributes.SCALES.set(carried.owner, " ".join(self.formats))
        dot.operands[2] = carried

    @staticmethod
    def detach(dot: ir.OpView) -> Scales | None:
        """Take a dot's scales, if it has any, and give it back its plain accumulator."""
        if scales := Scales.of(dot):
            carrier = dot.operands[2].owner
            edit.replace(carrier, [carrier.operands[0]])
        return scales

    @property
    def per_instruction(self) -> int:
        """How many of a row's scales one instruction takes."""
        return 2 if FP4 in self.formats else 1

    def first_block(self, k: int) -> int:
        """That of the instruction which starts at byte `k`."""
        return k // _DEPTH_BYTES * self.per_instruction

    def layout_for_mma(self, side: int, operand: Layout, depth: int) -> Layout:
        """Where `mma.sync` wants the scales of an `operand` that has `depth` bytes along K.

        Lane 4g has those of row g of A or of column g of B, and lane 4g + 1 of row g + 8 of A.
        """
        size, _ = shape = edit.shape(self.tiles[side])
        outer = axis_bits((depth, size) if side else (size, depth))[side]
        rows, _ = axis_bits(shape)
        warps = [None if bit is None else rows[outer.index(bit)] for bit in operand.warps]
        return Layout(rows.stop, (None if side else rows[3], None, *rows[:3], *warps))


def is_carrier(op: ir.OpView) -> bool:
    return attributes.SCALES.is_on(op)


def _words_of(fragment: ir.Value, layout: Layout, blocks: int) -> Callable[[int, int], Int]:
    """A function from a row and a block to a word that starts with the scale of that block."""
    numbers = dict(zip(layout.elements, fragments.unpack(fragment), strict=True))
    count, word = min(blocks, WORD_BYTES), edit.integer_type(32)

    @functools.cache
    def word_from(row: int, block: int) -> Int:
        if skipped := block % count:
            return word_from(row, block - skipped) >> 8 * skipped
        own = [numbers[row * blocks + block + k] for k in range(count)]
        if count == WORD_BYTES:
            return Int(fragments.as_word(own))
        joined = llvm.bitcast(edit.integer_type(16), fragments.pack(own)) if count == 2 else own[0]
        return Int(arith.extui(word, joined))

    return word_from


class ScaledMma:
    """Builds sm_120's instructions, from the scales' fragments and their layouts."""

    def __init__(self, scales: Scales, k: int, held: Sequence[tuple[ir.Value, Layout]]) -> None:
        self._scales, blocks = scales, scales.first_block(k)
        self._left, self._right = (_words_of(*each, blocks) for each in held)
        count, types = scales.per_instruction, ".".join(scales.formats)
        kind = "mxf4nvf4" if FP4 in scales.formats else "mxf8f6f4"
        self._text = (
            f"mma.sync.aligned.m16n8k{BLOCK * count}.row.col.kind::{kind}.block_scale"
            f".scale_vec::{count}X.f32.{types}.f32.ue8m0 {{$0, $1, $2, $3}}, {{$4, $5, $6, $7}}, "
            "{$8, $9}, {$10, $11, $12, $13}, $14, {0, 0}, $15, {0, 0};"
        )

    def __call__(self, row: int, column: int, k: int, operands: list[ir.Value]) -> ir.Value:
        """`operands` are the registers of A, of B and of the accumulator."""
        block, sums = self._scales.first_block(k), fragments.struct_type(4, operands[-1].type)
        words = self._left(row, block).value, self._right(column, block).value
        constraints = ",".join([*["=f"] * 4, *"rrrrrr", *"ffff", *"rr"])
        # The whole warp must run it together, so LLVM may not move it into a branch.
        op = llvm.InlineAsmOp(
            sums, [*operands, *words], self._text, constraints, has_side_effects=True
        )
        return edit.as_value(op.result)
