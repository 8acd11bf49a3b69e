"""The error for a race: both threads, both lines, and where a barrier would go."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from playground import limits, status
from playground.display.templating import render
from playground.errors import KernelError, Quote
from playground.sim import diagnostics
from playground.sim.accesses import Access
from playground.sim.batch import Batch
from playground.sim.program import Instruction
from playground.status import Dim3

Advice = tuple[str, str]  # The reason for a race, and its fix.
# For each kind of asynchronous work, how to wait until it has finished.
_WAITS = {
    "cp.async": (
        "run cp.async.commit_group and a cp.async.wait_group that covers the copy, and then a "
        "barrier if other threads use the data"
    ),
    "TMA load": (
        "first wait on the load's mbarrier, with the parity of the phase that counts its bytes, "
        "and have expect_tx count all of them"
    ),
    "TMA store": (
        "have its thread run cp.async.bulk.commit_group and a cp.async.bulk.wait_group that covers "
        "it (`read` covers only shared memory), and then a barrier for other threads"
    ),
    "wgmma": (
        "free the slot only after a wgmma.wait_group that covers this wgmma, and wait for that "
        "before filling it again"
    ),
    **dict.fromkeys(
        ("tcgen05.mma", "tcgen05.cp"),
        "have its thread run tcgen05.commit after it, and first wait on that mbarrier, with the "
        "parity of the phase in which the commit arrives",
    ),
    "tcgen05.ld": "have its warp run tcgen05.wait::ld, and then a barrier for other warps",
    "tcgen05.st": "have its warp run tcgen05.wait::st, and then a barrier for other warps",
}
_FREE_IN_EVERY_BLOCK = (
    "a load into another block must wait until that block has finished with the slot too: have its "
    "readers arrive at an mbarrier of the loading block, or put nv.barrier_cluster() between them"
)


@dataclass(frozen=True)
class Party:
    """One of the two accesses of a race: who made it, what it did, and on which line."""

    name: str
    thread: Dim3
    block: Dim3
    verb: str
    quotes: tuple[Quote, ...]

    def lines(self) -> list[str]:
        if not self.quotes:
            return []
        place, *rest = self.quotes[0].marked()
        caller = f", called from line {self.quotes[-1].line}" if len(self.quotes) > 1 else ""
        return [f"  {self.name} {self.verb} it {place.strip().removesuffix(':')}{caller}:", *rest]


class RaceError(KernelError):
    """A KernelError of kind "race". A notebook shows it with a picture of `.accesses`."""

    def __init__(
        self,
        message: str,
        fix: str | None = None,
        element: str = "",
        accesses: tuple[Party, ...] = (),
    ) -> None:
        super().__init__(message, fix, kind="race")
        self.element, self.accesses = element, accesses
        if accesses:
            last = accesses[-1]
            self.quotes, self.thread, self.block = last.quotes, last.thread, last.block

    def __str__(self) -> str:
        lines = [line for party in self.accesses for line in party.lines()]
        return "\n".join([self.message, *lines, f"Fix: {self.fix}"])

    def _repr_html_(self) -> str:
        return render("sim/templates/race.html", error=self)


class Side(NamedTuple):
    """An access as the simulator knows it, before it is put into words as a `Party`."""

    instruction: Instruction
    lane: int
    writes: bool


def _party(batch: Batch, instruction: Instruction, who: int, verb: str) -> Party:
    geometry, unit = batch.simulation.geometry, instruction.attributes.get("unit")
    name = diagnostics.thread_text(geometry, who)
    if unit == "wgmma":
        warpgroup = who % limits.BLOCK_THREADS // instruction.attributes["team"]
        name = f"warpgroup {warpgroup} of {diagnostics.block_text(geometry, who)}"
    quotes = tuple(batch.simulation.code.quote(instruction))
    thread, block = status.coordinates(who, geometry.block, geometry.grid)
    return Party(f"a {unit} by {name}" if unit else name, thread, block, verb, quotes)


def _error(
    batch: Batch, element: str, first: Party, second: Party, reason: str, fix: str
) -> RaceError:
    if batch.simulation.code.is_tile and not _are_in_one_cluster(batch, first, second):
        fix = (
            "give each block its own tiles, by pg.block_id(), and let none read what another "
            "writes; or use atomics, or split the work into two launches"
        )
    message = (
        f"race on {element}: {first.name} {first.verb} it and {second.name} {second.verb} it; "
        f"{reason}"
    )
    return RaceError(message, batch.simulation.code.reworded(fix), element, (first, second))


def _unfinished(work: Instruction) -> Advice:
    unit = work.attributes["unit"]
    return f"no wait says that the earlier {unit} has finished by then", _WAITS[unit]


def _finished_for_one_thread(work: Instruction) -> Advice:
    reason = (
        f"the earlier {work.attributes['unit']} has been waited for, but a wait tells only the "
        "thread that runs it, and no barrier comes between that wait and this access"
    )
    return reason, "put a barrier after the wait, before any other thread uses the data"


def between(
    batch: Batch, element: str, earlier: Side, later: Side, advice: Advice | None
) -> RaceError:
    """The error for a race that involves asynchronous work, such as a copy or a wgmma.

    With no `advice`, it says that nothing waited for `earlier`.
    """
    first, second = (
        _party(batch, instruction, int(batch.who[lane]), "writes" if writes else "reads")
        for instruction, lane, writes in (earlier, later)
    )
    reason, fix = advice or _unfinished(earlier.instruction)
    if first.block != second.block and later.instruction.attributes.get("unit") == "TMA load":
        fix = _FREE_IN_EVERY_BLOCK
    elif first.block != second.block and advice:
        fix += "; between blocks, that must be nv.barrier_cluster() or an mbarrier"
    return _error(batch, element, first, second, reason, fix)


def race(
    access: Access,
    position: int,
    within: int,
    serial: int,
    time: int,
    crowded: bool,
    under_way: bool,
) -> RaceError:
    """The error for lane `position` of `access`, which races with thread `serial` at `time`.

    `crowded` says that several lanes of this access write to one element, and `under_way` that
    nothing has yet waited for an asynchronous write to it.
    """
    simulation = access.batch.simulation
    earlier, later = simulation.history[time], access.instruction
    threads = simulation.who(serial), int(access.batch.who[access.lanes[position]])
    if time == simulation.time:
        threads = min(threads), max(threads)
    first, second = (
        _party(access.batch, instruction, who, diagnostics.verb(instruction))
        for who, instruction in zip(threads, (earlier, later), strict=True)
    )
    if first.block != second.block:
        reason = "they are in different blocks, which run in any order"
    elif threads[0] // limits.WARP_SIZE != threads[1] // limits.WARP_SIZE:
        reason = "they are in different warps, with no barrier between them"
    else:
        reason = "no barrier is between them, and the lanes of a warp need not keep in step"
    element = diagnostics.element_text(access, position, within)
    same_block = first.block == second.block
    first_line, second_line = _lines(earlier, later)
    if same_block and earlier.attributes.get("unit") in ("cp.async", "TMA store"):
        if first.verb == "writes" and time < simulation.time and not under_way:
            reason, fix = _finished_for_one_thread(earlier)
        else:
            reason, fix = _unfinished(earlier)
    elif simulation.code.is_tile and same_block and _are_one_scatter(earlier, later):
        fix = "make the indices of one scatter differ, or combine the values with an atomic"
    elif crowded and first_line == second_line:
        fix = (
            "many threads write this one element: give each its own, let one thread do it, or "
            "combine their values with an atomic such as pg.atomic_add"
        )
    elif not same_block and _are_in_one_cluster(access.batch, first, second):
        reason = "they are in different blocks of a cluster, with no cluster barrier between them"
        fix = "put nv.barrier_cluster() between them; pg.barrier() orders only one block"
    elif not same_block:
        fix = (
            "pg.barrier() cannot order blocks: if the element is meant for one thread, correct the "
            "indices; if not, write to another array than the one that is read, use atomics for "
            "both accesses, or split the work into two launches"
        )
    else:
        fix = _where_a_barrier_goes(earlier, later)
    return _error(access.batch, element, first, second, reason, fix)


def _are_in_one_cluster(batch: Batch, first: Party, second: Party) -> bool:
    axes = zip(first.block, second.block, batch.simulation.geometry.cluster, strict=True)
    return all(a // side == b // side for a, b, side in axes)


def _are_one_scatter(earlier: Instruction, later: Instruction) -> bool:
    both_write = diagnostics.verb(earlier) == diagnostics.verb(later)
    return both_write and earlier.spans == later.spans and not later.attributes.get("unit")


def _lines(earlier: Instruction, later: Instruction) -> tuple[int, int]:
    """The two lines, in the outermost function in which they differ."""
    pairs = [(a.line, b.line) for a, b in zip(earlier.spans[::-1], later.spans[::-1], strict=False)]
    return next((pair for pair in pairs if pair[0] != pair[1]), pairs[-1] if pairs else (0, 0))


def _where_a_barrier_goes(earlier: Instruction, later: Instruction) -> str:
    first, second = _lines(earlier, later)
    everyone = "where every thread of the block reaches it"
    if later.position <= earlier.position or second < first:  # The loop may have been unrolled.
        return f"put pg.barrier() after line {first}, before the loop's next iteration, {everyone}"
    if first == second:
        return (
            f"split line {first}: read into a variable, call pg.barrier() outside any `if`, and "
            "then write; if blocks share the array, write to a second one"
        )
    return f"put pg.barrier() between line {first} and line {second}, {everyone}"
