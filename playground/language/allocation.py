"""The memory behind tensors: kernel arguments, shared buffers and per-thread arrays."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from mlir import ir
from mlir.dialects import builtin, gpu

from playground import dtypes
from playground.dtypes import DType
from playground.errors import CompileError
from playground.ir import launch_values
from playground.language import scope
from playground.language.arithmetic import where
from playground.language.casts import literal, to_index
from playground.language.dialects import arith, llvm, memref
from playground.language.values import Scalar, Value

# The numbers that LLVM's NVPTX back end gives to the address spaces.
GLOBAL, SHARED, REGISTERS = 1, 3, 5


def memref_type(
    dtype: DType, shape: Sequence[Any], space: int, strides: Sequence[int | None] | None = None
) -> ir.MemRefType:
    """Run-time sizes, and strides given as None, are `?`. With no strides it is row-major."""
    dynamic = ir.ShapedType.get_dynamic_size()
    layout = None
    if strides is not None:
        layout = ir.StridedLayoutAttr.get(dynamic, [dynamic if s is None else s for s in strides])
    sizes = [size if isinstance(size, int) else dynamic for size in shape]
    where_ = ir.IntegerAttr.get(ir.IntegerType.get_signless(64), space)
    return ir.MemRefType.get(sizes, dtype.stored.ir_type(), layout, where_)


def space_of(type_: ir.MemRefType) -> int:
    space = type_.memory_space
    if space is None:
        return 0
    return int(space.value) if isinstance(space, ir.IntegerAttr) else SHARED


def static_strides(type_: ir.MemRefType) -> list[int | None]:
    """The strides in elements, with None for those not known at compile time."""
    if isinstance(type_.layout, ir.StridedLayoutAttr):
        dynamic = ir.ShapedType.get_dynamic_size()
        return [None if stride == dynamic else stride for stride in type_.layout.strides]
    inner = [type_.shape[axis + 1 :] for axis in range(type_.rank)]
    return [None if any(n < 0 for n in sizes) else math.prod(sizes) for sizes in inner]


def extent(buffer: Value, axis: int) -> Any:
    """The size of one axis as the IR knows it."""
    size = buffer.ir.type.shape[axis]
    return size if size >= 0 else arith.index_cast(dtypes.i64, memref.dim(buffer, axis))


# MLIR has no op between a memref and a bare pointer. `lower-tensors` gives these casts meaning.
def pointer_to(buffer: Value) -> Value:
    pointer = llvm.PointerType.get(space_of(buffer.ir.type))
    return Value(builtin.unrealized_conversion_cast([pointer], [buffer.ir]))


def buffer_at(pointer: Value, dtype: DType, size: Any) -> Value:
    type_ = memref_type(dtype, [None], pointer.ir.type.address_space)
    return Value(builtin.unrealized_conversion_cast([type_], [pointer.ir, to_index(size).ir]))


def advance(pointer: Value, dtype: DType, count: Any) -> Value:
    if isinstance(count, int) and count == 0:
        return pointer
    dynamic = -(2**31)  # The marker for "the next operand" in a GEP's list of indices.
    index = dtypes.i64(count)
    moved: Value = llvm.getelementptr(
        pointer.ir.type, pointer, [index], [dynamic], dtype.stored, None
    )
    return moved


def address_of(pointer: Value, purpose: str = "check") -> Any:
    """A shared one is marked with its purpose, to tell it from those that raw ops take."""
    address = llvm.ptrtoint(dtypes.i64, pointer)
    if pointer.ir.type.address_space == SHARED:
        address.ir.owner.attributes["pg.for"] = ir.StringAttr.get(purpose)
    return address


def shared_pool() -> Value:
    """A pointer to the first byte of the block's shared memory."""
    type_ = ir.Type.parse("memref<?xi8, #gpu.address_space<workgroup>>")
    return pointer_to(Value(gpu.dynamic_shared_memory(type_)))


@dataclass(eq=False)
class Allocation:
    """One piece of memory. It is defined at the top of the kernel, so any branch can refer to it.

    An argument's number is its position. The kernel's own buffers have negative numbers.
    """

    number: int
    buffer: Value
    dtype: DType
    argument: str | None = None
    contiguous: bool = True
    _tag: Value | None = field(default=None, init=False)

    def start(self) -> Any:
        return address_of(pointer_to(self.buffer))

    def end(self) -> Any:
        sizes = [extent(self.buffer, axis) for axis in range(self.buffer.ir.type.rank)]
        return self.start() + math.prod(sizes) * self.dtype.itemsize

    def tag(self) -> Value:
        """The register that holds this thread's user tag, made on first use."""
        if self._tag is None:
            with ir.InsertionPoint.at_block_begin(scope.require_kernel("a user tag").entry):
                self._tag = memref.alloca(memref_type(dtypes.i32, [], REGISTERS), [], [])
                memref.store(literal(0, dtypes.i32), self._tag, [])
        return self._tag


def allocate(dtype: DType, shape: Sequence[Any], space: int, address: int | None) -> Allocation:
    """The allocation that this line of code makes. A loop makes it once, not once per turn."""
    kernel = scope.require_kernel("allocating a tensor")
    type_ = memref_type(dtype, shape, space)
    key = (kernel.site(), str(type_), address)
    if key not in kernel.allocations:
        with ir.InsertionPoint.at_block_begin(kernel.entry):
            sizes = [
                to_index(Scalar(launch_values.hoist(size.ir, kernel.entry), dtypes.i64))
                for size in shape
                if isinstance(size, Scalar)
            ]
            buffer = (memref.alloc if space == SHARED else memref.alloca)(type_, sizes, [])
        if address is not None:
            buffer.ir.owner.attributes["pg.address"] = ir.IntegerAttr.get(
                dtypes.i64.ir_type(), address
            )
        kernel.allocations[key] = Allocation(-1 - len(kernel.allocations), buffer, dtype)
    return kernel.allocations[key]


@dataclass(frozen=True)
class Origin:
    """What is known at compile time about where a view or an address points."""

    allocations: frozenset[Allocation]
    contiguous: bool = True

    def merge(self, other: Origin) -> Origin:
        """What is still known after a branch that gives either one."""
        return Origin(self.allocations | other.allocations, self.contiguous and other.contiguous)

    def pick(self, number: Any, of: Callable[[Allocation], Any]) -> Any:
        """`of` the allocation that has this number, which may only be known at run time."""
        first, *others = sorted(self.allocations, key=lambda allocation: allocation.number)
        result = of(first)
        for other in others:
            result = where(number == other.number, of(other), result)
        return result

    def require_contiguous(self, what: str) -> None:
        if not (self.contiguous and all(each.contiguous for each in self.allocations)):
            raise CompileError(
                f"{what} needs contiguous memory, but this tensor has gaps between its elements",
                "use a view with step 1, and pass arrays through np.ascontiguousarray",
            )

    def mark_written(self) -> None:
        written = scope.require_kernel("writing to a tensor").written
        written.update(each.argument for each in self.allocations if each.argument)
