"""The host's share of an op: check the arguments, and shape them into what its kernel takes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, ParamSpec

import numpy as np

from playground.errors import Error, LaunchError
from playground.frontend.declarations import Mismatch
from playground.language import dtypes, generics
from playground.language.dtypes import DType
from playground.runtime import arrays
from playground.runtime.device_array import DeviceArray, to_device

if TYPE_CHECKING:
    Const = Any  # To a type checker, a compile-time argument is just its value.
else:
    Const = generics.Const

NDArray = np.ndarray[Any, Any]
_Arguments = ParamSpec("_Arguments")


def op(function: Callable[_Arguments, NDArray]) -> Callable[_Arguments, Any]:
    """An op returns `out` if it was given one, and a device array for device arrays."""

    @functools.wraps(function)
    def call(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> Any:
        try:
            result = function(*args, **kwargs)
        except Mismatch as mismatch:
            raise LaunchError(f"{function.__name__}: {mismatch}", mismatch.fix) from None
        except Error as error:
            error.drop_frames()
            raise
        if kwargs.get("out") is not None:
            return kwargs["out"]
        if any(isinstance(arg, DeviceArray) for arg in args):
            return to_device(result)
        return result[()] if result.ndim == 0 else result

    return call


def view(name: str, value: Any, least_rank: int = 0, floats: bool = False) -> NDArray:
    """An argument as a NumPy array over the same memory."""
    try:
        is_numpy = isinstance(value, np.ndarray)
        array = arrays.from_numpy(value) if is_numpy else arrays.from_object(value, "cpu")
    except Mismatch as mismatch:
        raise Mismatch(f"`{name}` {mismatch}", mismatch.fix) from None
    if array is None:
        raise Mismatch(f"`{name}` is a {type(value).__name__}", "make an array with np.array(...)")
    if array.type.rank < least_rank:
        raise Mismatch(
            f"`{name}` has shape {array.shape}, and needs at least {least_rank} dimensions",
            "add an axis, as in x[None]",
        )
    if floats and not array.type.dtype.is_float:
        raise Mismatch(f"`{name}` has dtype {array.type.dtype}", "convert it to a float type")
    return np.asarray(array.owner)


def dtype_of(*operands: NDArray) -> DType:
    return functools.reduce(dtypes.promote, (dtypes.BY_NUMPY[each.dtype] for each in operands))


def working_type(dtype: DType) -> DType:
    """Halves are worked on in f32."""
    return dtypes.f64 if dtype is dtypes.f64 else dtypes.f32


def axis_of(x: NDArray, axis: Any) -> int:
    if not isinstance(axis, int | np.integer) or not -x.ndim <= axis < x.ndim:
        raise Mismatch(f"an array of shape {x.shape} has no axis {axis!r}", "pass one that it has")
    return int(axis) % x.ndim


def batch_shape(*operands: NDArray) -> tuple[int, ...]:
    """The axes before the last two, broadcast against each other."""
    try:
        return np.broadcast_shapes(*(each.shape[:-2] for each in operands))
    except ValueError:
        shapes = " and ".join(str(each.shape) for each in operands)
        raise Mismatch(f"the batch axes of {shapes} do not broadcast", "make them equal") from None


def stack(x: NDArray, batch: tuple[int, ...]) -> NDArray:
    """A stack of matrices, with one batch axis."""
    return np.broadcast_to(x, batch + x.shape[-2:]).reshape(int(np.prod(batch)), *x.shape[-2:])


def result_for(out: Any, shape: tuple[int, ...], dtype: DType) -> NDArray:
    if out is None:
        return np.empty(shape, dtype.numpy)
    result = view("out", out)
    if result.shape != shape:
        raise Mismatch(f"`out` has shape {result.shape}, but the result has {shape}", "resize it")
    if not result.flags.writeable:
        raise Mismatch("`out` is read-only", "pass a writable array")
    return result


@contextmanager
def shaped(result: NDArray, shape: Sequence[int], inputs: Sequence[NDArray]) -> Iterator[NDArray]:
    """`result` in the kernel's shape, or a stand-in if it has no such view or overlaps an input."""
    overlaps = any(np.may_share_memory(result, each) for each in inputs)
    work = np.empty(shape, result.dtype) if overlaps else result.reshape(shape)
    yield work
    if not np.may_share_memory(work, result):
        result[...] = work.reshape(result.shape)


def tile_size(size: int, largest: int, smallest: int = 16) -> int:
    """The power of two that covers `size`, within limits."""
    return max(smallest, min(largest, 1 << max(size - 1, 0).bit_length()))
