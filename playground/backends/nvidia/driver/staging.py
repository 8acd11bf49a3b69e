"""Copies a launch's host arrays to the GPU, and the written ones back.

An array is mirrored: the bytes that it spans go over as they are, and it keeps its strides. So a
transposed array is as slow to read on the GPU as it should be, and views that overlap on the host
overlap there too. Arrays that cannot be mirrored are packed into contiguous copies first.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from playground.backends import strides
from playground.backends.abi import Array
from playground.backends.nvidia.driver import memory
from playground.backends.nvidia.driver.cuda_api import check, cu

# One column of a huge matrix is packed: its span is both this large and this much wasted.
_SPARSE_BYTES = 256 * 2**20
_SPARSE_RATIO = 64


class _Region(NamedTuple):
    """Host bytes that go over in one copy, and the arrays in them, by slot."""

    span: range
    arrays: dict[int, Array]
    lead: int  # How far past an aligned address the copy starts.


class Staged:
    """`arguments` are the job's, with each host array replaced by its copy on the GPU."""

    def __init__(self, arguments: Sequence[Any], slots: Collection[int]) -> None:
        self.arguments = list(arguments)
        self._originals: dict[int, Array] = {k: arguments[k] for k in slots}
        self._sources: dict[int, Array] = {}
        self._memories: list[memory.Memory] = []
        for region in _regions(self._originals):
            self._memories.append(memory.Memory(region.lead + len(region.span)))
            start = self._memories[-1].address + region.lead
            if region.span:
                check(cu.cuMemcpyHtoD(start, region.span.start, len(region.span)))
            for slot, source in region.arrays.items():
                address = start + source.address - region.span.start
                self._sources[slot] = source
                self.arguments[slot] = source._replace(address=address, on_gpu=True)

    def copy_back(self, written: Collection[int]) -> None:
        for slot, original in self._originals.items():
            if slot not in written or 0 in original.shape:
                continue
            copy = self.arguments[slot]
            span = strides.span(copy)
            if self._sources[slot] is original and strides.is_dense(original):
                check(cu.cuMemcpyDtoH(strides.span(original).start, span.start, len(span)))
            else:  # The bytes between its elements are someone else's, and may have changed.
                np.asarray(original.owner)[...] = strides.elements_in(memory.download(span), copy)


def _regions(arrays: dict[int, Array]) -> Iterator[_Region]:
    for span, group in _overlapping(arrays):
        used = sum(array.owner.nbytes for array in group.values())
        sparse = len(group) == 1 and len(span) > max(_SPARSE_BYTES, _SPARSE_RATIO * used)
        fitting = (n for n in range(16) if all(_fits(a, n - span.start) for a in group.values()))
        lead = None if sparse else next(fitting, None)
        if lead is not None:
            yield _Region(span, group, lead)
            continue
        same_view: dict[tuple[object, ...], list[int]] = {}  # One array passed twice gets one copy.
        for slot, array in group.items():
            key = array.address, array.type.dtype, array.shape, array.strides
            same_view.setdefault(key, []).append(slot)
        for slots in same_view.values():
            packed = _packed(group[slots[0]])
            yield _Region(strides.span(packed), dict.fromkeys(slots, packed), 0)


def _overlapping(arrays: dict[int, Array]) -> list[tuple[range, dict[int, Array]]]:
    """The arrays in groups whose spans touch no other group's."""
    groups: list[tuple[range, dict[int, Array]]] = []
    for slot, array in sorted(arrays.items(), key=lambda item: strides.span(item[1]).start):
        span, members = strides.span(array), {slot: array}
        if groups and span.start < groups[-1][0].stop:
            before, earlier = groups.pop()
            members |= earlier
            span = range(before.start, max(before.stop, span.stop))
        groups.append((span, members))
    return groups


def _fits(array: Array, shift: int) -> bool:
    """Whether the array, moved by `shift` bytes, is aligned as its compiled code assumes."""
    itemsize = array.type.dtype.itemsize
    steps = (step for size, step in zip(array.shape, array.strides, strict=True) if size > 1)
    if (array.address + shift) % (16 if array.type.aligned else itemsize):
        return False
    return 0 in array.shape or not any(step % itemsize for step in steps)


def _packed(array: Array) -> Array:
    """A row-major copy, which suits code compiled for any layout. Broadcast axes stay so."""
    once = tuple(slice(None) if step else slice(1) for step in array.strides)
    copy = np.array(np.asarray(array.owner)[(*once, ...)], order="C")
    dense = strides.row_major(copy.shape, copy.itemsize)
    steps = tuple(new if old else 0 for old, new in zip(array.strides, dense, strict=True))
    return array._replace(address=copy.ctypes.data, strides=steps, owner=copy)
