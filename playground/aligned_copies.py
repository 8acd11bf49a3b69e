"""Aligned copies of host arrays whose elements are misaligned, such as a field of packed records.

A kernel runs on the copies, and those that it writes are copied back. Arguments that share bytes
must share them in their copies too, so they are laid out again in one buffer. If only their start
is misaligned, the whole buffer is shifted. If their strides are, each record is also padded:

    given     |p v v v v|p v v v v|p v v v v|
    copied    |v v v v . . . .|v v v v . . . .|v v v v . . . .|
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np
from numpy.lib.array_utils import byte_bounds

from playground import limits
from playground.errors import LaunchError

# NumPy's exact test for shared bytes can take exponential time. It gives up after this many tries.
_MOST_WORK = 100_000


class AlignedCopies:
    """`copies` has one for each of the `arrays` that needs it, under the same key."""

    def __init__(
        self, arrays: Mapping[int, np.ndarray], written: Collection[int], names: Sequence[str]
    ) -> None:
        self.copies: dict[int, np.ndarray] = {}
        self._arrays, self._written = arrays, written
        if all(array.flags.aligned for array in arrays.values()):
            return
        for group in _sharing(arrays, written):
            members = [np.asarray(arrays[k]) for k in group]
            if all(each.flags.aligned for each in members):
                continue
            if len(group) == 1 and not (group[0] in written and may_overlap_itself(members[0])):
                self.copies[group[0]] = packed(members[0])
            elif copies := _copied_together(members):
                self.copies.update(zip(group, copies, strict=True))
            else:
                raise _refusal([names[k] for k in group], members)

    def write_back(self) -> None:
        for k, copy in self.copies.items():
            if k in self._written:
                np.asarray(self._arrays[k])[...] = copy


def packed(array: np.ndarray) -> np.ndarray:
    """A row-major copy, which suits code compiled for any layout. Broadcast axes stay so."""
    once = tuple(slice(None) if step else slice(1) for step in array.strides)
    copy = np.array(array[(*once, ...)], order="C")
    steps = [new if old else 0 for old, new in zip(array.strides, copy.strides, strict=True)]
    return np.ndarray(array.shape, array.dtype, copy, 0, steps)


def may_overlap_itself(array: np.ndarray) -> bool:
    """Whether two elements may share bytes, other than along a broadcast axis."""
    reach = array.itemsize
    for step, size in sorted(_axes(array)):
        if step < reach:
            return True
        reach += step * (size - 1)
    return False


def _axes(array: np.ndarray) -> list[tuple[int, int]]:
    """The absolute stride and the size of each axis along which the address changes."""
    pairs = zip(array.strides, array.shape, strict=True)
    return [(abs(step), size) for step, size in pairs if step and size > 1]


def _sharing(arrays: Mapping[int, np.ndarray], written: Collection[int]) -> list[list[int]]:
    """The arrays in groups, such that no store to one group changes another."""
    groups = {k: [k] for k in arrays}
    for a, b in itertools.combinations(arrays, 2):
        if (a in written or b in written) and _share_bytes(arrays[a], arrays[b]):
            merged = sorted({*groups[a], *groups[b]})
            groups.update(dict.fromkeys(merged, merged))
    return [group for k, group in groups.items() if k == group[0]]


def _share_bytes(a: np.ndarray, b: np.ndarray) -> bool:
    try:
        return np.shares_memory(a, b, max_work=_MOST_WORK)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def _copied_together(arrays: list[np.ndarray]) -> list[np.ndarray] | None:
    """Aligned copies that share bytes just as these arrays do, or None if there can be none."""
    starts, ends = zip(*map(byte_bounds, arrays), strict=True)
    for record, origin in itertools.product(_record_sizes(arrays, max(ends) - min(starts)), starts):
        origin -= -(-(origin - min(starts)) // record) * record  # The start of the first record.
        pitch = record + -record % max(each.itemsize for each in arrays)
        places = [_place(each, origin, record, pitch) for each in arrays]
        if not (found := [each for each in places if each]) or len(found) < len(arrays):
            continue
        for lead in range(limits.VECTOR_BYTES):
            pairs = list(zip(arrays, found, strict=True))
            if all((lead + offset) % _alignment(each) == 0 for each, (offset, _) in pairs):
                nbytes = -(-(max(ends) - origin) // record) * pitch
                buffer = np.zeros(nbytes + 2 * limits.VECTOR_BYTES, np.uint8)
                start = -buffer.ctypes.data % limits.VECTOR_BYTES + lead
                copies = []
                for each, (offset, steps) in pairs:
                    copies.append(np.ndarray(each.shape, each.dtype, buffer, start + offset, steps))
                    copies[-1][...] = each
                return copies
    return None


def _record_sizes(arrays: list[np.ndarray], span: int) -> Iterator[int]:
    """Guesses at the size of the packed records that these arrays are fields of."""
    steps = [(step, each.itemsize) for each in arrays for step, _ in _axes(each)]
    if misaligned := [step for step, itemsize in steps if step % itemsize]:
        yield math.gcd(*misaligned)
        yield math.gcd(*misaligned, *(step for step, itemsize in steps if step > itemsize))
    else:
        yield span  # All of them lie in one record.


def _place(array: np.ndarray, origin: int, record: int, pitch: int) -> tuple[int, list[int]] | None:
    """The array's offset and strides once records are `pitch` bytes apart, if it has any."""
    number, within = divmod(array.ctypes.data - origin, record)
    low, high, steps = within, within + array.itemsize, []
    for step, size in zip(array.strides, array.shape, strict=True):
        if size > 1 and step % record == 0:
            step = step // record * pitch
        elif size > 1 and step % array.itemsize:
            return None
        else:  # This axis must stay inside a record.
            low, high = low + min(step * (size - 1), 0), high + max(step * (size - 1), 0)
        steps.append(step)
    code_knows_strides = array.flags.c_contiguous or _alignment(array) > array.itemsize
    if low < 0 or high > record or (code_knows_strides and tuple(steps) != array.strides):
        return None
    return number * pitch + within, steps


def _alignment(array: np.ndarray) -> int:
    """What its address must be a multiple of. Code for aligned rows may use wide accesses."""
    has_rows = array.flags.aligned and array.strides[-1:] == (array.itemsize,)
    if has_rows and array.ctypes.data % limits.VECTOR_BYTES == 0:
        return limits.VECTOR_BYTES
    return array.itemsize


def _refusal(names: list[str], arrays: list[np.ndarray]) -> LaunchError:
    culprit = next(name for name, each in zip(names, arrays, strict=True) if not each.flags.aligned)
    others = " and ".join(f"`{name}`" for name in names if name != culprit)
    return LaunchError(
        f"argument `{culprit}` has misaligned elements, so the kernel must run on a copy of it, "
        f"but it shares bytes with {others or 'itself'} in a way that no aligned copy can",
        f"pass a .copy() of `{culprit}`, or lay the data out with aligned elements, as "
        "np.dtype(..., align=True) does",
        argument=culprit,
    )
