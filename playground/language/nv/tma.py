"""The Tensor Memory Accelerator (TMA), by which one thread has a whole box of an array copied."""

from __future__ import annotations

import math
from dataclasses import dataclass

from mlir import ir
from mlir.dialects import builtin, llvm, nvvm

from playground import limits
from playground.dtypes import DType
from playground.errors import CompileError
from playground.ir import attributes, edit
from playground.language import allocation, values
from playground.language.arithmetic import maximum, minimum
from playground.language.casts import integer
from playground.language.global_tensor import GlobalTensor
from playground.language.local_tensor import LocalTensor
from playground.language.nv import clusters, rules, swizzles
from playground.language.nv.barriers import mbarrier_address
from playground.language.nv.pointers import CLUSTER_SHARED, Pointer, require_pointer
from playground.language.values import MemoryHandle, Unusable, Value, as_tuple, describe

_MOST_AXES, _LONGEST_SIDE = 5, 256
_ROW_UNIT_BYTES, _TILE_ALIGNMENT = 16, 128


@dataclass(frozen=True)
class TensorMap(MemoryHandle):
    """How TMA sees an array argument. `box` is the shape of one copy, and `nbytes` its size."""

    parameter: Value
    array: GlobalTensor
    box: tuple[int, ...]
    swizzle: int | None

    description = "a tensor map"

    @property
    def dtype(self) -> DType:
        return self.array.dtype

    @property
    def nbytes(self) -> int:
        return math.prod(self.box) * self.dtype.itemsize

    def ir_value(self, *, loc: ir.Location | None = None, ip: object = None) -> ir.Value:
        return self.parameter.ir

    def mark_written(self) -> None:
        self.array.mark_written()


def tensor_map(array: GlobalTensor, box: object, swizzle: int | None = None) -> TensorMap:
    """Describe an array argument to TMA, which will copy boxes of the shape `box`.

    With a `swizzle` of 32, 64 or 128, a row of the box must have that many bytes. Each launch has
    the driver make the map, and passes it as a hidden parameter.
    """
    rules.use(name := "nv.tensor_map", 90)
    if not (isinstance(array, GlobalTensor) and edit.is_argument(array.ir_value())):
        raise CompileError(
            f"{name} describes a whole array argument of the kernel, and {describe(array)} is not",
            "pass the argument itself, and choose the part with the coordinates of each copy",
        )
    sides = as_tuple(box)
    if not 1 <= len(sides) == array.ndim <= _MOST_AXES:
        raise CompileError(
            f"the box of {name} has {len(sides)} sides, and {array.title} has {array.ndim} axes",
            f"give a side for each axis, of an array that has 1 to {_MOST_AXES}",
        )
    if allocation.static_strides(array.ir_value().type)[-1] != 1:
        raise CompileError(
            f"{name} needs the elements of each row to lie side by side, and those of "
            f"{array.title} do not",
            "pass the array through np.ascontiguousarray",
        )
    lengths = range(1, _LONGEST_SIDE + 1)
    shape = tuple(rules.one_of(side, lengths, f"a side of the box of {name}") for side in sides)
    if swizzle is not None:
        swizzle = rules.one_of(swizzle, swizzles.SPANS, f"`swizzle` of {name}")
    _require_row(shape[-1], array.dtype, swizzle)
    # This cast stands for the map until `add-tensor-maps` gives the kernel a parameter for it.
    parameter = builtin.unrealized_conversion_cast([edit.pointer_type()], [array.ir_value()])
    attributes.MAP_OF.set(parameter.owner, [swizzle or 0, *shape])
    return TensorMap(Value(parameter), GlobalTensor.of(array.state, array.title), shape, swizzle)


def _require_row(length: int, dtype: DType, swizzle: int | None) -> None:
    nbytes = length * dtype.itemsize
    problem = f"a row of the box has {nbytes} bytes"
    if swizzle and nbytes != swizzle:
        raise CompileError(
            f"{problem}, but must be as long as the swizzle, which is {swizzle}",
            f"make the box's last side {swizzle // dtype.itemsize}, and copy a wider tile in parts",
        )
    if nbytes % _ROW_UNIT_BYTES:
        raise CompileError(
            f"{problem}, but must have a multiple of {_ROW_UNIT_BYTES}",
            f"make the box's last side a multiple of {_ROW_UNIT_BYTES // dtype.itemsize}",
        )


def _require_map(value: object, name: str) -> TensorMap:
    fix = "make one with nv.tensor_map(array, box)"
    found = values.require_instance(value, TensorMap, f"{name} needs a tensor map", fix)
    parts = found.array, found.swizzle, *as_tuple(found.box)
    if any(isinstance(each, Unusable | Value) for each in parts):
        raise CompileError(
            f"the tensor map of {name} may have one of several boxes or swizzles",
            "start the copy inside each branch",
        )
    return found


def _tile_address(tile: object, map_: TensorMap, name: str) -> ir.Value:
    """Where the box lies in shared memory."""
    place = require_pointer(tile, LocalTensor, f"the tile of {name}")
    if place.dtype is not map_.dtype:
        raise CompileError(
            f"{name} copies bytes, but {map_.array.title} is {map_.dtype} and "
            f"{place.tensor.title} is {place.dtype}",
            f"make the shared buffer {map_.dtype}",
        )
    extents = [side for side in map_.box if side > 1]
    place.require_dense(name, extents)
    span = map_.swizzle or 0
    swizzles.agree(place, span, name)
    return place.checked_address(name, extents, swizzles.PATTERN_ROWS * span or _TILE_ALIGNMENT)


def _corner(coordinates: object, map_: TensorMap, name: str, is_store: bool) -> list[ir.Value]:
    """The box's first element, as the instruction takes it: innermost axis first, in 32 bits."""
    corner = [integer(each, f"a coordinate of {name}") for each in as_tuple(coordinates)]
    if len(corner) != len(map_.box):
        raise CompileError(
            f"{name} is given {len(corner)} coordinates, and {map_.array.title} has "
            f"{len(map_.box)} axes",
            "pass a tuple with the index of the box's first element on each axis",
        )
    unit = _ROW_UNIT_BYTES // map_.dtype.itemsize
    passed = corner[-1] & (unit - 1) == 0
    message = f"{name} starts its rows at column {{0}}, which is misaligned"
    fix = f"make the last coordinate a multiple of {unit}, which is {_ROW_UNIT_BYTES} bytes"
    rules.require(passed, message, fix, corner[-1])
    for each in corner if is_store else ():
        fix = "only a load may start at a negative index"
        rules.require(is_inside := each >= 0, f"{name} has the coordinate {{0}}", fix, each)
        passed = rules.both(passed, is_inside)
    # A box at either limit is wholly outside the array, so it loads zeros and stores nothing.
    low, high = -limits.TILE_ELEMENTS, limits.MAPPED_SIZE
    clamped = (minimum(maximum(each, low), high) for each in reversed(corner))
    return [rules.word(rules.unless_failed(passed, each, high)) for each in clamped]


def tma_load(
    dst: Pointer, map: TensorMap, coordinates: object, mbarrier: Pointer, multicast: object = None
) -> None:
    """Start to copy the box at `coordinates` to shared memory: `cp.async.bulk.tensor`.

    What lies outside the array arrives as zeros. The mbarrier is given all `map.nbytes` bytes.
    `multicast` is a mask with bit r set for each rank r of the cluster that is to get the box.
    Each of those blocks gets it at its own `dst`, and the bytes at its own `mbarrier`.
    """
    rules.use(name := "nv.tma_load", 90)
    map = _require_map(map, name)
    target = llvm.addrspacecast(edit.pointer_type(CLUSTER_SHARED), _tile_address(dst, map, name))
    corner, address = _corner(coordinates, map, name, False), mbarrier_address(mbarrier, name)
    mask = None if multicast is None else clusters.multicast_mask(multicast, name)
    nvvm.cp_async_bulk_tensor_shared_cluster_global(
        target, map.ir_value(), corner, address, [], multicast_mask=mask
    )


def tma_store(map: TensorMap, coordinates: object, src: Pointer) -> None:
    """Start to copy a tile from shared memory to the box at `coordinates`: `cp.async.bulk.tensor`.

    What lies outside the array is left out. The thread must commit the copy, and wait for it.
    """
    rules.use(name := "nv.tma_store", 90)
    map = _require_map(map, name)
    source, corner = _tile_address(src, map, name), _corner(coordinates, map, name, True)
    map.mark_written()
    nvvm.cp_async_bulk_tensor_global_shared_cta(map.ir_value(), source, corner)


def cp_async_bulk_commit_group() -> None:
    """Make one group of this thread's TMA stores since its last commit."""
    rules.use("nv.cp_async_bulk_commit_group", 90)
    nvvm.cp_async_bulk_commit_group()


def cp_async_bulk_wait_group(n: int, read: bool = False) -> None:
    """Wait until all but this thread's latest `n` groups of TMA stores have finished.

    With `read`, wait only until they have read shared memory.
    """
    rules.use(name := "nv.cp_async_bulk_wait_group", 90)
    keep, read = rules.groups_to_keep(n, name), rules.flag(read, f"`read` of {name}")
    nvvm.cp_async_bulk_wait_group(keep, read=read or None)


def fence_proxy_async() -> None:
    """Let TMA and wgmma see what this thread, or its `cp_async`, has written to shared memory."""
    rules.use("nv.fence_proxy_async", 90)
    nvvm.fence_proxy(nvvm.ProxyKind.async_shared, space=nvvm.SharedSpace.shared_cta)
