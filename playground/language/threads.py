"""A thread's position in the grid, barriers and warp shuffles, and the ranges that loops take."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NoReturn

from mlir import ir

from playground import dtypes, limits
from playground.errors import CompileError
from playground.ir import attributes, edit
from playground.language import hooks, scope, values
from playground.language.broadcasting import elementwise
from playground.language.casts import bitcast, cast, integer, literal, truth
from playground.language.dialects import arith, gpu, nvvm
from playground.language.values import Integer, Number, Scalar

ALL_LANES = 0xFFFF_FFFF


def _coordinate(name: str, op: Callable[..., object], axis: object) -> Scalar:
    if name in ("block_id", "grid_dim"):
        scope.require_kernel(f"pg.{name}()")
    else:
        scope.require_thread_kernel(f"pg.{name}()")
    if not (values.is_constant(axis) and axis in (0, 1, 2)):
        raise CompileError(
            f"the axis of pg.{name} is {values.describe(axis)}", "pass 0 for x, 1 for y or 2 for z"
        )
    position = values.as_scalar(arith.index_cast(dtypes.i64, op(gpu.Dimension(int(axis)))))
    return values.with_source(position, "python")


def thread_id(axis: int = 0) -> Scalar:
    """This thread's position in its block: CUDA's `threadIdx`."""
    return _coordinate("thread_id", gpu.thread_id, axis)


def block_id(axis: int = 0) -> Scalar:
    """This block's position in the grid: CUDA's `blockIdx`."""
    return _coordinate("block_id", gpu.block_id, axis)


def block_dim(axis: int = 0) -> Scalar:
    """The number of threads along one axis of a block."""
    return _coordinate("block_dim", gpu.block_dim, axis)


def grid_dim(axis: int = 0) -> Scalar:
    """The number of blocks along one axis of the grid."""
    return _coordinate("grid_dim", gpu.grid_dim, axis)


def global_id(axis: int = 0) -> Scalar:
    """This thread's position in the whole grid: `block_id * block_dim + thread_id`."""
    scope.require_thread_kernel("pg.global_id()")
    return values.as_scalar(block_id(axis) * block_dim(axis) + thread_id(axis))


def barrier() -> None:
    """Wait for every thread of the block that has not returned: CUDA's `__syncthreads`."""
    scope.require_thread_kernel("pg.barrier()")
    gpu.barrier()


def portable(result: object) -> Scalar:
    """Let `expand-collectives` replace the op that made this result, where a target lacks it."""
    number = values.as_scalar(result)
    attributes.PORTABLE.set(edit.owner_op(number.ir))
    return number


def barrier_count(condition: object) -> Scalar:
    """A barrier that gives the number of its threads whose `condition` is true."""
    scope.require_thread_kernel("a barrier that counts or votes")
    vote = cast(cast(truth(condition), dtypes.bool_), dtypes.i32)
    popc = ir.Attribute.parse("#nvvm.reduction<popc>")
    count = nvvm.barrier(dtypes.u32, reduction_op=popc, reduction_predicate=vote)
    return values.with_source(cast(portable(count), dtypes.i64), "python")


def barrier_and(condition: object) -> Scalar:
    """A barrier that tells whether `condition` is true in all of its threads."""
    return values.as_scalar(barrier_count(~cast(truth(condition), dtypes.bool_)) == 0)


def barrier_or(condition: object) -> Scalar:
    """A barrier that tells whether `condition` is true in any of its threads."""
    return values.as_scalar(barrier_count(condition) != 0)


def grid_barrier() -> None:
    """Wait for every thread of the grid: CUDA's `grid.sync()`. All its blocks must run at once."""
    scope.require_thread_kernel("pg.grid_barrier()")
    hooks.call(hooks.GRID_BARRIER, [])


def _shuffle(kind: str, value: Number, lane: Integer) -> object:
    scope.require_thread_kernel("a shuffle")
    dtype = values.number_type(value, "a shuffle").settled
    lane = dtypes.i32(integer(lane, "the lane of a shuffle"))

    def word(bits: Scalar) -> object:
        # The clamp is the last lane that may be read, or for `up` the first.
        clamp = 0 if kind == "up" else limits.WARP_SIZE - 1
        return nvvm.shfl_sync(bits.dtype, ALL_LANES, bits, lane, clamp, nvvm.ShflKind[kind])

    # The hardware moves 32 bits at a time.
    x = cast(value, dtype)
    if dtype.bits == 32:
        return word(x)
    if dtype is dtypes.bool_:
        return cast(word(cast(x, dtypes.u32)), dtype)
    raw = dtypes.UNSIGNED[dtype.bits]
    bits = bitcast(x, raw)
    moved = cast(word(cast(bits, dtypes.u32)), raw)
    if dtype.bits == 64:
        moved = moved | cast(word(cast(bits >> 32, dtypes.u32)), raw) << 32
    return bitcast(moved, dtype)


@elementwise
def shuffle(value: Number, n: Integer) -> object:
    """`value` as lane `n` of this warp holds it."""
    return _shuffle("idx", value, n)


@elementwise
def shuffle_down(value: Number, n: Integer) -> object:
    """`value` from the lane `n` above this one. The top `n` lanes keep their own."""
    return _shuffle("down", value, n)


@elementwise
def shuffle_up(value: Number, n: Integer) -> object:
    """`value` from the lane `n` below this one. The bottom `n` lanes keep their own."""
    return _shuffle("up", value, n)


@elementwise
def shuffle_xor(value: Number, n: Integer) -> object:
    """`value` from the lane whose number is this lane's XOR `n`."""
    return _shuffle("bfly", value, n)


def ballot(condition: object) -> Scalar:
    """A u32 with bit k set if lane k of this warp is here and its `condition` is true."""
    scope.require_thread_kernel("pg.ballot()")
    vote = cast(truth(condition), dtypes.bool_)
    lanes = literal(ALL_LANES, dtypes.u32)
    return values.as_scalar(nvvm.vote_sync(dtypes.u32, lanes, vote, nvvm.VoteSyncKind.ballot))


@dataclass(frozen=True)
class RuntimeRange:
    """A `range` with a bound that only the threads know."""

    start: Integer
    stop: Integer
    step: Integer = 1

    description = "a range with run-time bounds"

    def __pg_examples__(self) -> list[object]:
        return [range(0)]

    def _refuse_test(self, *_: object) -> NoReturn:
        raise CompileError(
            f"{self.description} cannot be tested as a whole", "test its len(), or its bounds"
        )

    __bool__ = __eq__ = _refuse_test

    def __iter__(self) -> NoReturn:
        raise CompileError(
            "a range with run-time bounds has no fixed length, so it cannot be unrolled here",
            "loop over it with a plain `for` statement",
        )


def static_range(*bounds: int) -> tuple[int, ...]:
    """Like `range`, but the loop is unrolled and its variable is a compile-time int."""
    for bound in bounds:
        if isinstance(bound, Scalar):
            raise CompileError(
                f"pg.static_range needs compile-time bounds, but got {values.describe(bound)}",
                "use range, or pass the bound as an argument annotated pg.Const[int]",
            )
    steps = range(*bounds)
    require_unrollable(steps)
    return tuple(steps)


def require_unrollable(steps: range) -> None:
    if steps[limits.OPS :]:  # `len` would overflow on a huge range.
        raise CompileError(
            f"unrolling {steps} would pass the limit of {limits.OPS:,} ops",
            "use a `for` loop over range, which is not unrolled",
        )
