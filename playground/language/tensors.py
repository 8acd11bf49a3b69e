"""What every tensor can do, wherever its memory lies."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn, Self

import numpy as np
from mlir import ir

from playground import dtypes
from playground.dtypes import DType
from playground.errors import CompileError
from playground.ir import attributes, edit
from playground.ir.locations import name_of
from playground.language import allocation, checks, printing, scope, values, views
from playground.language.arithmetic import maximum, minimum, where
from playground.language.casts import cast, integer, to_index, to_stored
from playground.language.dialects import memref, scf
from playground.language.generics import TensorAnnotation
from playground.language.scope import Cell
from playground.language.values import Integer, MemoryHandle, Scalar, Unusable, Value
from playground.language.views import View


@dataclass(frozen=True)
class ShapeInfo:
    """A note about a tensor's shape. It has no effect on indexing."""

    shape: tuple[Integer, ...]
    format: str = "ND"

    def __post_init__(self) -> None:
        if isinstance(self.shape, list):
            object.__setattr__(self, "shape", tuple(self.shape))


@dataclass(frozen=True)
class Binding:
    """A tensor's state. The view is None until the tensor is bound to memory."""

    view: View | Unusable | None
    info: ShapeInfo | None = None
    position: object = None  # A LocalTensor's TPosition.
    info_is_set: bool | Scalar = False  # Whether `info` came from `set_shape_info`.


class Tensor(Cell, MemoryHandle):
    """A view of memory. Its setters change the view, and never the elements."""

    __array_ufunc__ = None
    state: Binding
    label: str | None = None
    annotation: TensorAnnotation | None = None
    declared_dtype: DType | None = None

    def __class_getitem__(cls, items: object) -> TensorAnnotation:
        return TensorAnnotation.parse(cls, items)

    @classmethod
    def of(cls, state: Binding, name: str = "") -> Self:
        """A tensor with this state, made without the constructor that users call."""
        tensor = object.__new__(cls)
        Cell.__init__(tensor, state, name)
        return tensor

    @property
    def title(self) -> str:
        """The tensor's variable, or for a view that has none, the variable it was cut from."""
        return self.label or self.name or "the tensor"

    @property
    def description(self) -> str:
        return f"the tensor {self.title}" if self.label or self.name else "a tensor"

    @property
    def view(self) -> View:
        scope.require_kernel(f"a {type(self).__name__}")
        view = self.state.view
        if view is None:
            raise CompileError(
                f"{self.title} is used before it is bound to memory",
                "bind it with set_global_buffer, or with set_addr_with_offset if it is local",
            )
        if isinstance(view, Unusable):
            raise view.error(self.title)
        for part in vars(view).values():
            if isinstance(part, Unusable):
                raise part.error(self.title)
        return view

    def _rebind(self, view: View) -> None:
        """Point at another view. Unless the user has set a ShapeInfo, it follows the new shape."""
        info = ShapeInfo(view.shape) if self.state.info_is_set is False else self.state.info
        self.change(replace(self.state, view=view, info=info))

    def unusable_state(self) -> Binding:
        return replace(self.state, view=scope.MAYBE_CHANGED)

    def _derive(self, view: View) -> Self:
        return self.of(Binding(view, ShapeInfo(view.shape), self.state.position), self.title)

    @property
    def dtype(self) -> DType:
        if self.state.view is None and self.declared_dtype:
            return self.declared_dtype
        return self.view.dtype

    @property
    def shape(self) -> tuple[Any, ...]:
        return self.view.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Any:
        return self.view.size

    def __pg_examples__(self) -> list[object]:
        if self.state.view is None:
            return [np.empty(0)]
        return [np.empty((0,) * self.ndim, self.dtype.numpy)]

    def __eq__(self, other: object) -> NoReturn:
        raise CompileError(
            f"{self.description} cannot be compared as a whole",
            "compare one element at a time, as in x[i] == y[i]",
        )

    __hash__ = Cell.__hash__

    def __copy__(self, *_: object) -> NoReturn:
        raise CompileError(
            f"{self.description} cannot be copied",
            "copy its elements in a loop, or take another view of them with x[:]",
        )

    __deepcopy__ = __copy__

    def ir_value(self, *, loc: ir.Location | None = None, ip: object = None) -> ir.Value:
        return self.view.buffer.ir

    def mark_written(self) -> None:
        self.view.origin.mark_written()

    def __iter__(self) -> Iterator[object]:
        if not (self.shape and isinstance(self.shape[0], int)):
            raise CompileError(
                f"{self.description} has no length known at compile time, so cannot be unrolled",
                f"loop over it with a `for` statement: `for value in {self.title}:`",
            )
        return map(self.__getitem__, range(self.shape[0]))

    def __getitem__(self, key: object) -> Any:
        view = self.view
        items = views.expand_key(key, len(view.shape), self.title)
        if any(item is None for item in items):
            return self._with_new_axes(items)
        if any(isinstance(item, slice) for item in items):
            part = views.subview(view, items, self.title)
            self.name_access(edit.owner_op(part.buffer.ir), view)
            return self._derive(part)
        return self._load(view, self.element(key))

    def _with_new_axes(self, items: list[object]) -> Self:
        """`self[items]`, in which each None adds an axis of size 1."""
        indices = tuple(item for item in items if item is not None)
        axes = [item for item in items if item is None or isinstance(item, slice)]
        places = [place for place, item in enumerate(axes) if item is None]
        if len(places) < len(axes):
            view = self[indices].view
        else:  # The indices name one element, which needs an axis if it is to stay a view.
            padded = self._derive(views.with_new_axes(self.view, [self.ndim], self.title))
            view, places = padded[*indices, :].view, places[:-1]
        return self._derive(views.with_new_axes(view, places, self.title) if places else view)

    def __setitem__(self, key: object, value: object) -> None:
        self._store(self.view, self.element(key), value)

    def element(self, key: object) -> list[Integer]:
        """The indices of the one element that `key` names."""
        shape = self.shape
        items = [x for x in views.expand_key(key, len(shape), self.title) if x is not None]
        if any(isinstance(item, slice) for item in items):
            raise CompileError(
                f"this needs one element of {self.title}, but names a whole row or slice",
                f"give an integer for each axis (it has {len(shape)}), and loop over the rest",
            )
        return [views.element_index(item, size) for item, size in zip(items, shape, strict=True)]

    def name_access(self, op: ir.OpView, view: View) -> None:
        """Put this tensor's name on the op, for errors, if its SSA value has another name."""
        if name_of(view.buffer.ir) != self.title:
            attributes.TENSOR.set(op, self.title)

    def access(
        self, view: View, hint: Integer, build: Callable[[], ir.OpView]
    ) -> Sequence[ir.Value]:
        """Build a load or a store with a cache hint, or one for each mode if the hint varies."""
        if isinstance(hint, int):
            op = build()
            self.name_access(op, view)
            if hint:
                attributes.CACHE.set(op, "evict_first" if hint == 1 else "evict_last")
            return list(op.results)
        sample = build()
        types = [result.type for result in sample.results]
        sample.erase()

        def choose(mode: int) -> Sequence[ir.Value]:
            if mode == 0:
                return self.access(view, 0, build)
            branch = scf.IfOp(hint == mode, types, has_else=True)
            with ir.InsertionPoint(branch.then_block):
                scf.yield_(self.access(view, mode, build))
            with ir.InsertionPoint(branch.else_block):
                scf.yield_(choose(mode - 1))
            return list(branch.results)

        return choose(2)

    def _load(self, view: View, indices: list[Integer]) -> Scalar:
        place = [to_index(index) for index in indices]
        (value,) = self.access(view, view.read_hint, lambda: memref.LoadOp(view.buffer, place))
        return values.with_source(cast(Scalar(value, view.dtype.stored), view.dtype), "numpy")

    def _store(self, view: View, indices: list[Integer], value: object) -> None:
        view.origin.mark_written()
        stored = to_stored(value, view.dtype)
        place = [to_index(index) for index in indices]
        self.access(view, view.write_hint, lambda: memref.StoreOp(stored, view.buffer, place))

    def get_value(self, i: object) -> Scalar:
        """Element `i`, counting in row-major order."""
        return self._load(*views.flat_position(self.view, i, self.title))

    __call__ = get_value

    def set_value(self, i: object, v: object) -> None:
        """Store `v` in element `i`, counting in row-major order."""
        self._store(*views.flat_position(self.view, i, self.title), v)

    def get_size(self) -> Integer:
        """The extent in elements."""
        return self.view.size

    def get_length(self) -> Integer:
        """The extent in bytes."""
        return self.view.size * self.dtype.itemsize

    def get_shape_info(self) -> ShapeInfo:
        """The note that `set_shape_info` left, or else one with the tensor's own shape."""
        scope.require_kernel("get_shape_info")
        return self.state.info or ShapeInfo(self.shape)

    def set_shape_info(self, info: ShapeInfo) -> None:
        """Attach a note about the shape. Indexing does not change."""
        scope.require_kernel("set_shape_info")
        fix = "pass pg.ShapeInfo(shape)"
        values.require_instance(info, ShapeInfo, "set_shape_info needs a ShapeInfo", fix)
        self.change(replace(self.state, info=info, info_is_set=True))

    def _bind_linear(self, within: View, pointer: Value, size: object) -> None:
        """Point at `size` elements from `pointer`, or at all that the allocation has left."""
        origin, number = within.origin, within.allocation_number
        address = allocation.address_of(pointer)
        room = (origin.pick(number, allocation.end_of) - address) // within.dtype.itemsize
        inside = (address >= origin.pick(number, allocation.start_of)) & (room >= 0)
        checks.require(
            inside,
            "bounds",
            f"{self.title} would start outside the allocation that it points into",
            "use an offset between 0 and the allocation's size",
        )
        count = room if size is None else integer(size, "a size")
        fits = (count >= 0) & (count <= room)
        checks.require(
            fits,
            "bounds",
            f"{self.title} cannot have {{0}} elements: its allocation has room for {{1}}",
            "use a smaller size or a larger allocation",
            count,
            room,
        )
        self._rebind(within.linear(pointer, maximum(count, 0), inside & fits))

    def set_size(self, n: object) -> None:
        """Make this a one-dimensional view of `n` elements, from where it starts now."""
        view = self.view
        view.origin.require_contiguous("set_size")
        self._bind_linear(view, allocation.pointer_to(view.buffer), integer(n, "a size"))

    def set_buffer_len(self, nbytes: object) -> None:
        """As `set_size`, in bytes."""
        self.set_size(self._whole_elements(integer(nbytes, "a length"), self.dtype))

    def _whole_elements(self, nbytes: Integer, dtype: DType) -> Integer:
        """How many elements fill `nbytes`, which must leave no remainder."""
        message = f"{{0}} bytes of {self.title} are not a whole number of {dtype} elements"
        fix = f"use a length that is a multiple of {dtype.itemsize} bytes"
        if isinstance(nbytes, int) and nbytes % dtype.itemsize:
            raise CompileError(message.replace("{0}", str(nbytes)), fix)
        checks.require(nbytes % dtype.itemsize == 0, "bounds", message, fix, nbytes)
        return nbytes // dtype.itemsize

    def set_addr_with_offset(self, src: Tensor, k: object) -> None:
        """Point this tensor at element `k` of `src`, and at all that follow it."""
        scope.require_kernel("set_addr_with_offset")
        if type(src) is not type(self):
            raise CompileError(
                f"a {type(self).__name__} cannot point into {values.describe(src)}",
                "pass a tensor in the same kind of memory",
            )
        dtype = self.dtype if isinstance(self.state.view, View) else self.declared_dtype
        if len(src.shape) != 1:
            src.view.origin.require_contiguous("set_addr_with_offset")
            src = src._derive(views.flat_position(src.view, 0, src.title)[0])
        k = integer(k, "an offset")
        checks.require(
            (k >= 0) & (k <= src.size),
            "bounds",
            f"offset {{0}} is out of bounds for {src.title}, whose extent is {{1}}",
            "use an offset between 0 and that extent",
            k,
            src.size,
        )
        rest = src[where(k >= 0, k, src.size) :]
        self._rebind((rest if dtype in (None, src.dtype) else rest.reinterpret_cast(dtype)).view)

    def reinterpret_cast(self, dtype: object) -> Self:
        """A one-dimensional view of the same bytes as another dtype."""
        view, dtype = self.view, dtypes.require_dtype(dtype)
        if allocation.space_of(view.buffer.ir.type) == allocation.REGISTERS:
            raise CompileError(
                "pg.registers cannot be reinterpreted: registers have no addresses",
                "convert each element, or use pg.shared",
            )
        view.origin.require_contiguous("reinterpret_cast")
        size = self._whole_elements(self.get_length(), dtype)
        pointer = allocation.pointer_to(view.buffer)
        valid = view.safe_size() == view.size
        if dtype.itemsize > view.dtype.itemsize:
            excess = allocation.address_of(pointer) % dtype.itemsize
            checks.require(
                excess == 0,
                "bounds",
                f"{self.title} is misaligned for {dtype}: it starts {{0}} bytes past a multiple "
                f"of {dtype.itemsize}",
                "start the view at an aligned element",
                excess,
            )
            valid = valid & (excess == 0)
        return self._derive(view.linear(pointer, size, valid, dtype))

    def get_user_tag(self) -> Scalar:
        """The i32 that this thread last set on the allocation, through any view. It starts as 0."""
        view = self.view
        return view.origin.pick(view.allocation_number, _load_tag)

    def set_user_tag(self, t: object) -> None:
        """Set the allocation's tag, which all its views share."""
        view, tag = self.view, cast(values.require_integer(t, "a user tag"), dtypes.i32)
        for each in sorted(view.origin.allocations, key=lambda each: each.number):
            mine = view.allocation_number == each.number
            memref.store(where(mine, tag, _load_tag(each)), allocation.tag_of(each), [])

    def print(self, n: object = None) -> None:
        """Print the first `n` elements, or all of them, on one line."""
        count = self.size if n is None else minimum(maximum(integer(n, "a count"), 0), self.size)
        printing.emit_elements("elements", self.title, self.dtype, count, self.get_value)

    def to_file(self, name: str | os.PathLike[str]) -> None:
        """Have the host write the raw bytes, as they are now, to a file after the launch.

        If several threads call this, the file holds what the one with the lowest number saw.
        """
        dtype, size = self.dtype, self.size
        with printing.claimed():
            printing.emit_elements("snapshot", printing.path(name), dtype, size, self.get_value)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.title}>"


def _load_tag(memory: scope.Allocation) -> Scalar:
    return values.as_scalar(memref.load(allocation.tag_of(memory), []))
