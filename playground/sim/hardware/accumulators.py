"""Finds a wgmma's result being used before a wait has covered that wgmma.

This is a scoreboard. Each value that may hold an accumulator has a *ticket* of the same shape, kept
under the number `~number`. Each element of it is the time of the wgmma that writes that element, or
0. An op that only moves registers moves their tickets too. Any other op has its tickets checked.

A PTX register can be written again, and then its ticket is that of the new value.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from playground.sim import operations, race_error
from playground.sim.batch import Batch
from playground.sim.hardware.commit_groups import CommitGroups
from playground.sim.lanes import Group
from playground.sim.program import Instruction, Program
from playground.sim.values import Ints, Value, blend

_WGMMA = "nvvm.wgmma.mma_async"
_NO_TICKET = np.int32(0)
# For each op that moves registers, how many of its operands are moved. The rest are positions.
_MOVES: dict[str, int | None] = {
    **dict.fromkeys(("llvm.extractvalue", "llvm.insertvalue", "asm.identity", "copy")),
    **dict.fromkeys(("vector.from_elements", "vector.to_elements", "vector.broadcast")),
    **dict.fromkeys(("vector.shuffle", "llvm.shufflevector", "vector.interleave")),
    **dict.fromkeys(("vector.extract_strided_slice", "vector.insert_strided_slice")),
    "vector.deinterleave": None,
    "vector.extract": 1,
    "vector.insert": 2,
    "llvm.insertelement": 2,
}


class Wgmmas:
    """The wgmma of a batch. Each is named by the time at which it was issued."""

    def __init__(self, batch: Batch) -> None:
        self.pending: CommitGroups[tuple[int, Ints]] = CommitGroups(batch)  # With their lanes.
        self.last_finished = np.zeros(batch.size, np.int64)  # The latest that a lane waited for.
        self.has_fenced = np.zeros(batch.size, np.bool_)  # Whether a lane has run wgmma.fence.


def _is_move(instruction: Instruction) -> bool:
    attributes = instruction.attributes
    return instruction.op in _MOVES or "same_shape" in attributes or "moves" in attributes


def carriers(program: Program) -> set[int]:
    """The values that may hold a wgmma's result."""
    wanted = [k for each in program.instructions() if each.op == _WGMMA for k in each.results]
    reaches: dict[int, list[int]] = {}
    for each in filter(_is_move, program.instructions() if wanted else ()):
        for k, operand in enumerate(each.operands):
            results = each.results[k : k + 1] if each.op == "copy" else each.results
            reaches.setdefault(operand, []).extend(results)
    found: set[int] = set()
    while wanted:
        found.add(number := wanted.pop())
        wanted += reaches.pop(number, ())
    return found


def issue_tickets(wgmma: Instruction, group: Group, count: int, time: int) -> None:
    ticket = _NO_TICKET if wgmma.attributes.get("serialized") else np.int32(time)
    if len(wgmma.results) == 1:
        group.values[~wgmma.results[0]] = (ticket,) * count
    else:
        group.values.update({~number: ticket for number in wgmma.results})


def _blank(value: Value) -> Value:
    if isinstance(value, tuple):
        return tuple(map(_blank, value))
    return np.zeros((len(value), 1), np.int32) if value.ndim == 2 else _NO_TICKET


def watcher(instruction: Instruction, carried: set[int]) -> Callable[[Batch, Group], None] | None:
    """What must run before this instruction to move or check its tickets, if anything."""
    operands, written = instruction.operands, carried.intersection(instruction.results)
    is_move = _is_move(instruction)
    if is_move and not instruction.function:
        return _mover(instruction, carried) if written else None
    if instruction.op == _WGMMA:  # It may go on adding to an accumulator, but not multiply one.
        statements = instruction.attributes["statements"]
        operands, written = [operands[k] for each in statements for k in each["a"]], set()
    # Under a guard, a PTX instruction's operands begin with the guard and its old results.
    runs_if = instruction.attributes.get("runs_if")
    if runs_if is not None:
        operands = operands[1 + len(instruction.results) :]
    used = [number for number in operands if number in carried]

    def watch(batch: Batch, group: Group) -> None:
        values = group.values
        tickets, new = [values.get(~number, _NO_TICKET) for number in used], _NO_TICKET
        if is_move:
            new = functools.reduce(np.maximum, tickets, new)
        else:
            for ticket in tickets:
                _require_finished(instruction, batch, group, ticket)
        for number in written:
            if runs_if is None:
                values[~number] = new
            else:
                runs = values[instruction.operands[0]] == runs_if
                values[~number] = blend(runs, new, values.get(~number, _NO_TICKET))

    return watch if used or written else None


def _mover(instruction: Instruction, carried: set[int]) -> Callable[[Batch, Group], None]:
    moved = instruction.operands[: _MOVES.get(instruction.op)]
    positions, results = instruction.operands[len(moved) :], instruction.results
    function = None if "same_shape" in instruction.attributes else operations.find(instruction)
    if instruction.op == "copy":
        moved = [old for new, old in zip(results, moved, strict=True) if new in carried]
        results = [new for new in results if new in carried]

    def move(batch: Batch, group: Group) -> None:
        values = group.values
        tickets = [values[~k] if ~k in values else _blank(values[k]) for k in moved]
        if function:
            made = function(*tickets, *(values[number] for number in positions))
            tickets = [made] if len(results) == 1 else made
        values.update(zip((~number for number in results), tickets, strict=True))

    return move


def _require_finished(user: Instruction, batch: Batch, group: Group, ticket: Value) -> None:
    if isinstance(ticket, tuple):
        for each in ticket:
            _require_finished(user, batch, group, each)
        return
    latest = ticket.max(axis=0) if ticket.ndim == 2 else ticket
    early = (latest > batch.state(Wgmmas).last_finished) & group.mask
    if early.any():
        lane = int(early.argmax())
        wgmma = batch.simulation.history[int(np.broadcast_to(latest, batch.size)[lane])]
        sides = race_error.Side(wgmma, lane, True), race_error.Side(user, lane, False)
        fix = "run wgmma.commit_group, and a wgmma.wait_group that covers it, before this use"
        advice = "no wait has covered the wgmma yet", fix
        raise race_error.between(batch, "an accumulator", *sides, advice)
