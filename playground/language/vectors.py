"""Accesses to several neighbouring elements at once, which a GPU does in one instruction."""

from __future__ import annotations

from mlir import ir

from playground import dtypes, limits
from playground.errors import CompileError
from playground.language import allocation, scope
from playground.language.casts import cast, to_index
from playground.language.dialects import vector
from playground.language.tensors import Tensor
from playground.language.values import Integer, Scalar, Vector, describe, with_source


def _start(name: str, tensor: object, index: object, n: object) -> list[Integer]:
    """Check the arguments, and return the indices of the first element."""
    scope.require_thread_kernel(f"pg.{name}")
    if not isinstance(tensor, Tensor) or not tensor.shape:
        raise CompileError(
            f"pg.{name} needs a tensor with an axis, but got {describe(tensor)}",
            "pass the tensor and the index apart",
        )
    most = limits.VECTOR_BYTES // tensor.dtype.itemsize
    if not isinstance(n, int) or not 1 <= n <= most:
        raise CompileError(
            f"pg.{name} moves 1 to {most} elements of {tensor.dtype} "
            f"({limits.VECTOR_BYTES} bytes), but is asked for {describe(n)}",
            "use a compile-time count in that range, and several calls for more",
        )
    return tensor.element(index)


def _can_be_wide(tensor: Tensor, n: int) -> bool:
    """Whether one vector op can move `n` elements. Otherwise they go one at a time."""
    type_ = tensor.ir_value().type
    return (
        n in (2, 4, 8, 16)
        and tensor.dtype is not dtypes.bool_
        and allocation.static_strides(type_)[-1] == 1
        and allocation.space_of(type_) != allocation.REGISTERS
    )


def load_vector(tensor: Tensor, index: object, n: int) -> Vector:
    """The `n` elements from `tensor[index]` on along the last axis, up to 16 bytes in all."""
    *row, column = _start("load_vector", tensor, index, n)
    if not _can_be_wide(tensor, n):
        return Vector(tensor[*row, column + k] for k in range(n))
    view, place = tensor.view, [to_index(each) for each in (*row, column)]
    type_ = ir.VectorType.get([n], view.dtype.ir_type())
    (loaded,) = tensor.access(view, view.read_hint, lambda: vector.LoadOp(type_, tensor, place))
    elements = (Scalar(vector.extract(loaded, [], [k]).ir, view.dtype) for k in range(n))
    return Vector(with_source(each, "numpy") for each in elements)


def store_vector(tensor: Tensor, index: object, values: object) -> None:
    """Store a tuple of values from `tensor[index]` on along the last axis, up to 16 bytes."""
    if not isinstance(values, tuple | list):
        raise CompileError(
            f"pg.store_vector needs a tuple of numbers, but got {describe(values)}",
            "pass what pg.load_vector returned, or a tuple such as (a, b, c, d)",
        )
    *row, column = _start("store_vector", tensor, index, len(values))
    if not _can_be_wide(tensor, len(values)):
        for k, value in enumerate(values):
            tensor[*row, column + k] = value
        return
    tensor.mark_written()
    view, place = tensor.view, [to_index(each) for each in (*row, column)]
    type_ = ir.VectorType.get([len(values)], view.dtype.ir_type())
    packed = vector.from_elements(type_, [cast(value, view.dtype) for value in values])
    tensor.access(view, view.write_hint, lambda: vector.StoreOp(packed, tensor, place))
