"""Turns whatever array the user passes into an `Array`, without copying it."""

from __future__ import annotations

from typing import Any

import numpy as np

from playground.frontend.annotations import Mismatch
from playground.frontend.arguments import Layout, TensorType
from playground.language import dtypes
from playground.targets.abi import Array


def from_numpy(array: np.ndarray[Any, Any]) -> Array:
    """An array whose elements are not aligned is passed too; the launch works on a copy of it."""
    dtype = dtypes.BY_NUMPY.get(array.dtype)
    if dtype is None:
        raise Mismatch(
            f"has dtype {array.dtype}, which a kernel cannot use",
            "convert it with .astype(...) to bool, an integer or a float type in native byte order",
        )
    flags, strides, address = array.flags, array.strides, array.ctypes.data
    layout: Layout = "contiguous"
    if not flags.c_contiguous:
        layout = "rows" if strides[-1] == array.itemsize else "strided"
    type_ = TensorType(dtype, array.ndim, layout, address % 16 == 0)
    return Array(address, type_, array.shape, strides, not flags.writeable, array)


def from_object(value: Any, backend: str) -> Array | None:
    """Any other kind of array, or None if `value` is not one."""
    return None


def to_numpy(array: Array) -> np.ndarray[Any, Any]:
    """The elements on the host, as they are now."""
    return array.owner
