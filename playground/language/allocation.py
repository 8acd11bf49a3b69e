"""The memory behind tensors: kernel arguments, shared buffers and per-thread arrays."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from mlir import ir
from mlir.dialects import builtin, gpu

from playground import dtypes
from playground.dtypes import DType
from playground.errors import CompileError
from playground.ir import attributes, edit, launch_values
from playground.language import scope
from playground.language.arithmetic import where
from playground.language.casts import literal, to_index
from playground.language.dialects import arith, llvm, memref
from playground.language.scope import Allocation
from playground.language.values import Integer, Scalar, Value, as_scalar, with_source

# The numbers that LLVM's NVPTX back end gives to the address spaces.
GLOBAL, SHARED, REGISTERS = 1, 3, 5
PASS_IT = "pass the array to the kernel as an argument; for scratch space, use pg.registers"


def memref_type(
    dtype: DType,
    shape: Sequence[Integer | None],
    space: int,
    strides: Sequence[int | None] | None = None,
) -> ir.MemRefType:
    """Run-time sizes, and strides given as None, are `?`. With no strides it is row-major."""
    dynamic = ir.ShapedType.get_dynamic_size()
    layout = None
    if strides is not None:
        layout = ir.StridedLayoutAttr.get(dynamic, [dynamic if s is None else s for s in strides])
    sizes = [size if isinstance(size, int) else dynamic for size in shape]
    memory_space = ir.IntegerAttr.get(edit.integer_type(), space)
    return ir.MemRefType.get(sizes, dtype.stored.ir_type(), layout, memory_space)


def space_of(buffer_type: ir.Type) -> int:
    """The address space of a memref type."""
    space = edit.memref_type(buffer_type).memory_space
    if space is None:
        return 0
    return int(space.value) if isinstance(space, ir.IntegerAttr) else SHARED


def static_strides(buffer_type: ir.Type) -> list[int | None]:
    """The strides in elements, with None for those not known at compile time."""
    type_ = edit.memref_type(buffer_type)
    if isinstance(type_.layout, ir.StridedLayoutAttr):
        dynamic = ir.ShapedType.get_dynamic_size()
        return [None if stride == dynamic else stride for stride in type_.layout.strides]
    inner = [type_.shape[axis + 1 :] for axis in range(type_.rank)]
    return [None if any(n < 0 for n in sizes) else math.prod(sizes) for sizes in inner]


def extent(buffer: Value, axis: int) -> Integer:
    """The size of one axis as the IR knows it."""
    size = edit.shape(buffer.ir)[axis]
    if size >= 0:
        return size
    return with_source(as_scalar(arith.index_cast(dtypes.i64, memref.dim(buffer, axis))), "python")


# MLIR has no op between a memref and a bare pointer. `lower-tensors` gives these casts meaning.
def pointer_to(buffer: Value) -> Value:
    pointer = edit.pointer_type(space_of(buffer.ir.type))
    return Value(builtin.unrealized_conversion_cast([pointer], [buffer.ir]))


def buffer_at(
    pointer: Value,
    dtype: DType,
    sizes: Sequence[Integer],
    strides: Sequence[int | Value] | None = None,
) -> Value:
    """A memref whose first element is at `pointer`. With no strides it is row-major."""
    static = [each if isinstance(each, int) else None for each in strides] if strides else None
    type_ = memref_type(dtype, [None] * len(sizes), edit.address_space(pointer.ir) or 0, static)
    parts = [pointer, *map(to_index, sizes), *(x for x in strides or () if isinstance(x, Value))]
    return Value(builtin.unrealized_conversion_cast([type_], [part.ir for part in parts]))


def address_of(pointer: Value, purpose: str = "check") -> Scalar:
    """A pointer as an i64. In shared memory the op is marked, to tell it from a user's raw op."""
    address = as_scalar(llvm.ptrtoint(dtypes.i64, pointer))
    if edit.address_space(pointer.ir) == SHARED:
        attributes.PURPOSE.set(edit.owner_op(address.ir), purpose)
    return address


def shared_pool() -> Value:
    """A pointer to the first byte of the block's shared memory."""
    type_ = ir.Type.parse("memref<?xi8, #gpu.address_space<workgroup>>")
    return pointer_to(Value(gpu.dynamic_shared_memory(type_)))


def start_of(memory: Allocation) -> Scalar:
    """The address of its first byte."""
    return address_of(pointer_to(memory.buffer))


def end_of(memory: Allocation) -> Scalar:
    """The address just past its last byte."""
    sizes = [extent(memory.buffer, axis) for axis in range(edit.rank(memory.buffer.ir))]
    return as_scalar(start_of(memory) + math.prod(sizes) * memory.dtype.itemsize)


def tag_of(memory: Allocation) -> Value:
    """The register that holds this thread's user tag, made on first use."""
    if memory.tag is None:
        with ir.InsertionPoint.at_block_begin(scope.require_kernel("a user tag").entry):
            memory.tag = memref.alloca(memref_type(dtypes.i32, [], REGISTERS), [], [])
            memref.store(literal(0, dtypes.i32), memory.tag, [])
    return memory.tag


def allocate(dtype: DType, shape: Sequence[Integer], space: int, address: int | None) -> Allocation:
    """The allocation that this line of code makes. All the iterations of a loop share one."""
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
            attributes.ADDRESS.set(buffer.ir.owner, address)
        kernel.allocations[key] = Allocation(-1 - len(kernel.allocations), buffer, dtype)
    return kernel.allocations[key]


class Constants(Allocation):
    """The elements of a captured array, which are part of the kernel's code."""


@dataclass(frozen=True)
class Origin:
    """What is known at compile time about where a view or an address points."""

    allocations: frozenset[Allocation]
    contiguous: bool = True

    def merge(self, other: Origin) -> Origin:
        """What is still known after a branch that gives either one."""
        return Origin(self.allocations | other.allocations, self.contiguous and other.contiguous)

    def pick(self, number: Integer, of: Callable[[Allocation], Scalar]) -> Scalar:
        """Apply `of` to the allocation with this number, which may be known only at run time."""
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
        if any(isinstance(each, Constants) for each in self.allocations):
            raise CompileError(
                "a kernel cannot write to a NumPy array that it was not given", PASS_IT
            )
        written.update(each.argument for each in self.allocations if each.argument)
