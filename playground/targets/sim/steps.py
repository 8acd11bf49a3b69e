"""Turns each instruction into a Python function that runs it for a group of threads."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from playground.language import hooks
from playground.targets.sim import accesses, atomics, barriers, memory, operations, warps
from playground.targets.sim.hardware import accumulators, handlers
from playground.targets.sim.hardware.handlers import Handler
from playground.targets.sim.lanes import Group
from playground.targets.sim.program import Instruction, Program
from playground.targets.sim.values import Value

if TYPE_CHECKING:
    from playground.targets.sim.batch import Batch

Step = Callable[["Batch", Group], None]

# The ops at which threads wait, each with the test of who may go on.
MEETINGS: dict[str, Handler] = {
    "nvvm.barrier0": barriers.may_pass,
    "nvvm.shfl.sync": warps.may_pass,
    "nvvm.vote.sync": warps.may_pass,
    "nvvm.bar.warp.sync": warps.may_pass,
    **handlers.MEETINGS,
}
_SPECIAL_REGISTER = "nvvm.read.ptx.sreg."
_SPECIAL_REGISTERS = {
    *(f"{name}.{axis}" for name in ("tid", "ntid", "ctaid", "nctaid") for axis in "xyz"),
    *(f"lanemask.{order}" for order in ("eq", "lt", "le", "gt", "ge")),
    *("laneid", "warpid", "warpsize"),
}


def _nothing(instruction: Instruction, batch: Batch, group: Group) -> None:
    """Every write is seen at once here, so a fence has nothing to do."""


def _copy(instruction: Instruction, batch: Batch, group: Group) -> Value:
    values = [group.values[number] for number in instruction.operands]
    return values[0] if len(values) == 1 else values


_HANDLERS: dict[str, Handler] = {
    "copy": _copy,
    "enter": lambda each, batch, group: batch.watches.pop(each.attributes["target"], None),
    "llvm.load": accesses.load,
    "llvm.store": accesses.store,
    "llvm.alloca": lambda each, batch, group: batch.open_registers(each),
    "llvm.mlir.addressof": lambda each, batch, group: np.int64(memory.SHARED_POOL),
    "nvvm.barrier0": barriers.barrier,
    "nvvm.shfl.sync": warps.shuffle,
    "nvvm.vote.sync": warps.vote,
    "nvvm.bar.warp.sync": warps.barrier,
    **dict.fromkeys(["llvm.fence", "nvvm.memory.barrier", "nvvm.nanosleep"], _nothing),
    "llvm.intr.assume": _nothing,
    hooks.FAIL: lambda each, batch, group: batch.simulation.fail(each, batch, group),
    hooks.EMIT: lambda each, batch, group: batch.simulation.emit(each, batch, group),
    hooks.CLAIM: lambda each, batch, group: batch.simulation.claim(each, batch, group),
    hooks.POLL: _nothing,  # The batch looks for a failure whenever a loop goes round.
    **handlers.HANDLERS,
}


def _handler(instruction: Instruction) -> Handler | None:
    op, attributes = instruction.op, instruction.attributes
    if "atomic" in attributes:
        return accesses.atomic if attributes["atomic"] in (*atomics.UPDATES, "load") else None
    if "buffer" in attributes:
        return lambda each, batch, group: batch.open_buffer(each, group.values[each.operands[1]])
    if (name := op.removeprefix(_SPECIAL_REGISTER)) in _SPECIAL_REGISTERS:
        return lambda each, batch, group: batch.special_register(name)
    return _HANDLERS.get(op)


def can_run(instruction: Instruction) -> bool:
    known = instruction.op == "nvvm.exit" or _handler(instruction) or operations.find(instruction)
    return bool(known)


def _step(instruction: Instruction, carried: set[int]) -> Step:
    results, operands = instruction.results, instruction.operands
    dead = instruction.dead + [~number for number in instruction.dead if number in carried]
    handler = _handler(instruction)
    function = None if handler else operations.find(instruction)

    def step(batch: Batch, group: Group) -> None:
        values = group.values
        if function:
            result = function(*[values[number] for number in operands])
        elif handler:
            result = handler(instruction, batch, group)
        if len(results) == 1:
            values[results[0]] = result
        elif results:
            values.update(zip(results, result, strict=True))
        for number in dead:
            values.pop(number, None)

    return step


@dataclass(frozen=True)
class Block:
    """A basic block that is ready to run. If it has a `gate`, only those it names may enter."""

    instructions: list[Instruction]
    steps: list[Step]
    gate: Callable[[Batch, Group], Value] | None


def prepare(program: Program) -> list[Block]:
    blocks, carried = [], accumulators.carriers(program)
    for instructions in program.blocks:
        first = instructions[0]
        gate = functools.partial(MEETINGS[first.op], first) if first.op in MEETINGS else None
        steps: list[Step] = []
        for each in instructions[:-1]:
            if carried and (watch := accumulators.watcher(each, carried)):
                steps.append(watch)
            steps.append(_step(each, carried))
        blocks.append(Block(instructions, steps, gate))
    return blocks
