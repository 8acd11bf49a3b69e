"""A merge of sorted queues by a whole block, written in the kernel language."""

from __future__ import annotations

from dataclasses import dataclass

from playground import dtypes
from playground.dtypes import DType
from playground.errors import CompileError
from playground.language import checks, scope
from playground.language.arithmetic import maximum
from playground.language.scope import traced
from playground.language.tensors import Tensor
from playground.language.threads import barrier, block_dim, thread_id
from playground.language.values import Integer, Scalar, describe, require_instance

RECORD_BYTES = 8


@dataclass(frozen=True)
class MrgSortSrcList:
    """Two to four queues of 8-byte records, each sorted by falling score.

    A record starts with its score, of type `dtype`, and ends with a four-byte index.
    """

    dtype: DType
    s1: Tensor
    s2: Tensor
    s3: Tensor | None = None
    s4: Tensor | None = None

    def __post_init__(self) -> None:
        scope.require_thread_kernel("MrgSortSrcList")
        if self.dtype not in (dtypes.f32, dtypes.f16, dtypes.bf16, dtypes.i32, dtypes.u32):
            raise CompileError(
                f"a score cannot be {describe(self.dtype)}", "use f32, f16, bf16, i32 or u32"
            )
        for queue in self.queues:
            _require_tensor(queue, self.dtype)

    @property
    def queues(self) -> tuple[Tensor, ...]:
        return (self.s1, self.s2, *(q for q in (self.s3, self.s4) if q is not None))


def _require_tensor(tensor: object, dtype: DType) -> None:
    if not isinstance(tensor, Tensor) or tensor.dtype is not dtype:
        found = describe(tensor) + (f" of {tensor.dtype}" if isinstance(tensor, Tensor) else "")
        raise CompileError(
            f"a merge needs tensors of {dtype}, but got {found}",
            f"pass tensors of records, with reinterpret_cast(pg.{dtype}) if need be",
        )


def _record_counts(dst: Tensor, sources: MrgSortSrcList) -> tuple[Integer, ...]:
    scope.require_thread_kernel("pg.mrg_sort")
    fix = "pass pg.MrgSortSrcList(dtype, s1, s2)"
    require_instance(sources, MrgSortSrcList, "pg.mrg_sort needs a MrgSortSrcList", fix)
    _require_tensor(dst, sources.dtype)
    lengths = [queue.get_length() for queue in sources.queues]
    for queue, length in zip(sources.queues, lengths, strict=True):
        message = f"{queue.title} has {{0}} bytes, which is not a whole number of 8-byte records"
        checks.require(length % RECORD_BYTES == 0, "bounds", message, "resize the queue", length)
    message = f"the queues hold {{0}} bytes, but {dst.title} has room for {{1}}"
    total, room = sum(lengths), dst.get_length()
    checks.require(total <= room, "bounds", message, "use a larger destination", total, room)
    return tuple(length // RECORD_BYTES for length in lengths)


def _require_order(queue: Tensor, record: Integer, width: int) -> None:
    """Without it, two records could be given one place, and one of them would be lost."""
    # The first record is compared with itself, which fails only for a NaN.
    in_order = queue(maximum(record - 1, 0) * width) >= queue(record * width)
    message = f"{queue.title} is not sorted by falling score at record {{0}}"
    fix = "sort each queue with its highest score first, and replace any NaN"
    checks.require(in_order, "assert", message, fix, record)


@traced
def _count_before(
    queue: Tensor, count: Integer, width: int, score: Scalar, wins_ties: bool
) -> Integer:
    """How many records of `queue` go before one with this score, by binary search."""
    low, high = 0, count
    while low < high:
        middle = (low + high) // 2
        other = queue(middle * width)
        if other >= score if wins_ties else other > score:
            low = middle + 1
        else:
            high = middle
    return low


@traced
def mrg_sort(dst: Tensor, sources: MrgSortSrcList) -> None:
    """Merge the queues into `dst` by falling score, the earlier record first on a tie.

    Every thread of the block must call it. It has a barrier at each end.
    """
    counts = _record_counts(dst, sources)
    width = RECORD_BYTES // sources.dtype.itemsize
    me = thread_id(0) + block_dim(0) * (thread_id(1) + block_dim(1) * thread_id(2))
    barrier()
    # A record's place is its own position plus the records of other queues that precede it, so
    # the threads need not talk to each other.
    for mine, queue in enumerate(sources.queues):
        for record in range(me, counts[mine], block_dim(0) * block_dim(1) * block_dim(2)):
            _require_order(queue, record, width)
            score, place = queue(record * width), record
            for theirs, other in enumerate(sources.queues):
                if theirs != mine:
                    place += _count_before(other, counts[theirs], width, score, theirs < mine)
            for part in tuple(range(width)):
                dst.set_value(place * width + part, queue(record * width + part))
    barrier()
