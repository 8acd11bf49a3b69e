"""A ring of buffers that TMA fills. Each slot has two mbarriers, `full` and `empty`.

    producer, for each turn:  wait for empty; tell full how many bytes to expect; start the copies
    consumers, for each turn: wait for full; wgmma; arrive at empty

An mbarrier's phase flips each time round the ring. The producer waits for the opposite one, which
a new mbarrier counts as having completed, so it passes straight through on its first round.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from mlir import ir
from mlir.dialects import llvm, nvvm, scf

from playground.backends.nvidia.tiles import dots, slices, tensors, tile_ir, tma
from playground.backends.nvidia.tiles.assign_layouts import warps_of
from playground.backends.nvidia.tiles.feeds import Feed
from playground.backends.nvidia.tiles.integers import WARPGROUP, Counter, Int, is_first, when
from playground.backends.nvidia.tiles.machine import Machine
from playground.backends.nvidia.tiles.tile_ir import users
from playground.ir import edit
from playground.ir.pass_manager import Facts
from playground.passes.insert_checks import DIVISIONS

_MOST_CONSUMER_WARPS = 16
_CLUSTER_SHARED = 7  # The address space that a TMA load names its destination in.
_SUSPEND_NANOSECONDS = 10_000_000


def obstacle(feed: Feed, machine: Machine) -> str | None:
    """Why a load that can be started early cannot be left to a producer warpgroup."""
    kernel, around = tile_ir.kernel_around(feed.load), list(tile_ir.ancestors(feed.load))
    if any(dots.method_of(op) != dots.WGMMA for op in feed.dots):
        return "its dot is not a wgmma"
    if warps_of(kernel) > _MOST_CONSUMER_WARPS:
        return "the block has no room for a producer warpgroup"
    if reason := tma.obstacle(feed.load, machine):
        return reason
    if any(map(tensors.writes, tensors.other_accesses(feed.load, kernel, machine))):
        return "the kernel may write to its array"
    control = [value for op in around for value in list(op.operands)[:3]]
    needed = slices.needed_for([*feed.load.operands, *control], kernel, machine)
    if needed is None or any(edit.name(op) == "scf.while" for op in around):
        return "a producer could not work out alone which tiles are wanted"
    loops = (op for op in tile_ir.block_ops(kernel) if edit.name(op) in tile_ir.LOOPS)
    if machine.checked and not all(map(slices.is_bounded, loops)):
        return (
            "Interrupt must be able to stop a loop whose length is not set by the arrays' sizes, "
            "unless checked=False"
        )
    return None


class _Barriers:
    def __init__(self, kernel: ir.OpView, name: str, stages: int, arrivals: int) -> None:
        self.stages = stages
        self.buffer = tile_ir.new_buffer(kernel, name, [stages], edit.integer_type(), ())
        self.buffer.owner.attributes["pg.arrivals"] = ir.IntegerAttr.get(
            edit.integer_type(), arrivals
        )

    def at(self, turn: Int) -> ir.Value:
        return tile_ir.slot_pointer(self.buffer, turn % self.stages)

    def wait(self, turn: Int, flip: int = 0) -> None:
        phase = turn // self.stages & 1 ^ flip
        patience = edit.integer(_SUSPEND_NANOSECONDS, 32)
        nvvm.mbarrier_try_wait_parity(self.at(turn), phase.value, patience)

    def release(self, turn: Int, test: Int | None = None) -> None:
        """One thread speaks for its warpgroup."""
        first = is_first(WARPGROUP - 1)
        with when(first if test is None or first is None else first & test):
            nvvm.mbarrier_arrive(None, self.at(turn))


def build(
    loop: ir.OpView, feeds: Sequence[Feed], stages: int, machine: Machine, facts: Facts
) -> str:
    kernel, body = tile_ir.kernel_around(loop), edit.body(loop)
    order = {op.operation: place for place, op in enumerate(body)}
    groups: dict[tuple[int, int], list[Feed]] = defaultdict(list)
    for feed in feeds:  # The loads for one dot share their barriers.
        places = [order[op.operation] for op in feed.dots]
        groups[min(places), max(places)].append(feed)
    # A check that fails makes a call, and the assembler lets no wgmma run on across a call.
    may_call = machine.checked and edit.find(loop, {"memref.subview", "func.call", *DIVISIONS})
    ops, overlapped = list(body), not may_call and _only_accumulates(loop, feeds)
    with ir.InsertionPoint.at_block_begin(body), feeds[0].write.location:
        turns = Counter(kernel, "turn")
        turn = turns.get()
        turns.set(turn + 1)
        slot = turn % stages
    for (first, last), group in sorted(groups.items()):
        title = "_".join(feed.title for feed in group)
        with edit.before(ops[first]):
            full = _Barriers(kernel, f"{title}_full", stages, 1)
            empty = _Barriers(kernel, f"{title}_empty", stages, warps_of(kernel) // 4)
            rings = [feed.into_ring(stages) for feed in group]
            _produce(group, rings, turn, full, empty, facts)
            full.wait(turn)
        with ir.InsertionPoint.after(ops[last]), group[0].write.location:
            if overlapped:
                _leave_in_flight(loop, ops[last], turns, turn, empty)
            else:
                empty.release(turn)
        for feed, ring in zip(group, rings, strict=True):
            tile_ir.mark(ring.owner, "pg.from_start")
            feed.read_from(ring, slot)
    return ", with one wgmma left in flight" * overlapped


def _produce(
    feeds: list[Feed],
    rings: list[ir.Value],
    turn: Int,
    full: _Barriers,
    empty: _Barriers,
    facts: Facts,
) -> None:
    """The region is for `specialize-warps` to move."""
    region = ir.Operation.create("scf.execute_region", regions=1)
    tile_ir.mark(region, "pg.producer")
    with ir.InsertionPoint(region.regions[0].blocks.append()):
        empty.wait(turn, flip=1)
        barrier, nbytes = full.at(turn), sum(tile_ir.nbytes_of(feed.buffer) for feed in feeds)
        nvvm.mbarrier_arrive_expect_tx(None, barrier, edit.integer(nbytes, 32))
        for feed, ring in zip(feeds, rings, strict=True):
            with feed.write.location if feed.load.location.is_a_name() else feed.load.location:
                tensor_map = tma.add_tensor_map(feed.load, facts)
                start = tile_ir.slot_pointer(ring, turn % full.stages)
                for place, corner in tma.boxes(feed.load, tma.coordinates(feed.load), start):
                    place = llvm.addrspacecast(llvm.PointerType.get(_CLUSTER_SHARED), place)
                    nvvm.cp_async_bulk_tensor_shared_cluster_global(
                        place, tensor_map, [k.value for k in corner], barrier, []
                    )
        scf.yield_([])


def _only_accumulates(loop: ir.OpView, feeds: Sequence[Feed]) -> bool:
    """Whether the loop is one dot on two rings, whose sum nothing looks at until the end."""
    found = edit.find(loop, {tile_ir.DOT, *tensors.ACCESSES})
    products = [op for op in found if edit.name(op) == tile_ir.DOT]
    own = sum(2 + len(feed.reads) for feed in feeds)
    if len(products) != 1 or len(found) != own + 1 or sum(len(f.reads) for f in feeds) != 2:
        return False
    before, after = products[0].operands[2], products[0].result
    end = edit.terminator(edit.body(loop))
    pairs = zip(list(edit.body(loop).arguments)[1:], end.operands, strict=True)
    return (before, after) in pairs and len(users(before)) == len(users(after)) == 1


def _leave_in_flight(
    loop: ir.OpView, dot: ir.OpView, turns: Counter, turn: Int, empty: _Barriers
) -> None:
    """Each turn waits only for the wgmma of the turn before, and frees that one's slot."""
    tile_ir.mark(dot, "pg.in_flight")
    start, stop = Int(loop.operands[0]), Int(loop.operands[1])
    empty.release(turn - 1, Int(edit.body(loop).arguments[0]).compare("ne", start))
    total = loop.results[next(iter(dot.result.uses)).operand_number]
    with ir.InsertionPoint.after(loop):
        done = tile_ir.reshape(total, total.type.shape, tile_ir.own_layout(dot))
        tile_ir.mark(done.owner, "pg.wait")
        total.replace_all_uses_except(done, done.owner.operation)
        empty.release(turns.get() - 1, start.compare("slt", stop))
