"""The memory that a simulated kernel sees.

An address is `window << 40 | offset`. Each argument, shared buffer and per-thread array has a
window of its own, so an address says which of them it came from, however it was computed. Several
windows can look onto one `Storage`: arguments that overlap, or the buffers in a block's pool.

Those are PTX's *generic* addresses. Shared, local, parameter and constant memory also have *short*
ones, which are the low 32 bits, and say nothing of the window.
"""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import numpy.typing as npt

from playground import limits
from playground.aligned_copies import AlignedCopies
from playground.sim.shadow import Shadow
from playground.sim.values import RAW, Array, Ints, Mask, Value, raw

Space = Literal["global", "shared", "registers", "constant", "tensor"]
Bytes = npt.NDArray[np.uint8]

WINDOW_BITS = 40
# Offset 0 is in the middle of a window, so an address that has run off either end is still in it.
_MIDDLE = 1 << WINDOW_BITS - 1
# The short address of offset 0, in each of those spaces.
FIRST_SHORT_ADDRESS = limits.SHARED_START
_SHORT_BITS = 0xFFFF_FFFF
_JOURNAL_PAGE_BITS = 16
# `cudaMalloc` aligns to this, which decides the sectors that an access falls in.
ALLOCATION_ALIGNMENT = 256
# The tag of a byte of shared memory that was last written through the pool, not through a buffer.
ANY_BUFFER = 255


def origin(window: int) -> int:
    """The generic address of offset 0."""
    return (window << WINDOW_BITS) + _MIDDLE + FIRST_SHORT_ADDRESS


def short_address(generic: Value) -> Value:
    return generic & _SHORT_BITS


def generic_address(window: int, short: Value) -> Value:
    """As on a GPU, only the low 32 bits of a wider register count."""
    return (raw(short).astype(np.int64) & _SHORT_BITS) + (origin(window) - FIRST_SHORT_ADDRESS)


def offset_of(address: Value) -> Value:
    """How far into shared memory an address of either kind points."""
    return short_address(address) - FIRST_SHORT_ADDRESS


POOL_WINDOW, STACK_WINDOW, PARAMETER_WINDOW, CONSTANT_WINDOW, FIRST_FREE_WINDOW = range(1, 6)
SHARED_POOL = origin(POOL_WINDOW)


@dataclass(eq=False)
class Storage:
    """The bytes of one allocation, of which the offsets from `start` up to `end` may be touched.

    Shared memory has a copy for each block of a batch, and registers one for each lane, `pitch`
    bytes apart. For those two, `filled` has the tag of the buffer that last wrote each byte.

    A `journal` keeps each page as it was before the first write to it, so that a run can be undone.
    """

    space: Space
    data: Bytes
    start: int
    end: int
    pitch: int = 0
    filled: Bytes | None = None
    shadow: Shadow | None = None
    readonly: bool = False
    copy_on_write: bool = False
    journal: dict[int, Bytes] | None = None

    @classmethod
    def private(cls, space: Space, nbytes: int, copies: int) -> Storage:
        pitch = -(-nbytes // 16) * 16
        data, filled = np.zeros((2, pitch * copies), np.uint8)
        shadow = Shadow(len(data)) if space == "shared" else None
        return cls(space, data, 0, nbytes, pitch, filled, shadow)

    def words(self, size: int) -> Array:
        return self.data[: len(self.data) // size * size].view(RAW[size])

    def prepare_to_write(self, places: Ints) -> None:
        if self.copy_on_write:
            original, self.data = self.data, np.empty_like(self.data)
            self.data[self.start :] = original[self.start :]
            self.copy_on_write = False
        if self.journal is not None:
            pages = places >> _JOURNAL_PAGE_BITS
            for number in set(pages[np.diff(pages, prepend=-1) != 0].tolist()):
                if number not in self.journal:
                    self.journal[number] = self.page(number).copy()

    def page(self, number: int) -> Bytes:
        first = number << _JOURNAL_PAGE_BITS
        return self.data[max(first, self.start) : min(first + (1 << _JOURNAL_PAGE_BITS), self.end)]


@dataclass
class Window:
    """What lies behind a range of addresses. Element 0 is at offset `first`; strides are bytes."""

    name: str | None
    storage: Storage
    first: int = 0
    shape: Sequence[int] = ()
    strides: Sequence[int] = ()
    tag: int = ANY_BUFFER

    def index_of(self, offset: int) -> list[int] | None:
        """The index of the element at this offset, if the strides lead to one."""
        axes = list(zip(self.shape, self.strides, strict=True))
        rest = offset - self.first - sum((size - 1) * step for size, step in axes if step < 0)
        index = [0] * len(axes)
        for axis in sorted(range(len(axes)), key=lambda axis: -abs(self.strides[axis])):
            size, step = axes[axis]
            if step and size > 1:
                count, rest = divmod(rest, abs(step))
                index[axis] = count if step > 0 else size - 1 - count
        inside = all(0 <= k < size for k, size in zip(index, self.shape, strict=True))
        return index if inside and not rest else None


class Buffer(NamedTuple):
    """A named part of shared memory, whose addresses do not say that they came from it."""

    name: str
    first: int
    shape: Sequence[int]
    itemsize: int

    def holds(self, offset: int) -> bool:
        return 0 <= offset - self.first < math.prod(self.shape) * self.itemsize

    def window(self, pool: Storage, tag: int = ANY_BUFFER) -> Window:
        shape = self.shape
        strides = [self.itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        return Window(self.name, pool, self.first, shape, strides, tag)


class Argument(NamedTuple):
    """An array that a kernel can reach. Only those that may be `written` are watched for races."""

    name: str
    array: Array
    written: bool


class GlobalMemory:
    """The memory that all threads share. `addresses` and `strides` are for each argument."""

    def __init__(self, arguments: Sequence[Argument], first_window: int, on_copies: bool) -> None:
        self.windows: dict[int, Window] = {}
        self.addresses = [0] * len(arguments)
        arrays = {k: each.array for k, each in enumerate(arguments)}
        written = [k for k, each in enumerate(arguments) if each.written]
        self._aligned = AlignedCopies(arrays, written, [each.name for each in arguments])
        arrays = arrays | self._aligned.copies
        self.strides = [array.strides for array in arrays.values()]
        for members, low, high in _overlapping(arrays):
            lead = _lead(arrays[members[0]], low)
            # The view begins `lead` bytes early, so that an offset indexes it. It ends with a whole
            # word. Only a part-word atomic touches the extra bytes, and it leaves them as they are.
            end = lead + high - low
            span = (ctypes.c_uint8 * (end + -end % 4)).from_address(low - lead)
            vars(span)["keep_alive"] = [arrays[k] for k in members]
            storage = Storage("global", np.frombuffer(memoryview(span), np.uint8), lead, end)
            storage.readonly = not any(arrays[k].flags.writeable for k in members)
            storage.copy_on_write = on_copies
            if any(arguments[k].written for k in members):
                storage.shadow = Shadow(len(span))
            for k in members:
                array, name, number = arrays[k], arguments[k].name, first_window + k
                first = array.ctypes.data - low + lead
                self.windows[number] = Window(name, storage, first, array.shape, array.strides)
                self.addresses[k] = origin(number) + first

    def add_constants(self, window: int, name: str, data: bytes) -> None:
        storage = Storage("constant", np.frombuffer(data, np.uint8), 0, len(data), readonly=True)
        self.windows[window] = Window(name, storage)

    def bytes_from(self, address: int) -> Bytes:
        """All that lies at an address and after it in its window, with no check or record."""
        number = address >> WINDOW_BITS
        storage, offset = self.windows[number].storage, address - origin(number)
        return storage.data[offset if offset >= storage.start else storage.end : storage.end]

    def accessed(self, name: str, itemsize: int, kinds: Sequence[str]) -> Mask:
        """Which elements of an argument have had an access of these kinds, which stamps.py lists.

        There is no record for an argument that the kernel has no store to, so it gives none.
        """
        window = next(each for each in self.windows.values() if each.name == name)
        if window.storage.shadow is None:
            return np.zeros(window.shape, np.bool_)
        offsets = window.first + np.tensordot(window.strides, np.indices(window.shape), 1)
        found = window.storage.shadow.has_record(offsets.ravel(), itemsize, kinds)
        return found.reshape(window.shape)

    def forget_accesses(self) -> None:
        for window in self.windows.values():
            if window.storage.shadow:
                window.storage.shadow = Shadow(len(window.storage.data))

    def write_back(self) -> None:
        self._aligned.write_back()


def _overlapping(arrays: dict[int, Array]) -> list[tuple[list[int], int, int]]:
    """The sets of arrays whose bytes overlap, each with the host addresses that it spans."""
    bounds = {k: np.lib.array_utils.byte_bounds(array) for k, array in arrays.items()}
    sets: list[tuple[list[int], int, int]] = []
    for k in sorted(arrays, key=bounds.__getitem__):
        low, high = bounds[k]
        if not arrays[k].size:
            sets.insert(0, ([k], low, low))
        elif sets and sets[-1][1] <= low < sets[-1][2]:
            members, start, end = sets.pop()
            sets.append(([*members, k], start, max(end, high)))
        else:
            sets.append(([k], low, high))
    return sets


def _lead(array: Array, low: int) -> int:
    """How far past an aligned address these bytes would lie on a GPU.

    The array that a view was cut from counts as a fresh allocation, wherever `malloc` put it.
    """
    while isinstance(array.base, np.ndarray):
        array = array.base
    return int(low - array.ctypes.data // 16 * 16) % ALLOCATION_ALIGNMENT
