"""Which lane holds which element of a matrix ("Matrix Fragments" in the PTX ISA).

Every fragment is made of pieces of 8 rows. Four neighbouring lanes share a row:

    row 0    lane 0    lane 1    lane 2    lane 3
    row 1    lane 4    lane 5    ...
    ...
    row 7    lane 28   lane 29   lane 30   lane 31

In A and B a lane's part of a piece is one register, and in an accumulator it is two elements.
Pieces go down the matrix first and then across. B is held as its transpose, so its rows here run
along K, as A's. In a wgmma, each warp holds 16 rows in the same way.
"""

from __future__ import annotations

from collections.abc import Sequence

import ml_dtypes
import numpy as np
import numpy.typing as npt

from playground.limits import WARP_SIZE
from playground.sim.values import DTYPES, Array, Value

Matrices = npt.NDArray[np.float64]

ELEMENTS = {
    **{name: DTYPES[name] for name in ("f16", "bf16", "f32", "f64")},
    "tf32": DTYPES["f32"],
    "e4m3": np.dtype(ml_dtypes.float8_e4m3fn),
    "e5m2": np.dtype(ml_dtypes.float8_e5m2),
    "s32": DTYPES["i32"],
    "s8": np.dtype(np.int8),
    "u8": np.dtype(np.uint8),
}
# A tensor core ignores the low 13 bits of an f32. It does not round.
TF32_BITS = np.uint32(0xFFFF_E000)


def numbers(data: npt.NDArray[np.uint8], type_: str) -> Matrices:
    """The last axis of some bytes as elements of a PTX type. Every one of them is exact in f64."""
    if type_ == "b1":
        return np.unpackbits(data, axis=-1, bitorder="little").astype(np.float64)
    if type_ in ("s4", "u4"):
        data = data.view(ELEMENTS[f"{type_[0]}8"])
        halves = np.stack([data << 4 >> 4, data >> 4], axis=-1, dtype=np.float64)
        return halves.reshape(*data.shape[:-1], -1)
    bits: Array = data.view(np.uint32) & TF32_BITS if type_ == "tf32" else data
    return np.asarray(bits.view(ELEMENTS[type_]), np.float64)


def bits_of(register: Value) -> Value:
    """A register as PTX holds it, which is as an integer. MLIR has floats, and pairs of them."""
    if register.ndim == 2:
        return np.ascontiguousarray(register.T).view(np.int32)[:, 0]
    return register.view(f"i{register.itemsize}")


def typed_like(model: Value, bits: Value) -> Value:
    """The inverse of `bits_of`."""
    if model.ndim == 2:
        return np.ascontiguousarray(bits[:, None]).view(model.dtype).T
    return bits.view(model.dtype)


def unpack(registers: Value, type_: str) -> Matrices:
    """From registers of shape (registers, lanes) to the elements in them: (elements, lanes)."""
    elements = numbers(np.ascontiguousarray(registers)[..., None].view(np.uint8), type_)
    return elements.swapaxes(1, 2).reshape(-1, registers.shape[1])


def pack(exact: Matrices, type_: str, saturates: bool) -> Value:
    """The inverse of `unpack`, for an accumulator.

    It rounds once for each instruction. The ISA leaves the order and the rounding open.
    """
    if type_ == "s32":
        exact = exact.clip(-(2**31), 2**31 - 1) if saturates else exact
        return exact.astype(np.int64).astype(np.int32)
    rounded = exact.astype(ELEMENTS[type_])
    if type_ == "f16":
        halves = rounded.view(np.uint16).astype(np.int32)
        return halves[0::2] | halves[1::2] << 16
    return rounded.view(f"i{rounded.itemsize}")


def product(a: Matrices, b: Matrices, counts_differences: bool = False) -> Matrices:
    """A times B, which is given as its transpose. For bits, `.xor.popc` counts differences."""
    b = b.swapaxes(-1, -2)
    return a @ (1 - b) + (1 - a) @ b if counts_differences else a @ b


def operand(registers: Sequence[Value], type_: str, rows: int) -> Matrices:
    """Each warp's A or B, of shape (warps, rows, K), from registers of whole warps."""
    by_lane = [np.ascontiguousarray(each.T).view(np.uint8) for each in registers]
    warps, down = registers[0].shape[-1] // WARP_SIZE, rows // 8
    pieces = numbers(np.concatenate(by_lane, axis=None), type_)
    pieces = pieces.reshape(len(registers) // down, down, warps, 8, -1)
    return pieces.transpose(2, 1, 3, 0, 4).reshape(warps, rows, -1)


def accumulator(matrices: Matrices) -> Matrices:
    """Matrices of shape (warps, rows, N) as each lane's elements, of shape (elements, lanes)."""
    warps, rows, n = matrices.shape
    pieces = matrices.reshape(warps, rows // 8, 8, n // 8, 4, 2)
    return pieces.transpose(3, 1, 5, 0, 2, 4).reshape(-1, warps * WARP_SIZE)
