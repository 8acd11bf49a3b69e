"""Tensors in a block's shared memory, and arrays that belong to one thread."""

from __future__ import annotations

import enum
import math

from playground import dtypes, limits
from playground.dtypes import DType
from playground.errors import CompileError
from playground.language import allocation, scope
from playground.language.allocation import REGISTERS, SHARED, Origin
from playground.language.arithmetic import maximum
from playground.language.casts import integer
from playground.language.dialects import arith, memref
from playground.language.generics import require_rank
from playground.language.tensors import Binding, ShapeInfo, Tensor
from playground.language.values import Integer, Scalar, as_scalar, as_tuple, describe
from playground.language.views import View


class TPosition(enum.Enum):
    """A label for what a buffer is used for. A GPU has one shared memory, so it changes nothing."""

    VECIN = enum.auto()
    VECOUT = enum.auto()
    VECCALC = enum.auto()
    A1 = enum.auto()
    A2 = enum.auto()
    B1 = enum.auto()
    B2 = enum.auto()
    CO1 = enum.auto()
    CO2 = enum.auto()


def _allocate(
    dtype: object, shape: object, space: int, position: TPosition | None, address: int | None = None
) -> Binding:
    what = "shared memory" if space == SHARED else "pg.registers"
    scope.require_thread_kernel(what)
    if dtypes.find_dtype(shape):
        raise CompileError(f"the shape of {what} is the dtype {shape}", "swap the two arguments")
    dtype = dtypes.require_dtype(dtype)
    sizes = tuple(integer(size, f"a size of {what}") for size in as_tuple(shape))
    require_rank(len(sizes), "this tensor")
    if any(isinstance(size, int) and size < 0 for size in sizes):
        raise CompileError(f"the shape {sizes} has a negative size", "use sizes of 0 or more")
    if all(isinstance(size, int) for size in sizes):
        nbytes = math.prod(sizes) * dtype.itemsize + (address or 0)
        limit = limits.SHARED_BYTES if space == SHARED else limits.REGISTER_BYTES
        if nbytes > limit:
            owner = "block" if space == SHARED else "thread"
            raise CompileError(
                f"{dtype}{list(sizes)} needs {nbytes:,} bytes of {what}, "
                f"and a {owner} can have at most {limit:,}",
                "use a smaller tile, and loop over the data",
            )
    elif space == REGISTERS:
        raise CompileError(
            "the shape of pg.registers must be known at compile time",
            "use literals, globals or arguments annotated pg.Const[int]",
        )
    made = allocation.allocate(dtype, sizes, space, address)
    view = View(made.buffer, dtype, sizes, Origin(frozenset([made])), made.number)
    return Binding(view, ShapeInfo(sizes), position)


def _elements_to(view: View, number: Integer) -> Integer:
    """How far a view's element of this row-major number lies from its first one."""
    if view.origin.contiguous or not view.shape:
        return number
    strides = memref.extract_strided_metadata(view.buffer)[-len(view.shape) :]
    first, *inner = (as_scalar(arith.index_cast(dtypes.i64, each)) for each in strides)
    distance: Integer = 0
    for size, stride in zip(view.shape[:0:-1], inner[::-1], strict=True):
        divisor = maximum(size, 1)
        number, index = number // divisor, number % divisor
        distance += index * stride
    return as_scalar(distance + number * first)


class LocalTensor(Tensor):
    """A view of shared memory, which the threads of one block can reach.

    `LocalTensor(dtype, pos, addr, tile_size)` places `tile_size` elements by hand at byte `addr`.
    `LocalTensor(dtype)` makes one that is not bound to memory yet.
    """

    def __init__(
        self,
        dtype: object,
        pos: TPosition | None = None,
        addr: object = None,
        tile_size: object = None,
    ) -> None:
        self.declared_dtype = dtype = dtypes.require_dtype(dtype)
        if addr is None and tile_size is None:
            super().__init__(Binding(None, position=pos or TPosition.VECCALC))
            return
        if not isinstance(pos, TPosition):
            raise CompileError(
                f"the position is {describe(pos)}", "pass a label such as pg.TPosition.VECIN"
            )
        addr, tile_size = integer(addr, "the address"), integer(tile_size, "tile_size")
        if not (isinstance(addr, int) and isinstance(tile_size, int)):
            raise CompileError(
                "a LocalTensor placed by hand needs a compile-time address and size",
                "place one buffer, and move within it with set_addr_with_offset and set_size",
            )
        if addr < 0 or addr % dtype.itemsize:
            raise CompileError(
                f"byte address {addr} is {'negative' if addr < 0 else f'misaligned for {dtype}'}",
                f"use 0 or a positive multiple of {dtype.itemsize}",
            )
        super().__init__(_allocate(dtype, tile_size, SHARED, pos, addr))

    def get_position(self) -> object:
        """The label that the tensor was made with."""
        scope.require_kernel("get_position")
        return self.state.position

    def get_phy_addr(self, offset: object = 0) -> Scalar:
        """Where element `offset` lies, in bytes from the start of the block's shared memory."""
        view = self.view
        start = allocation.address_of(allocation.pointer_to(view.buffer), "offset")
        distance = _elements_to(view, integer(offset, "an offset")) * view.dtype.itemsize
        return as_scalar(start - allocation.address_of(allocation.shared_pool()) + distance)


def LocalTensorAuto(dtype: object, shape: object) -> LocalTensor:
    """A LocalTensor that the compiler places, in memory that dead buffers have left if it can."""
    return LocalTensor.of(_allocate(dtype, shape, SHARED, TPosition.VECCALC))


def shared(shape: object, dtype: DType = dtypes.f32) -> LocalTensor:
    """An uninitialised array in shared memory, one for each block."""
    return LocalTensorAuto(dtype, shape)


class RegisterTensor(Tensor):
    """An array that each thread has for itself."""

    def set_size(self, n: object) -> None:
        raise CompileError("pg.registers cannot be resized", "take a slice, as in r[:n]")


def registers(shape: object, dtype: DType = dtypes.f32) -> RegisterTensor:
    """An uninitialised array for each thread.

    On a GPU it stays in registers if every index is known once the loops are unrolled.
    """
    return RegisterTensor.of(_allocate(dtype, shape, REGISTERS, None))
