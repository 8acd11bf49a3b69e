"""Which instructions compute each `dot`, and the layouts that they dictate."""

from __future__ import annotations

from dataclasses import dataclass

from mlir import ir

from playground.backends.nvidia.chips import FP8_NAMES
from playground.backends.nvidia.tiles import tensor_memory, tile_ir
from playground.backends.nvidia.tiles.layouts import LANE_BITS, Bit, Layout, axis_bits, log2, padded
from playground.backends.nvidia.tiles.machine import Machine
from playground.ir import attributes, edit

TCGEN05, WGMMA, MMA, FMA = "tcgen05", "wgmma", "mma.sync", "fma"
# For each input type: its name in PTX, its accumulator's type, and the first chip that takes it.
_TENSOR_CORE_TYPES = {
    "f16": ("f16", "f32", 75),
    "bf16": ("bf16", "f32", 80),
    "f32": ("tf32", "f32", 80),
    "i8": ("s8", "i32", 80),
    **{name: (ptx_name, "f32", 89) for name, ptx_name in FP8_NAMES.items()},
}


def suits_tma(op: ir.OpView, machine: Machine) -> bool:
    """Whether TMA should move a dot's tiles. On sm_90 it serves only wgmma."""
    method = attributes.METHOD.of(op)
    return method == WGMMA if machine.chip.has_wgmma else method != FMA


def untransposed(tile: ir.Value) -> tuple[ir.Value, bool]:
    """The tile under any `.T` and conversions, and whether it is transposed."""
    transposed = False
    while (name := edit.producer(tile)) in ("vector.transpose", "vector.shape_cast"):
        if name == "vector.shape_cast" and tile.owner.operands[0].type != tile.type:
            break
        if name == "vector.transpose":
            transposed = not transposed
        tile = tile.owner.operands[0]
    return tile, transposed


@dataclass(frozen=True)
class Dot:
    """The product of an (m, k) matrix A and a (k, n) matrix B. Types are named as in MLIR."""

    m: int
    n: int
    k: int
    element: str
    itemsize: int
    accumulator: str
    allows_tf32: bool
    transposed: tuple[bool, bool]  # Of A and of B.

    @classmethod
    def of(cls, op: ir.OpView) -> Dot:
        a, b, _ = op.operands
        (m, k), n = edit.shape(a), edit.shape(b)[1]
        element = attributes.FP8.get(op) or str(edit.element_type(a))
        accumulator = str(edit.element_type(op.result))
        transposed = untransposed(a)[1], untransposed(b)[1]
        tf32 = attributes.PRECISION.is_on(op)
        return cls(m, n, k, element, tile_ir.itemsize_of(a), accumulator, tf32, transposed)

    @property
    def is_fp8(self) -> bool:
        return self.element in FP8_NAMES

    @property
    def ptx_type(self) -> str:
        return _TENSOR_CORE_TYPES[self.element][0]

    @property
    def ptx_accumulator(self) -> str:
        return self.accumulator.replace("i", "s")

    def depth(self, machine: Machine) -> int:
        """The K of one tensor core instruction."""
        return machine.chip.mma_k_bytes // self.itemsize

    def why_not_tensor_cores(self, machine: Machine) -> str | None:
        _, accumulator, first = _TENSOR_CORE_TYPES.get(self.element, ("", "", 0))
        if accumulator != self.accumulator:
            types = f"{self.element} in {self.accumulator}"
            return f"no tensor core instruction that we use sums {types}"
        if self.element == "f32" and not self.allows_tf32:
            return 'tensor cores would round f32 inputs, which precision="tf32" allows'
        if self.ptx_type not in machine.chip.mma_types:
            return f"{self.ptx_type} reaches the tensor cores from sm_{first} on"
        if self.m < 16 or self.n < 8 or self.k < self.depth(machine):
            return f"tensor cores need (M, N, K) of at least (16, 8, {self.depth(machine)})"
        return None

    def _why_not_wgmma(self, warps: int) -> str | None:
        if self.m < 64 or self.n < 16 or warps < 4:
            return "wgmma needs M of 64, N of 16 and num_warps of 4, or more"
        if self.itemsize != 2 and self.transposed != (False, True):
            return f"wgmma reads {self.ptx_type} only along K, so b must be loaded as (N, K) and .T"
        return None

    def _why_not_tcgen05(self, machine: Machine, warps: int) -> str | None:
        if self.ptx_type not in machine.chip.tcgen05_types:
            return f"{machine.chip.name} has no tcgen05 for {self.ptx_type}"
        if self.m < 128 or self.n < 16 or warps < 4:
            return "our tcgen05 needs M of 128, N of 16 and num_warps of 4, or more"
        if self.itemsize == 4 and self.transposed != (False, True):
            return "our tcgen05 reads tf32 only along K, so b must be loaded as (N, K) and .T"
        if self.n * self.itemsize < 32 and not self.transposed[1]:
            return "our tcgen05 needs at least 32 bytes in each row of b"
        return None

    def method(self, machine: Machine, warps: int) -> tuple[str, str | None]:
        """The instruction to use, such as WGMMA, and why a faster one cannot be used."""
        if reason := self.why_not_tensor_cores(machine):
            return FMA, reason
        if machine.chip.tcgen05_types:
            reason = self._why_not_tcgen05(machine, warps)
            return MMA if reason else TCGEN05, reason
        if not machine.chip.has_wgmma:
            return MMA, None
        reason = self._why_not_wgmma(warps)
        return MMA if reason else WGMMA, reason

    def result_layout(self, method: str, warps: int, whole_rows: bool) -> Layout:
        """The accumulator's layout. `whole_rows` keeps each row in one warp, if possible."""
        if method == TCGEN05:
            return tensor_memory.accumulator_layout((self.m, self.n), warps, whole_rows)
        rows, columns = map(list, axis_bits((self.m, self.n)))
        if method == FMA:
            spare = len(rows + columns) - LANE_BITS - log2(warps)
            columns = columns[max(min(spare, 2), 0) :]  # Up to four neighbours for each thread.
            lanes = [*columns[:3], *rows, *columns[3:]][:LANE_BITS]
            rows, columns = ([b for b in bits if b not in lanes] for bits in (rows, columns))
            row_bias = -2
        else:
            lanes = [*columns[1:3], *rows[:3]]
            # A warpgroup's part of B must be whole panels, and is split only if M runs out.
            rows, columns, row_bias = rows[4:], columns[6 if method == WGMMA else 3 :], 1
        chosen: list[Bit] = []  # The bits that number the warps.
        while len(chosen) < log2(warps) and (rows or columns):
            # Each warp reads its rows of A and its columns of B, so a square part reads least.
            split_rows = whole_rows or method == WGMMA or len(rows) + row_bias >= len(columns)
            chosen.append(rows.pop(0) if rows and (split_rows or not columns) else columns.pop())
        return Layout(log2(self.m * self.n), padded(lanes, LANE_BITS) + padded(chosen, log2(warps)))

    def operand_layout(self, side: int, result: Layout) -> Layout:
        """The layout of A (side 0) or B (side 1) in a tensor core. Four lanes span 16 bytes."""
        rows, columns = axis_bits((self.m, self.n))
        own, shape = (columns, (self.k, self.n)) if side else (rows, (self.m, self.k))
        outer, along_k = axis_bits(shape)[side], axis_bits(shape)[1 - side]
        packed = log2(4 // self.itemsize)
        warps = [outer[own.index(b)] if b is not None and b in own else None for b in result.warps]
        return Layout(len(outer) + len(along_k), (*along_k[packed:][:2], *outer[:3], *warps))
