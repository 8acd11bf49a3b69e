"""Which lane holds which element of a matrix ("Matrix Fragments" in the PTX ISA).

Every fragment is made of pieces of 8 rows. Four neighbouring lanes share a row:

    row 0    lane 0    lane 1    lane 2    lane 3
    row 1    lane 4    lane 5    ...
    ...
    row 7    lane 28   lane 29   lane 30   lane 31

In A and B a lane's part of a piece is one register, and in an accumulator it is two. Pieces go down
the matrix first and then across. B is held as its transpose, so its rows here run along K, as A's.
In a wgmma, each warp holds 16 rows in the same way.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from playground.limits import WARP_SIZE
from playground.sim.values import DTYPES, Value

Matrices = npt.NDArray[np.float64]

ELEMENTS = {
    **{name: DTYPES[name] for name in ("f16", "bf16", "f64")},
    "tf32": DTYPES["f32"],
    "s8": np.dtype(np.int8),
    "u8": np.dtype(np.uint8),
}
# A tensor core ignores the low 13 bits of an f32. It does not round.
TF32_BITS = np.uint32(0xFFFF_E000)


def numbers(bits: npt.NDArray[Any], type_: str) -> Matrices:
    """The last axis of `bits` as elements of a PTX type. Every one of them is exact in f64."""
    if type_ == "tf32":
        bits = bits.view(np.uint32) & TF32_BITS
    return bits.view(ELEMENTS[type_]).astype(np.float64)


def operand(registers: Sequence[Value], type_: str, rows: int) -> Matrices:
    """Each warp's A or B, of shape (warps, rows, K), from registers of whole warps."""
    by_lane = [np.ascontiguousarray(each.T).view(np.uint8) for each in registers]
    warps, down = registers[0].shape[-1] // WARP_SIZE, rows // 8
    pieces = numbers(np.concatenate(by_lane, axis=None), type_)
    pieces = pieces.reshape(len(registers) // down, down, warps, 8, -1)
    return pieces.transpose(2, 1, 3, 0, 4).reshape(warps, rows, -1)


def accumulator(matrices: Matrices) -> Matrices:
    """Matrices of shape (warps, rows, N) as registers, of shape (registers, lanes)."""
    warps, rows, n = matrices.shape
    pieces = matrices.reshape(warps, rows // 8, 8, n // 8, 4, 2)
    return pieces.transpose(3, 1, 5, 0, 2, 4).reshape(-1, warps * WARP_SIZE)


def add(total: Value, product: Matrices, saturates: bool) -> Value:
    """Rounds once for each instruction. The ISA leaves the order and the rounding open."""
    exact = total + product
    if total.dtype.kind != "i":
        return exact.astype(total.dtype)
    if saturates:
        exact = exact.clip(-(2**31), 2**31 - 1)
    return exact.astype(np.int64).astype(total.dtype)
