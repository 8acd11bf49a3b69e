"""What the lanes of a warp do together, as the PTX ISA defines it: shuffles, votes and barriers.

The first operand of each is a mask of the lanes that take part.
"""

from __future__ import annotations

from functools import partial

import numpy as np

from playground.errors import KernelError
from playground.limits import WARP_SIZE
from playground.sim import diagnostics
from playground.sim.atomics import UFUNCS
from playground.sim.batch import Batch
from playground.sim.lanes import Group
from playground.sim.program import Instruction
from playground.sim.values import Ints, Mask, Value, raw


def ballot(mask: Mask) -> Value:
    """For each lane, an i32 with a bit for each lane of its warp that is in `mask`."""
    return np.packbits(mask, bitorder="little").view("<i4").repeat(WARP_SIZE)


def may_pass(instruction: Instruction, batch: Batch, group: Group) -> Value:
    """The lanes that have nobody left to wait for. Threads that have ended are not waited for."""
    members = group.values[instruction.operands[0]]
    outside_mask = group.mask & (members >> batch.lane_ids & 1 == 0)
    if outside_mask.any():
        lane, name = int(outside_mask.argmax()), diagnostics.SYNC_OP_NAMES[instruction.op]
        what = f"reaches this {name}, but its lane, {batch.lane_ids[lane]}, is not in the mask"
        fix = "name every lane that reaches it"
        raise diagnostics.misuse("barrier", batch, instruction, lane, what, fix)
    missing = batch.running & ~group.mask
    return members & ballot(missing) == 0 if missing.any() else np.True_


def _note_exchange(instruction: Instruction, batch: Batch, group: Group) -> None:
    """On a GPU, a read before a shuffle or a vote cannot race with its lanes' writes after it.

    Cooperative groups rely on that. The ISA does not promise it, so our own kernels may not.
    """
    if not instruction.attributes.get("orders"):
        return
    if batch.last_exchange is None:
        batch.last_exchange = np.zeros((2, batch.size), np.int32)
    np.copyto(batch.last_exchange[0], batch.simulation.tick(), where=group.mask)
    np.copyto(batch.last_exchange[1], group.values[instruction.operands[0]], where=group.mask)


def shuffle(instruction: Instruction, batch: Batch, group: Group) -> Value:
    members, value, b, c = group.operands(instruction)
    _note_exchange(instruction, batch, group)
    lane, b, segment = batch.lane_ids, b & 31, c >> 8 & 31
    first = lane & segment
    limit = first | c & 31 & ~segment
    kind = instruction.attributes["kind"]
    if kind == "up":
        source = lane - b
        valid = source >= limit
    elif kind == "idx":
        source = first | b & ~segment
        valid = source <= limit
    else:
        source = lane + b if kind == "down" else lane ^ b
        valid = source <= limit
    source = np.where(valid, source, lane)
    sources = np.arange(batch.size) - lane + source
    absent = group.mask & ~(group.mask[sources] & (members >> source & 1 != 0))
    if batch.recorder and instruction.attributes.get("orders"):
        batch.recorder.shuffle(group.lanes, sources[group.lanes])
    result = value[sources] if value.ndim else value
    if absent.any() and not batch.simulation.failure:
        reader = int(absent.argmax())
        error = partial(_absent_lane, batch, instruction, reader, int(sources[reader]))
        if batch.simulation.poison is None:
            raise error()
        pattern = batch.simulation.poison.read_by(instruction, error)
        result = np.where(absent, pattern[:4].view(result.dtype), result)
    return (result, valid) if instruction.attributes["with_validity"] else result


def _absent_lane(batch: Batch, shuffle: Instruction, reader: int, source: int) -> KernelError:
    if not batch.exists[source]:
        why = f"does not exist, as the block has {np.prod(batch.simulation.geometry.block)} threads"
        fix = f"launch blocks of a multiple of {WARP_SIZE} threads"
    else:
        why = "is not taking part in it" if batch.expected[source] else "has returned"
        fix = "have the whole warp shuffle, with a neutral value such as 0 in the idle lanes"
    what = f"shuffles from lane {batch.lane_ids[source]}, which {why}"
    return diagnostics.misuse("barrier", batch, shuffle, reader, what, fix)


def vote(instruction: Instruction, batch: Batch, group: Group) -> Value:
    members, condition = group.operands(instruction)
    _note_exchange(instruction, batch, group)
    yes_votes = ballot(group.mask & condition) & members
    kind = instruction.attributes["kind"]
    if kind in ("ballot", "any"):
        return yes_votes if kind == "ballot" else yes_votes != 0
    unanimous = yes_votes == ballot(group.mask) & members
    return unanimous if kind == "all" else unanimous | (yes_votes == 0)


def _peers(instruction: Instruction, batch: Batch, group: Group) -> tuple[Mask, Value]:
    """For each lane, a row with the lanes of its warp that take part, and a row of their values."""
    members, value = group.operands(instruction)
    _note_exchange(instruction, batch, group)
    present = np.broadcast_to(members & ballot(group.mask), batch.size)
    rows = np.broadcast_to(value, batch.size).reshape(-1, WARP_SIZE).repeat(WARP_SIZE, axis=0)
    return present[:, None] >> np.arange(WARP_SIZE, dtype=np.int32) & 1 != 0, rows


def match(instruction: Instruction, batch: Batch, group: Group) -> Value:
    peers, rows = _peers(instruction, batch, group)
    alike = peers & (rows == np.reshape(group.values[instruction.operands[1]], (-1, 1)))
    masks = np.packbits(alike, axis=1, bitorder="little").view("<i4")[:, 0]
    unanimous = (alike == peers).all(axis=1)
    if instruction.attributes["kind"] == "all":
        masks = np.where(unanimous, masks, 0)
    return masks if instruction.attributes.get("only_mask") else (masks, unanimous)


def reduce(instruction: Instruction, batch: Batch, group: Group) -> Value:
    peers, rows = _peers(instruction, batch, group)
    rows = rows if instruction.attributes["is_signed"] else raw(rows)
    kind, ends = instruction.attributes["kind"], np.iinfo(rows.dtype)
    initial = {"min": ends.max, "and": ends.max, "max": ends.min}.get(kind, 0)
    total = UFUNCS[kind].reduce(rows, axis=1, dtype=rows.dtype, where=peers, initial=initial)
    return total.view(np.int32)


def _last_warp_barrier(batch: Batch) -> Value:
    if batch.last_warp_barrier is None:
        batch.last_warp_barrier = np.zeros((batch.size, WARP_SIZE), np.int32)
    return batch.last_warp_barrier


def converge(batch: Batch, lanes: Ints) -> None:
    """These whole warps have made one access together, so it is over for every lane at once."""
    _last_warp_barrier(batch)[lanes] = batch.simulation.tick()
    if batch.needs_clocks:
        batch.clocks.converge(lanes)


def barrier(instruction: Instruction, batch: Batch, group: Group) -> None:
    """`bar.warp.sync`. Unlike a shuffle or a vote, it orders writes before later reads."""
    known, lanes = _last_warp_barrier(batch), group.lanes
    members = group.pick(group.values[instruction.operands[0]])
    now = batch.simulation.tick()
    for mask in np.unique(members):
        some = lanes[members == mask]
        if batch.needs_clocks:
            batch.clocks.warp_barrier(some)
        met = mask >> np.arange(WARP_SIZE, dtype=np.int32) & 1 != 0
        if met.all():
            known[some] = now
            continue
        # Each lane also learns what the others had learnt from lanes that are not here.
        _, starts, warps = np.unique(some // WARP_SIZE, return_index=True, return_inverse=True)
        known[some] = np.where(met, now, np.maximum.reduceat(known[some], starts)[warps])
    if batch.recorder:
        batch.recorder.warp_barrier(lanes, members)
