"""Floats of 4 and 6 bits, and the scales of block-scaled products, as tensor cores read them."""

from __future__ import annotations

import ml_dtypes
import numpy as np

from playground.sim.hardware.fragments import Matrices
from playground.sim.hardware.tensor_maps import CHUNK
from playground.sim.values import Array

BITS = {"e2m1": 4, "e2m3": 6, "e3m2": 6}
_DTYPES = {
    "e2m1": ml_dtypes.float4_e2m1fn,
    "e2m3": ml_dtypes.float6_e2m3fn,
    "e3m2": ml_dtypes.float6_e3m2fn,
    "ue8m0": ml_dtypes.float8_e8m0fnu,
    "ue4m3": ml_dtypes.float8_e4m3fn,
}
# For each kind of product, how many scales a row can have in one instruction, and their type.
SCALES = {
    "mxf8f6f4": [(1, "ue8m0")],
    "mxf4": [(2, "ue8m0")],
    "mxf4nvf4": [(2, "ue8m0"), (4, "ue8m0"), (4, "ue4m3")],
}


def _values(codes: Array, type_: str) -> Matrices:
    return np.asarray(np.ascontiguousarray(codes, np.uint8).view(_DTYPES[type_]), np.float64)


def from_chunks(data: Array, type_: str, count: int) -> Matrices:
    """Rows in shared memory. Each 16 bytes start with `count` elements, and the rest is padding."""
    width = BITS[type_]
    bits = np.unpackbits(data.reshape(-1, CHUNK), axis=-1, bitorder="little")[:, : count * width]
    codes = np.packbits(bits.reshape(len(data), -1, width), axis=-1, bitorder="little")
    return _values(codes[..., 0], type_)


def from_registers(data: Array, type_: str, k: int) -> Matrices:
    """Bytes in registers or in tensor memory, of a product in which 32 bytes hold `k` elements.

    If each element has a byte to itself, it is in bits 0 to 5, and an e2m1 is in bits 2 to 5.
    """
    if k == 64:
        codes = np.stack([data & 15, data >> 4], axis=-1).reshape(*data.shape[:-1], -1)
    else:
        codes = (data & 63) >> 6 - BITS[type_]
    return _values(codes, type_)


def scales(codes: Array, type_: str, k: int) -> Matrices:
    """From the scale of each block, along the last axis, to that of each of `k` elements."""
    values = _values(codes & 0x7F if type_ == "ue4m3" else codes, type_)
    return values.repeat(k // codes.shape[-1], axis=-1)


def scale_problem(kind: str, count: int, type_: str) -> str | None:
    if (count, type_) in SCALES[kind]:
        return None
    return f"{count} scales of {type_} for a row, which .kind::{kind} does not have"
