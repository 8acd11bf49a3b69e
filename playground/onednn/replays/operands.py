"""The tensors of a replay, and the data types that stand for oneDNN's."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, Literal

import ml_dtypes
import numpy as np

from playground import dtypes

NDArray = np.ndarray[Any, Any]
Shape = tuple[int, ...]
Role = Literal["data", "weights", "positive", "condition", "scale", "zero point"]

NATIVE: dict[str, np.dtype[np.generic]] = {
    **{f"s{bits}": dtypes.SIGNED[bits].numpy for bits in (8, 16, 32, 64)},
    **{f"u{bits}": dtypes.UNSIGNED[bits].numpy for bits in (8, 16, 32)},
    **{dtype.name: dtype.numpy for dtype in dtypes.FLOATS},
    "boolean": np.dtype(bool),
}
# Kernels lack these types. Each is held in a wider one, which has all of its values exactly.
WIDENED: dict[str, tuple[type, str]] = {
    "s4": (ml_dtypes.int4, "s8"),
    "u4": (ml_dtypes.uint4, "u8"),
    "f8_e5m2": (ml_dtypes.float8_e5m2, "bf16"),
    "f8_e4m3": (ml_dtypes.float8_e4m3fn, "bf16"),
    "f4_e2m1": (ml_dtypes.float4_e2m1fn, "bf16"),
    "e8m0": (ml_dtypes.float8_e8m0fnu, "bf16"),
}


@dataclass(frozen=True)
class Operand:
    """One tensor. It has size 1 along the axes where it is broadcast.

    `strides` are in elements, and empty for row-major. A scale or a zero point has `groups` if the
    log gives it some, and `value` if the log has that.
    """

    shape: Shape
    dtype: str
    role: Role = "data"
    strides: Shape = ()
    groups: Shape = ()
    value: float | None = None

    @property
    def held_as(self) -> np.dtype[np.generic]:
        return NATIVE[WIDENED[self.dtype][1] if self.dtype in WIDENED else self.dtype]

    @property
    def bounds(self) -> tuple[int, int] | None:
        """The least and the greatest value, if it is of an integer type."""
        if self.dtype == "boolean":
            return 0, 1
        if self.dtype[0] not in "su":
            return None
        bits = int(self.dtype[1:])
        lowest = 0 if self.dtype[0] == "u" else -(2 ** (bits - 1))
        return lowest, lowest + 2**bits - 1

    @property
    def span(self) -> int:
        """How many elements its memory has room for, gaps included."""
        steps = zip(self.shape, self.strides, strict=False)
        return max(math.prod(self.shape), 1 + sum((size - 1) * step for size, step in steps))

    def allocate(self) -> NDArray:
        memory = np.zeros(self.span, self.held_as)
        strides = [step * memory.itemsize for step in self.strides]
        return np.ndarray(self.shape, memory.dtype, memory, strides=strides or None)


def dense_strides(shape: Shape, order: Shape) -> Shape:
    """The strides of a tensor with no gaps, whose axes lie in `order`, outermost first."""
    after = {axis: order[k + 1 :] for k, axis in enumerate(order)}
    return tuple(math.prod(shape[inner] for inner in after[axis]) for axis in range(len(shape)))
