"""Barriers for some of a block's threads: mbarriers, and the numbered barriers of `bar.sync`.

An mbarrier is a u64 in shared memory. Its current *phase* ends once it has had all its arrivals,
and all the bytes that it was told to expect. The next phase then begins, with the same count.
"""

from __future__ import annotations

from mlir import ir
from mlir.dialects import nvvm

from playground import dtypes, limits
from playground.errors import CompileError
from playground.language.local_tensor import LocalTensor
from playground.language.nv import clusters, rules
from playground.language.nv.pointers import Pointer, require_pointer

_MOST = 2**20 - 1  # Of arrivals, and of bytes.
_SUSPEND_NANOSECONDS = 10_000_000  # How long a thread may sleep before it tests the phase again.
_BARRIER_IDS = 16


def mbarrier_address(mbarrier: object, name: str) -> ir.Value:
    place = require_pointer(mbarrier, LocalTensor, f"the mbarrier of {name}")
    if place.dtype is not dtypes.u64:
        raise CompileError(
            f"an mbarrier is a u64, but {name} is given {place.description}",
            "keep mbarriers in a buffer of their own, such as pg.shared(2, pg.u64)",
        )
    return place.checked_address(name, [1], dtypes.u64.itemsize)


def mbarrier_init(mbarrier: Pointer, count: object) -> None:
    """Start phase 0 of an mbarrier, each of whose phases needs `count` arrivals.

    One thread does this, and a `pg.barrier()` must come before any other uses the mbarrier. The
    fence that shows it to TMA is included.
    """
    rules.use(name := "nv.mbarrier_init", 90)
    address = mbarrier_address(mbarrier, name)
    nvvm.mbarrier_init(address, rules.word(rules.within(count, 1, _MOST, f"the count of {name}")))
    nvvm.fence_mbarrier_init()


def mbarrier_arrive(mbarrier: Pointer, rank: object = None) -> None:
    """Count this thread as one arrival, and go on.

    With a `rank`, it arrives at the same mbarrier in that block of the cluster.
    """
    rules.use(name := "nv.mbarrier_arrive", 90)
    address = mbarrier_address(mbarrier, name)
    if rank is not None:
        address = clusters.in_block(address, rank, name)
    nvvm.mbarrier_arrive(None, address)


def mbarrier_arrive_expect_tx(mbarrier: Pointer, nbytes: object) -> None:
    """Make this phase also wait for `nbytes` more bytes of TMA loads, and then arrive."""
    rules.use(name := "nv.mbarrier_arrive_expect_tx", 90)
    address = mbarrier_address(mbarrier, name)
    expected = rules.within(nbytes, 0, _MOST, f"the byte count of {name}")
    nvvm.mbarrier_arrive_expect_tx(None, address, rules.word(expected))


def mbarrier_wait(mbarrier: Pointer, parity: object) -> None:
    """Wait for the end of a phase, which is named by its number modulo 2.

    A new mbarrier is in phase 0, so a wait for parity 1 goes straight on.
    """
    rules.use(name := "nv.mbarrier_wait", 90)
    address = mbarrier_address(mbarrier, name)
    phase = rules.within(parity, 0, 1, f"the parity of {name}")
    nvvm.mbarrier_try_wait_parity(address, rules.word(phase), rules.word(_SUSPEND_NANOSECONDS))


def bar_sync(barrier: object, threads: int) -> None:
    """Wait until `threads` threads, in whole warps, have come to the barrier with this number.

    The numbers go from 1 to 15, since `pg.barrier()` uses 0.
    """
    rules.use(name := "nv.bar_sync", 70)
    number = rules.within(barrier, 1, _BARRIER_IDS - 1, f"the barrier's number in {name}")
    role = f"the number of threads of {name}"
    threads = rules.one_of(threads, range(1, limits.BLOCK_THREADS + 1), role)
    if threads % limits.WARP_SIZE:
        raise CompileError(f"{role} is {threads}", "count whole warps: pass a multiple of 32")
    nvvm.BarrierOp(None, barrierId=rules.word(number), numberOfThreads=rules.word(threads))
