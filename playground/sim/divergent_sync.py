"""Lets threads synchronize that are waiting at different instructions of one kind.

In PTX, two `bar.sync 0` are one barrier, and the lanes of a warp may come to a shuffle on both
sides of a branch. Such instructions have the same `sync_key`. Usually all threads come to the same
instruction, so this is only tried once nothing else can move.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from playground.sim import steps
from playground.sim.batch import Batch
from playground.sim.hardware import collectives
from playground.sim.lanes import Group
from playground.sim.program import Instruction


def run_complete(batch: Batch) -> Iterator[tuple[int, Group]]:
    """Run each op that all its threads have reached. Yields basic blocks, with who passed them."""
    by_key: dict[str, dict[int, Instruction]] = {}
    for number in sorted(batch.waiting):
        op = batch.sync_op(number)
        if key := op.attributes.get("sync_key"):
            by_key.setdefault(key, {})[number] = op
    for ops in by_key.values():
        if len(ops) > 1:
            yield from _run_as_one(batch, ops)


def _run_as_one(batch: Batch, ops: dict[int, Instruction]) -> Iterator[tuple[int, Group]]:
    everyone = None
    for number, op in ops.items():
        group: Group | None = batch.waiting[number]
        if group and op.attributes.get("aligned"):  # A warp must come to one op as a whole.
            group = group.split(collectives.warp_arrived(op, batch, group))[0]
        if group:
            operands = {k: group.values[each] for k, each in enumerate(op.operands)}
            everyone = Group(group.mask, operands).join(everyone)
    common = ops[min(ops)]
    if common.operands:
        common = replace(common, operands=list(range(len(common.operands))))
    passing = everyone and everyone.split(steps.SYNC_OPS[common.op](common, batch, everyone))[0]
    if not passing:
        return
    result = steps.HANDLERS[common.op](common, batch, passing)
    for number, op in ops.items():
        going, staying = batch.waiting.pop(number).split(passing.mask)
        if staying:
            batch.waiting[number] = staying
        if going:
            steps.assign(going.values, op.results, result)
            yield number, going
