"""Arrays that a kernel captures, and whose elements are built into its code."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from mlir import ir
from mlir.dialects import builtin, llvm

from playground import dtypes, limits
from playground.errors import CompileError
from playground.ir import edit
from playground.language import allocation, scope
from playground.language.allocation import GLOBAL, Constants, Origin
from playground.language.exact_ints import ExactInt
from playground.language.generics import require_rank
from playground.language.tensors import Binding, ShapeInfo, Tensor
from playground.language.values import Scalar, Value
from playground.language.views import View


class ConstantTensor(Tensor):
    """A read-only view of a captured array."""


def constant_tensor(array: np.ndarray, name: str) -> ConstantTensor:
    """A tensor with the elements that `array` has now. Equal arrays share their memory."""
    kernel, dtype = scope.require_kernel("a constant array"), dtypes.BY_NUMPY.get(array.dtype)
    if dtype is None:
        raise CompileError(
            f"{name} has the dtype {array.dtype}, which a kernel cannot hold",
            "convert it outside the kernel, as with .astype(np.float32)",
        )
    require_rank(array.ndim, name)
    if array.nbytes > limits.CONSTANT_ARRAY_BYTES:
        raise CompileError(
            f"{name} has {array.nbytes:,} bytes, and a constant array that takes a run-time index "
            f"can have at most {limits.CONSTANT_ARRAY_BYTES:,}",
            "pass it to the kernel as an argument, in a NumPy array",
        )
    data = array.tobytes()
    key = dtype, array.shape, data
    if key not in kernel.allocations:
        number = len(kernel.allocations)
        type_ = allocation.memref_type(dtype, array.shape, GLOBAL)
        with ir.InsertionPoint.at_block_begin(kernel.entry):
            pointer = _define_global(f"pg_constants_{number}", data, kernel.entry.owner)
            buffer = Value(builtin.unrealized_conversion_cast([type_], [pointer]))
        kernel.allocations[key] = Constants(-1 - number, buffer, dtype)
    made = kernel.allocations[key]
    view = View(made.buffer, dtype, array.shape, Origin(frozenset([made])), made.number)
    return ConstantTensor.of(Binding(view, ShapeInfo(array.shape)), name)


def _define_global(symbol: str, data: bytes, kernel: ir.OpView) -> ir.Value:
    """Put the bytes in the kernel's module, and give their address.

    They go in global memory. A GPU's constant memory serves a warp only one address at a time.
    """
    data = data or b"\0"  # PTX has no empty variables.
    llvm.GlobalOp(
        ir.Type.parse(f"!llvm.array<{len(data)} x i8>"),
        symbol,
        ir.Attribute.parse("#llvm.linkage<internal>"),
        constant=True,
        value=ir.StringAttr.get(data),
        alignment=limits.VECTOR_BYTES,
        addr_space=GLOBAL,
        loc=kernel.location,  # MLIR 22's debug info crashes on a global with a call's location.
        ip=ir.InsertionPoint(kernel.operation.block),
    )
    return edit.as_value(llvm.mlir_addressof(edit.pointer_type(GLOBAL), symbol))


def as_array(items: Sequence[object]) -> np.ndarray | None:
    """These items in an array, if they are compile-time numbers that one dtype holds exactly."""
    kinds = set(map(type, items))
    if kinds == {int}:
        fits = all(dtypes.i64.wrap(item) == item for item in items)  # type: ignore[arg-type]
        return np.array(items, np.int64) if fits else None
    if kinds == {int, float}:
        is_exact = all(isinstance(item, float) or abs(item) <= 2**53 for item in items)  # type: ignore[arg-type]
        return np.array(items, np.float64) if is_exact else None
    if len(kinds) == 1 and isinstance(items[0], bool | float | np.generic):
        return np.array(items)
    return None


def as_python_number(element: Scalar, array: np.ndarray) -> Scalar:
    """An element of an array that was made from Python's numbers, which are weak."""
    if element.dtype is dtypes.i64:
        # An index that is out of bounds gives 0.
        return ExactInt(element.ir, (min(int(array.min()), 0), max(int(array.max()), 0)))
    return Scalar(element.ir, element.dtype, weak=element.dtype.is_float)
