"""Tensors in device memory, and typed addresses into it."""

from __future__ import annotations

import enum
import os
from dataclasses import dataclass, replace

from mlir import ir

from playground import dtypes
from playground.dtypes import DType
from playground.errors import CompileError
from playground.ir import edit
from playground.language import allocation, printing, scope
from playground.language.allocation import Origin
from playground.language.casts import cast, integer
from playground.language.dialects import memref
from playground.language.generics import TensorAnnotation
from playground.language.tensors import Binding, Tensor
from playground.language.tile_memory import Partition
from playground.language.values import Integer, MemoryHandle, Value, describe, require_instance
from playground.language.views import View


class CacheMode(enum.IntEnum):
    """How long the L2 cache should keep a line: as usual, evict it first, or evict it last."""

    NORMAL = 0
    DISABLE = 1
    PERSISTENT = 2


class CacheRwMode(enum.Enum):
    """The accesses that a cache hint applies to."""

    READ = 1
    WRITE = 2
    RW = 3


@dataclass(frozen=True)
class GlobalAddress(MemoryHandle):
    """A pointer to an element of device memory. Adding `n` moves it by `n` elements."""

    pointer: Value
    dtype: DType
    origin: Origin
    allocation_number: Integer

    description = "an address"

    def __class_getitem__(cls, dtype: object) -> TensorAnnotation:
        return TensorAnnotation.parse(cls, dtype)

    def ir_value(self, *, loc: ir.Location | None = None, ip: object = None) -> ir.Value:
        return self.pointer.ir

    def mark_written(self) -> None:
        self.origin.mark_written()

    def __add__(self, count: object) -> GlobalAddress:
        offset = integer(count, "an offset")
        if isinstance(offset, int) and offset == 0:
            return self
        element = self.dtype.stored.ir_type()
        pointer = edit.offset_pointer(self.pointer.ir, cast(offset, dtypes.i64).ir, element)
        return replace(self, pointer=Value(pointer))

    __radd__ = __add__

    def __sub__(self, count: object) -> GlobalAddress:
        return self + -integer(count, "an offset")


class GlobalTensor(Tensor):
    """A view of device memory, which every thread of the grid can reach.

    As an annotation it is written `GlobalTensor[dtype, *dims]`. `GlobalTensor()` makes one that
    is not bound to memory yet.
    """

    def __init__(self) -> None:
        super().__init__(Binding(None))

    def get_phy_addr(self, offset: object = 0) -> GlobalAddress:
        """The address of element `offset`."""
        view = self.view
        view.origin.require_contiguous("get_phy_addr")
        pointer = allocation.pointer_to(view.buffer)
        start = GlobalAddress(pointer, view.dtype, view.origin, view.allocation_number)
        return start + offset

    def set_global_buffer(self, address: GlobalAddress | GlobalTensor, size: object = None) -> None:
        """Bind to `size` elements at `address`, or to all from there to the end of the array."""
        scope.require_kernel("set_global_buffer")
        if isinstance(address, GlobalTensor):
            address = address.get_phy_addr()
        fix = "take one from an argument, as in x.get_phy_addr(offset)"
        require_instance(address, GlobalAddress, "set_global_buffer needs a typed address", fix)
        pointer = address.pointer
        within = View(pointer, address.dtype, (), address.origin, address.allocation_number)
        if isinstance(old := self.state.view, View):
            within = replace(within, read_hint=old.read_hint, write_hint=old.write_hint)
        self._bind_linear(within, pointer, size)

    def set_l2_cache_hint(
        self, mode: CacheMode = CacheMode.NORMAL, rw_mode: CacheRwMode = CacheRwMode.RW
    ) -> None:
        """Tell the GPU how long to cache what this view reads or writes. Results never change."""
        view = self.view
        if not isinstance(mode, CacheMode) or not isinstance(rw_mode, CacheRwMode):
            raise CompileError(
                f"set_l2_cache_hint got {describe(mode)} and {describe(rw_mode)}",
                "pass a pg.CacheMode and a pg.CacheRwMode, both known at compile time",
            )
        if rw_mode is not CacheRwMode.WRITE:
            view = replace(view, read_hint=int(mode))
        if rw_mode is not CacheRwMode.READ:
            view = replace(view, write_hint=int(mode))
        self._rebind(view)

    def partition(self, shape: object, fill: object = 0) -> Partition:
        """This tensor as a grid of tiles of `shape`, to be loaded and stored by their index."""
        return Partition.of(self, shape, fill)

    def to_file(self, name: str | os.PathLike[str]) -> None:
        """Have the host write this view's raw bytes, as the launch leaves them, to a file."""
        view = self.view
        origin, number = view.origin, view.allocation_number
        geometry = []
        if not view.is_whole():
            Origin(origin.allocations).require_contiguous("to_file on a view")
            address = allocation.address_of(allocation.pointer_to(view.buffer))
            rank = len(view.shape)
            sizes_and_strides = memref.extract_strided_metadata(view.buffer)[-2 * rank :]
            geometry = [address - origin.pick(number, allocation.start_of)]
            geometry += [cast(value, dtypes.i64) for value in sizes_and_strides]
        with printing.claimed():
            printing.emit_view(printing.path(name), view.dtype, [number, *geometry])
