"""Puts the linker's blocks into the form that the engine runs.

The engine always runs the earliest block that has threads, so the order decides where they
reconverge. Each loop gets one last block, its *latch*, on every path back to its head.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from playground import limits
from playground.ptx import flow
from playground.ptx.syntax import Module, Register
from playground.sim import spins
from playground.sim.isa import operands
from playground.sim.loader.bodies import bookkeeping
from playground.sim.program import Instruction
from playground.sim.values import Value

Block = list[Instruction]
_POISON = -0x3232_3232_3232_3233  # What a register holds before it is written: 0xCD in every byte.


@dataclass
class _Loop:
    """The positions of its head and its latch. All that is between them is in it."""

    head: int
    latch: int


def schedule(module: Module, blocks: list[Block], numbers: dict[Hashable, int]) -> list[Block]:
    try:
        items = flow.nest([_targets(block) for block in blocks])
    except flow.TooDeep as error:
        line = blocks[error.args[0]][0].attributes["ptx_line"]
        message = f"loops are nested more than {limits.PTX_NESTING} deep"
        raise module.error(line, message, "give the kernel simpler control flow") from None
    order: list[int] = []
    loops: list[_Loop] = []
    _flatten(items, blocks, order, loops)
    positions = {number: position for position, number in enumerate(order)}
    ordered = [blocks[number] for number in order]
    for block in ordered:
        attributes = block[-1].attributes
        attributes["targets"] = [positions[each] for each in attributes["targets"]]
        if block[-1].op in ("jump", "repeat"):
            attributes["target"] = attributes["targets"][0]

    live = _Liveness(ordered)
    watched: list[_Loop] = []
    for loop in loops:  # Inner loops come first.
        latch = ordered[loop.latch]
        body = [each for block in ordered[loop.head : loop.latch] for each in block]
        written = {number for each in body for number in each.results}
        carried = [number for number in live.on_entry(loop.head) if number in written]
        spins.mark(latch[-1], carried, [each for each in body if "status" not in each.attributes])
        # A loop that is entered again must not be compared with how it went last time.
        for inner in reversed(watched):
            if inner.head < loop.head:
                break
            latch.insert(0, bookkeeping(latch[-1], "enter", target=inner.head))
        if "yield_after" in latch[-1].attributes:
            watched.append(loop)
    live.mark_deaths()
    _poison_registers(ordered[0], list(live.on_entry(0)), numbers)
    for position, instruction in enumerate(each for block in ordered for each in block):
        instruction.position = position
    return ordered


def _targets(block: Block) -> list[int]:
    return list(block[-1].attributes["targets"])


def _flatten(
    items: list[int | flow.Loop], blocks: list[Block], order: list[int], loops: list[_Loop]
) -> None:
    for item in items:
        if isinstance(item, int):
            order.append(item)
            continue
        first = len(order)
        _flatten(item.items, blocks, order, loops)
        ends = [blocks[k][-1] for k in order[first:] if item.head in _targets(blocks[k])]
        for end in ends:
            targets = end.attributes["targets"]
            targets[:] = [len(blocks) if each == item.head else each for each in targets]
        loops.append(_Loop(first, len(order)))
        order.append(len(blocks))
        blocks.append([bookkeeping(ends[-1], "repeat", targets=[item.head], polls=False)])


class _Liveness:
    """Only values that cross from one block to another get a bit in the sets of `flow`."""

    def __init__(self, blocks: list[Block]) -> None:
        self._blocks, self._graph = blocks, [_targets(block) for block in blocks]
        reads, writes = [], []
        for block in blocks:
            read, written = set[int](), set[int]()
            for each in block:
                read.update(number for number in each.operands if number not in written)
                written.update(each.results)
            reads.append(read)
            writes.append(written)
        self._numbers = sorted(set[int]().union(*reads))
        self._bits = {number: bit for bit, number in enumerate(self._numbers)}
        as_bits = [[self._set_of(each) for each in sets] for sets in (reads, writes)]
        self._live = flow.live_on_entry(self._graph, *as_bits)

    def _set_of(self, numbers: Iterable[int]) -> int:
        return sum(1 << self._bits[number] for number in numbers if number in self._bits)

    def _members(self, bits: int) -> Iterator[int]:
        while bits:
            lowest = bits & -bits
            yield self._numbers[lowest.bit_length() - 1]
            bits ^= lowest

    def on_entry(self, block: int) -> Iterator[int]:
        return self._members(self._live[block])

    def mark_deaths(self) -> None:
        """A value dies after its last use, or on a branch to the side that does not need it."""
        arriving = [0] * len(self._blocks)
        for block, successors in zip(self._blocks, self._graph, strict=True):
            leaving = self._set_of(set(block[-1].operands))
            for successor in successors:
                leaving |= self._live[successor]
            for successor in successors:
                arriving[successor] |= leaving
            named = {number for each in block for number in (*each.operands, *each.results)}
            wanted = {n for n in named if n in self._bits and leaving >> self._bits[n] & 1}
            wanted.update(block[-1].operands)
            for each in reversed(block[:-1]):
                each.dead = list({*each.operands, *each.results} - wanted)
                wanted.difference_update(each.results)
                wanted.update(each.operands)
        for number, block in enumerate(self._blocks):
            unwanted = arriving[number] & ~self._live[number]
            if unwanted and self._graph[number]:
                block.insert(0, bookkeeping(block[0], "copy"))
                block[0].dead = list(self._members(unwanted))


def _poison_registers(entry: Block, unwritten: list[int], numbers: dict[Hashable, int]) -> None:
    """Some path may read these registers before it writes them, as under a guard."""
    if not unwritten:
        return
    keys, values = list(numbers), list[Value]()
    for number in unwritten:
        key = keys[number]
        type_ = key.type if isinstance(key, Register) else "b64"
        values.append(np.int64(_POISON).astype(operands.held_as(type_)))
    entry.insert(0, bookkeeping(entry[0], "arith.constant"))
    entry[0].results = unwritten
    entry[0].function = lambda: values if len(values) > 1 else values[0]
