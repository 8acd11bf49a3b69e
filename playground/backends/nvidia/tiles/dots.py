"""How each `dot` is done, and the layouts that its instructions dictate."""

from __future__ import annotations

from dataclasses import dataclass

from mlir import ir

from playground.backends.nvidia.tiles import tile_ir
from playground.backends.nvidia.tiles.layouts import LANE_BITS, Bit, Layout, axis_bits, log2, padded
from playground.backends.nvidia.tiles.machine import Machine
from playground.ir import edit

WGMMA, MMA, FMA = "wgmma", "mma.sync", "fma"
# For each input type: its name in PTX, its sum's type, and the first chip that multiplies it.
_TENSOR_CORE_TYPES = {
    "f16": ("f16", "f32", 75),
    "bf16": ("bf16", "f32", 80),
    "f32": ("tf32", "f32", 80),
    "i8": ("s8", "i32", 80),
}


def untransposed(tile: ir.Value) -> tuple[ir.Value, bool]:
    """The tile under any `.T` and conversions, and whether it is transposed."""
    flipped = False
    while (name := edit.producer(tile)) in ("vector.transpose", "vector.shape_cast"):
        if name == "vector.shape_cast" and tile.owner.operands[0].type != tile.type:
            break
        tile, flipped = tile.owner.operands[0], flipped ^ (name == "vector.transpose")
    return tile, flipped


@dataclass(frozen=True)
class Dot:
    m: int
    n: int
    k: int
    element: str
    itemsize: int
    total: str
    allows_tf32: bool
    flipped: tuple[bool, bool]

    @classmethod
    def of(cls, op: ir.OpView) -> Dot:
        a, b, _ = op.operands
        (m, k), n = a.type.shape, b.type.shape[1]
        element, total = str(a.type.element_type), str(op.result.type.element_type)
        flipped = untransposed(a)[1], untransposed(b)[1]
        tf32 = "pg.precision" in op.attributes
        return cls(m, n, k, element, tile_ir.itemsize_of(a), total, tf32, flipped)

    @property
    def ptx_type(self) -> str:
        return _TENSOR_CORE_TYPES[self.element][0]

    def depth(self, machine: Machine) -> int:
        """The K of one tensor core instruction."""
        return machine.chip.mma_k_bytes // self.itemsize

    def _against_tensor_cores(self, machine: Machine) -> str | None:
        _, total, first = _TENSOR_CORE_TYPES.get(self.element, ("", "", 0))
        if total != self.total:
            return f"no tensor core instruction that we use sums {self.element} in {self.total}"
        if self.element == "f32" and not self.allows_tf32:
            return 'tensor cores would round f32 inputs, which precision="tf32" allows'
        if self.ptx_type not in machine.chip.mma_types:
            return f"{self.ptx_type} reaches the tensor cores from sm_{first} on"
        if self.m < 16 or self.n < 8 or self.k < self.depth(machine):
            return f"tensor cores need (M, N, K) of at least (16, 8, {self.depth(machine)})"
        return None

    def _against_wgmma(self, warps: int) -> str | None:
        if self.m < 64 or self.n < 16 or warps < 4:
            return "wgmma needs M of 64, N of 16 and num_warps of 4, or more"
        if self.itemsize != 2 and self.flipped != (False, True):
            return f"wgmma reads {self.ptx_type} only along K, so b must be loaded as (N, K) and .T"
        return None

    def method(self, machine: Machine, warps: int) -> tuple[str, str | None]:
        """The instruction, and why it is not a faster one."""
        if reason := self._against_tensor_cores(machine):
            return FMA, reason
        if not machine.chip.has_wgmma:
            return MMA, None
        reason = self._against_wgmma(warps)
        return MMA if reason else WGMMA, reason

    def result_layout(self, method: str, warps: int, whole_rows: bool) -> Layout:
        """`whole_rows` asks for each row to stay in one warp, if there are enough rows."""
        rows, columns = map(list, axis_bits((self.m, self.n)))
        if method == FMA:
            spare = len(rows + columns) - LANE_BITS - log2(warps)
            columns = columns[max(min(spare, 2), 0) :]  # Up to four neighbours for each thread.
            lanes = [*columns[:3], *rows, *columns[3:]][:LANE_BITS]
            rows, columns = ([b for b in bits if b not in lanes] for bits in (rows, columns))
            lead = -2
        else:
            lanes = [*columns[1:3], *rows[:3]]
            # A warpgroup's part of B must be whole panels, and is split only if M runs out.
            rows, columns, lead = rows[4:], columns[6 if method == WGMMA else 3 :], 1
        chosen: list[Bit] = []
        while len(chosen) < log2(warps) and (rows or columns):
            # Each warp reads its rows of A and its columns of B, so a square part reads least.
            down = whole_rows or method == WGMMA or len(rows) + lead >= len(columns)
            chosen.append(rows.pop(0) if rows and (down or not columns) else columns.pop())
        return Layout(log2(self.m * self.n), padded(lanes, LANE_BITS) + padded(chosen, log2(warps)))

    def operand_layout(self, side: int, result: Layout) -> Layout:
        """Where a tensor core wants A (side 0) or B. Four lanes hold 16 bytes along K."""
        rows, columns = axis_bits((self.m, self.n))
        own, shape = (columns, (self.k, self.n)) if side else (rows, (self.m, self.k))
        outer, along_k = axis_bits(shape)[side], axis_bits(shape)[1 - side]
        packed = log2(4 // self.itemsize)
        warps = [outer[own.index(b)] if b is not None and b in own else None for b in result.warps]
        return Layout(len(outer) + len(along_k), (*along_k[packed:][:2], *outer[:3], *warps))


def method_of(op: ir.OpView) -> str:
    return str(op.attributes["pg.method"].value)
