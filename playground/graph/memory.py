"""The arrays that a fused call works on."""

from __future__ import annotations

from typing import Any

import numpy as np

from playground.language.dtypes import DType
from playground.runtime import arrays
from playground.runtime.device_array import DeviceArray, to_device


def is_array(value: Any) -> bool:
    if isinstance(value, np.ndarray | DeviceArray):
        return True
    return hasattr(type(value), "__dlpack__") or hasattr(value, "__cuda_array_interface__")


def is_on_device(value: Any) -> bool:
    return isinstance(value, DeviceArray)


def view(value: Any) -> Any:
    is_numpy = isinstance(value, np.ndarray)
    array = arrays.from_numpy(value) if is_numpy else arrays.from_object(value, "cpu")
    return np.asarray(array.owner)


def empty(shape: Any, dtype: DType) -> Any:
    return np.empty(shape, dtype.numpy)


def overlap(a: Any, b: Any) -> bool:
    return bool(np.may_share_memory(a, b))


def result(array: Any, on_device: bool) -> Any:
    return to_device(array) if on_device else array[()] if array.ndim == 0 else array
