"""Typed pointers. One keeps its tensor and its indices, so an instruction can check its reach."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from mlir import ir
from mlir.dialects import llvm

from playground import dtypes
from playground.dtypes import DType
from playground.errors import CompileError
from playground.ir import attributes, edit
from playground.ir.divisibility import multiple_of
from playground.language import allocation, scope, views
from playground.language.casts import cast, integer
from playground.language.dialects import memref
from playground.language.global_tensor import GlobalTensor
from playground.language.local_tensor import LocalTensor
from playground.language.nv import rules
from playground.language.scope import Allocation
from playground.language.tensors import Tensor
from playground.language.values import Integer, MemoryHandle, Scalar, Unusable, Value, describe

CLUSTER_SHARED = 7  # The address space of the shared memory of any block in the cluster.
_SPACES: dict[type, str] = {LocalTensor: "shared memory", GlobalTensor: "global memory"}


@dataclass(frozen=True)
class Pointer(MemoryHandle):
    """The place of one element of a tensor. Adding `n` moves it `n` elements along its row."""

    tensor: Tensor
    indices: tuple[Integer, ...]

    @property
    def dtype(self) -> DType:
        return self.tensor.dtype

    @property
    def description(self) -> str:
        return f"a pointer to {self.dtype} in {_SPACES[type(self.tensor)]}"

    def __add__(self, count: object) -> Pointer:
        *row, column = self.indices
        return replace(self, indices=(*row, column + integer(count, "an offset")))

    __radd__ = __add__

    def __sub__(self, count: object) -> Pointer:
        return self + -integer(count, "an offset")

    def mark_written(self) -> None:
        self.tensor.mark_written()

    def ir_value(self, *, loc: ir.Location | None = None, ip: object = None) -> ir.Value:
        """The address, with no check."""
        view = self.tensor.view
        terms = (index * stride for index, stride in zip(self.indices, self._strides, strict=True))
        offset = cast(sum(terms), dtypes.i64).ir
        start = allocation.pointer_to(view.buffer).ir
        return edit.offset_pointer(start, offset, edit.integer_type(8 * view.dtype.itemsize))

    @property
    def static_strides(self) -> list[int | None]:
        return allocation.static_strides(self.tensor.ir_value().type)

    @property
    def _strides(self) -> list[Integer]:
        known = self.static_strides
        if None not in known:
            return [stride or 0 for stride in known]
        found = memref.extract_strided_metadata(self.tensor.view.buffer)[-len(known) :]
        pairs = zip(known, found, strict=True)
        return [cast(value, dtypes.i64) if stride is None else stride for stride, value in pairs]

    @property
    def allocations(self) -> list[Allocation]:
        """The buffers that it may point into."""
        return sorted(self.tensor.view.origin.allocations, key=lambda each: each.number)

    def check(
        self, name: str, extents: Sequence[Integer], alignment: int, unused: Any = False
    ) -> Any:
        """Check that `name` may use a block of `extents` elements, on the last axes, from here.

        The result is whether it may. A thread for which `unused` holds is not checked.
        """
        view, title = self.tensor.view, self.tensor.title
        counts = [1] * (len(self.indices) - len(extents)) + list(extents)
        passed: Any = True
        for axis, (index, count) in enumerate(zip(self.indices, counts, strict=True)):
            size = view.shape[axis]
            fits = _or(unused, rules.both(index >= 0, index <= size - count))
            if isinstance(count, int) and isinstance(size, int) and count > size:
                fits = unused
            reach = f"{count} elements from index {{0}}" if isinstance(count, int) else "index {0}"
            if isinstance(count, int) and count == 1:
                reach = "index {0}"
            message = f"{name} goes out of bounds: it uses {reach} on axis {axis} of {title}"
            fix = f"keep all that it uses inside {title}"
            rules.require(fits, message + ", whose extent is {1}", fix, index, size)
            passed = rules.both(passed, fits)
        if not view.is_whole():  # A view whose own check failed is empty in the IR.
            passed = rules.both(passed, allocation.extent(view.buffer, 0) > 0)
        return rules.both(passed, self._check_alignment(name, alignment, unused))

    def _check_alignment(self, name: str, alignment: int, unused: Any) -> Any:
        is_shared = isinstance(self.tensor, LocalTensor)
        if is_shared:
            for each in self.allocations:
                _align(each, alignment)
        if alignment <= self.dtype.itemsize:
            return True
        excess = self._known_excess(alignment) if is_shared else None
        if excess is None:
            excess = allocation.address_of(Value(self.ir_value())) & (alignment - 1)
        aligned = _or(unused, excess == 0)
        rules.require(
            aligned,
            f"{name} needs an address that is a multiple of {alignment} bytes, but this place in "
            f"{self.tensor.title} is misaligned by {{0}}",
            f"start on a multiple of {alignment // self.dtype.itemsize} elements from the start "
            "of the array; the length of its rows counts too",
            excess,
        )
        return aligned

    def _known_excess(self, alignment: int) -> int | None:
        """The address modulo `alignment`, if that is known at compile time."""
        view, strides = self.tensor.view, self.static_strides
        if not view.is_whole() or None in strides:
            return None
        offset = attributes.ADDRESS.get(edit.owner_op(view.buffer.ir)) or 0
        for index, stride in zip(self.indices, strides, strict=True):
            step_bytes = (stride or 0) * view.dtype.itemsize
            if not isinstance(index, Scalar):
                offset += index * step_bytes
            elif multiple_of(index.ir) * step_bytes % alignment:
                return None
        return offset % alignment

    def checked_address(self, name: str, extents: Sequence[Integer], alignment: int) -> ir.Value:
        """The address for an instruction. After a failed check it is the start of the buffer."""
        passed = self.check(name, extents, alignment)
        if not (isinstance(passed, Scalar) and scope.require_kernel(name).checked):
            return self.ir_value()
        start = allocation.pointer_to(self.allocations[0].buffer)
        return edit.as_value(llvm.select(passed.ir, self.ir_value(), start.ir))

    def require_dense(self, name: str, extents: Sequence[int]) -> None:
        """Require that a block of `extents` elements has no gaps, as the hardware assumes."""
        wanted = [math.prod(extents[axis + 1 :]) for axis in range(len(extents))]
        if self.static_strides[-len(extents) :] == wanted:
            return
        title = self.tensor.title
        if len(extents) == 1:
            raise CompileError(
                f"{name} moves elements that lie side by side, and those of {title} may not",
                "use a view with step 1, and pass arrays through np.ascontiguousarray",
            )
        shape = ", ".join(str(size) if isinstance(size, int) else "?" for size in self.tensor.shape)
        raise CompileError(
            f"{name} needs a tile of shape {tuple(extents)} with no gaps in it, but {title} has "
            f"the shape ({shape}){'' if self.tensor.view.origin.contiguous else ' and has gaps'}",
            f"give the buffer a compile-time shape that ends in {tuple(extents)}, with no padding",
        )


def _or(unused: Any, condition: Any) -> Any:
    if not isinstance(unused, Scalar):
        return unused or condition
    return unused | condition


def _align(memory: Allocation, alignment: int) -> None:
    """Have `plan-shared-memory` start a buffer on a multiple of this many bytes."""
    op = edit.owner_op(memory.buffer.ir)
    if "alignment" not in op.attributes or edit.int_attr(op, "alignment") < alignment:
        op.attributes["alignment"] = ir.IntegerAttr.get(edit.integer_type(), alignment)


def pointer(tensor: Tensor, *indices: object) -> Pointer:
    """A pointer to `tensor[*indices]`, in shared or global memory. Indices left off the end are 0.

    It may point outside the tensor. The instruction that uses it checks its bounds and alignment.
    """
    scope.require_thread_kernel("nv.pointer")
    if type(tensor) not in _SPACES or not tensor.shape:
        raise CompileError(
            f"nv.pointer needs a tensor with an axis, in shared or global memory, but got "
            f"{describe(tensor)}",
            "pass the tensor and its indices apart, as in nv.pointer(x, i, j); pg.registers has "
            "no address",
        )
    shape = tensor.shape
    if len(indices) > len(shape):
        raise CompileError(
            f"nv.pointer is given {len(indices)} indices, but {tensor.title} takes {len(shape)}",
            "give one for each axis, or leave off the last ones",
        )
    given = [views.element_index(index, size) for index, size in zip(indices, shape, strict=False)]
    # A tensor of its own, so that a later setter on the user's does not move the pointer.
    own = type(tensor).of(tensor.state, tensor.title)
    return Pointer(own, (*given, *[0] * (len(shape) - len(given))))


def require_pointer(value: object, kind: type[Tensor], role: str) -> Pointer:
    """`value`, if it points into this kind of memory. `role` starts the error."""
    if isinstance(value, Pointer):
        for part in (value.tensor, value.indices):
            if isinstance(part, Unusable):
                raise part.error(role)
        if isinstance(value.tensor, kind):
            return value
    source = "a buffer from pg.shared" if kind is LocalTensor else "an array argument"
    raise CompileError(
        f"{role} must be a pointer to {_SPACES[kind]}, but is {describe(value)}",
        f"pass nv.pointer(x, ...), where x is {source}",
    )
