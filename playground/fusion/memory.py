"""The arrays of a fused call. In a dry run, which only compiles, they are dummies on the host."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from playground.backends import strides
from playground.backends.abi import Array
from playground.backends.base import Target
from playground.dtypes import DType
from playground.ops import host
from playground.runtime import arrays, foreign, observers, selection
from playground.runtime.device_array import DeviceArray
from playground.runtime.views import View


def is_array(value: object) -> bool:
    if isinstance(value, np.ndarray | DeviceArray | View):
        return True
    if isinstance(value, type):
        return False
    return hasattr(value, "__dlpack__") or hasattr(value, "__cuda_array_interface__")


def adopt(value: object, target: Target | None = None) -> Array:
    array = arrays.from_object(value, target)
    assert array is not None
    return array


def view(value: object) -> View:
    if observers.is_dry_run():
        return dummy_like(value)
    return View(adopt(value, selection.current()))


def dummy_like(value: object) -> View:
    """A host array with the same strides and alignment. Its pages are never touched."""
    array = adopt(value)
    span = strides.span(array)
    room = np.empty(len(span) + 16, np.uint8)
    start = room.ctypes.data + (span.start - room.ctypes.data) % 16
    address, dtype = start + array.address - span.start, array.type.dtype
    layout = array.shape, array.strides
    return View(foreign.describe(address, dtype, *layout, array.readonly, room, False))


def temporary(shape: Sequence[int], dtype: DType) -> View:
    """A new array for an intermediate result. On a GPU it never visits the host."""
    if selection.current().on_gpu and not observers.is_dry_run():
        return view(DeviceArray(tuple(shape), dtype))
    return view(np.empty(shape, dtype.numpy))


def reshape(x: View, shape: Sequence[int]) -> View:
    """A view if there is one, and else a copy."""
    return temporary(shape, x.dtype) if 0 in shape else host.reshape(x, shape)


def slice_of(x: View, axis: int, start: int, count: int, step: int) -> View:
    shape, steps = list(x.shape), list(x.strides)
    shape[axis], steps[axis] = count, step * steps[axis]
    return x.restrided(shape, steps, start * x.strides[axis] if count else 0)


def for_launch(value: object) -> object:
    """An operand as a facade's `launch` gets it. An array on the host is a plain NumPy one."""
    return value.array.owner if isinstance(value, View) and not value.array.on_gpu else value
