"""Read-modify-write operations that no other thread can interrupt. Each returns the old value.

In a tile kernel the index and the values may be tiles. Where `mask` is false, nothing is done.
"""

from __future__ import annotations

from functools import partial
from typing import Any

from mlir import ir

from playground import dtypes
from playground.errors import CompileError
from playground.ir import attributes
from playground.language import mixed_ints
from playground.language.casts import bitcast, cast, to_index, to_stored
from playground.language.dialects import arith, memref
from playground.language.local_tensor import RegisterTensor
from playground.language.tensors import Tensor
from playground.language.tile_memory import for_each_index
from playground.language.values import Scalar, Value, as_scalar, describe, require_integer

# MLIR's name for each operation on floats, on signed and on unsigned integers.
_KINDS = {
    "add": ("addf", "addi", "addi"),
    "min": ("minimumf", "mins", "minu"),
    "max": ("maximumf", "maxs", "maxu"),
    "and": (None, "andi", "andi"),
    "or": (None, "ori", "ori"),
    "xor": (None, "xori", "xori"),
    "exchange": ("assign", "assign", "assign"),
}


def _place(name: str, tensor: object, index: object) -> list[Value]:
    """The indices of the element, which is about to be written."""
    if not isinstance(tensor, Tensor) or isinstance(tensor, RegisterTensor):
        raise CompileError(
            f"pg.atomic_{name} needs a global or shared tensor, but got {describe(tensor)}",
            f"pass the tensor and the index apart, as in pg.atomic_{name}(x, i, value)",
        )
    tensor.mark_written()
    return [to_index(each) for each in tensor.element(index)]


def _old_value(op: ir.OpView, tensor: Tensor) -> Scalar:
    tensor.name_access(op, tensor.view)
    return cast(Scalar(op.results[0], tensor.dtype.stored), tensor.dtype)


def _update(name: str, tensor: Tensor, index: object, value: object) -> Scalar:
    place = _place(name, tensor, index)
    dtype = tensor.dtype
    if dtype.is_fp8 and name != "exchange":
        raise CompileError(
            f"pg.atomic_{name} is not defined on {dtype}, the dtype of {tensor.title}",
            "use a wider tensor, and cast it when all threads have finished",
        )
    on_floats, on_signed, on_unsigned = _KINDS[name]
    kind = on_floats if dtype.is_float else on_signed if dtype.is_signed else on_unsigned
    if kind is None or (dtype is dtypes.bool_ and name == "add"):
        raise CompileError(
            f"pg.atomic_{name} is not defined on {dtype}, the dtype of {tensor.title}",
            "use an integer tensor",
        )
    # As with `+` and `&`, a negative Python int can count down or mask an unsigned number.
    wraps = name in ("add", "and") and dtype.is_unsigned and mixed_ints.may_not_fit(value, dtype)
    operand = to_stored(dtype(value) if wraps else value, dtype)
    old = _old_value(memref.AtomicRMWOp(arith.AtomicRMWKind[kind], operand, tensor, place), tensor)
    if wraps and name == "add":
        mixed_ints.require_exact("+", as_scalar(value), dtype, old, value)
    return old


def atomic_add(tensor: Tensor, index: object, value: object, mask: object = None) -> Any:
    """Add `value` to `tensor[index]`."""
    return for_each_index(partial(_update, "add", tensor), tensor, index, [value], mask)


def atomic_min(tensor: Tensor, index: object, value: object, mask: object = None) -> Any:
    """Lower `tensor[index]` to `value` if that is smaller. NaN wins."""
    return for_each_index(partial(_update, "min", tensor), tensor, index, [value], mask)


def atomic_max(tensor: Tensor, index: object, value: object, mask: object = None) -> Any:
    """Raise `tensor[index]` to `value` if that is larger. NaN wins."""
    return for_each_index(partial(_update, "max", tensor), tensor, index, [value], mask)


def atomic_and(tensor: Tensor, index: object, value: object, mask: object = None) -> Any:
    """AND the integer `value` into `tensor[index]`."""
    return for_each_index(partial(_update, "and", tensor), tensor, index, [value], mask)


def atomic_or(tensor: Tensor, index: object, value: object, mask: object = None) -> Any:
    """OR the integer `value` into `tensor[index]`."""
    return for_each_index(partial(_update, "or", tensor), tensor, index, [value], mask)


def atomic_xor(tensor: Tensor, index: object, value: object, mask: object = None) -> Any:
    """XOR the integer `value` into `tensor[index]`."""
    return for_each_index(partial(_update, "xor", tensor), tensor, index, [value], mask)


def atomic_exchange(tensor: Tensor, index: object, value: object, mask: object = None) -> Any:
    """Store `value` in `tensor[index]`."""
    return for_each_index(partial(_update, "exchange", tensor), tensor, index, [value], mask)


def atomic_cas(
    tensor: Tensor, index: object, expected: object, value: object, mask: object = None
) -> Any:
    """Store `value` in `tensor[index]` if that holds the same bits as `expected`."""
    return for_each_index(partial(_swap_if_equal, tensor), tensor, index, [expected, value], mask)


def _swap_if_equal(tensor: Tensor, index: object, expected: object, value: object) -> Scalar:
    place = _place("cas", tensor, index)
    dtype = tensor.dtype.stored
    raw = dtypes.UNSIGNED[dtype.bits]
    expected = bitcast(to_stored(expected, tensor.dtype), raw)
    value = to_stored(value, tensor.dtype)
    op = memref.GenericAtomicRMWOp(dtype, tensor, place)
    body = op.regions[0].blocks.append(dtype.ir_type())
    with ir.InsertionPoint(body):
        current = Scalar(body.arguments[0], dtype)
        memref.atomic_yield(arith.select(bitcast(current, raw) == expected, value, current))
    attributes.CAS.set(op)
    return _old_value(op, tensor)


def atomic_inc(tensor: Tensor, index: object, limit: object, mask: object = None) -> Any:
    """Add 1 to the u32 `tensor[index]`. From `limit` or above, it goes to 0."""
    return for_each_index(partial(_count_round, "inc", tensor), tensor, index, [limit], mask)


def atomic_dec(tensor: Tensor, index: object, limit: object, mask: object = None) -> Any:
    """Take 1 from the u32 `tensor[index]`. From 0, or from above `limit`, it goes to `limit`."""
    return for_each_index(partial(_count_round, "dec", tensor), tensor, index, [limit], mask)


def _count_round(name: str, tensor: Tensor, index: object, limit: object) -> Scalar:
    place = _place(name, tensor, index)
    if tensor.dtype is not dtypes.u32:
        raise CompileError(
            f"pg.atomic_{name} needs a tensor of u32, but {tensor.title} is of {tensor.dtype}",
            "make it with np.uint32 or pg.u32; to count without wrapping, use pg.atomic_add",
        )
    limit = cast(require_integer(limit, f"the limit of pg.atomic_{name}"), dtypes.u32)
    op = memref.GenericAtomicRMWOp(dtypes.u32, tensor, place)
    body = op.regions[0].blocks.append(dtypes.u32.ir_type())
    with ir.InsertionPoint(body):
        current, at_least = Scalar(body.arguments[0], dtypes.u32), arith.CmpIPredicate.uge
        if name == "inc":
            new = arith.select(arith.cmpi(at_least, current, limit), dtypes.u32(0), current + 1)
        else:
            less = current - 1  # For 0, this is the largest u32.
            new = arith.select(arith.cmpi(at_least, less, limit), limit, less)
        memref.atomic_yield(new)
    attributes.WRAP.set(op, name)
    return _old_value(op, tensor)
