"""Turns each instruction into a Python function that runs it for a group of threads."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np

from playground.sim import (
    atomics,
    barriers,
    c_library,
    memory,
    memory_ops,
    operations,
    recursion,
    warps,
)
from playground.sim.batch import Batch
from playground.sim.hardware import accumulators, handlers
from playground.sim.hardware.handlers import Handler, do_nothing
from playground.sim.lanes import Group
from playground.sim.program import Instruction, Program
from playground.sim.values import Value

Step = Callable[[Batch, Group], None]

_WARP_OPS: dict[str, Handler] = {
    "nvvm.shfl.sync": warps.shuffle,
    "nvvm.vote.sync": warps.vote,
    "nvvm.match.sync": warps.match,
    "nvvm.redux.sync": warps.reduce,
    "nvvm.bar.warp.sync": warps.barrier,
}
# The ops at which threads wait for each other, each with the function that says who may go on.
SYNC_OPS: dict[str, Handler] = {
    "nvvm.barrier0": barriers.may_pass,
    **dict.fromkeys(_WARP_OPS, warps.may_pass),
    **handlers.SYNC_OPS,
}
SPECIAL_REGISTER = "nvvm.read.ptx.sreg."
SPECIAL_REGISTERS = {
    *(f"{name}.{axis}" for name in ("tid", "ntid", "ctaid", "nctaid") for axis in "xyz"),
    *(f"lanemask.{order}" for order in ("eq", "lt", "le", "gt", "ge")),
    *("laneid", "warpid", "warpsize"),
}
_TICKS_PER_READ = 1000


def _copy(instruction: Instruction, batch: Batch, group: Group) -> Value:
    values = group.operands(instruction)
    return values[0] if len(values) == 1 else values


def _clock(instruction: Instruction, batch: Batch, group: Group) -> Value:
    """The clock advances only when it is read. To a spin loop, that is a change of memory."""
    simulation, attributes = batch.simulation, instruction.attributes
    simulation.clock += _TICKS_PER_READ
    simulation.changes += 1
    ticks = np.int64(simulation.clock >> attributes["shift"])
    return ticks if attributes["type"] == "u64" else ticks.astype(np.int32)


HANDLERS: dict[str, Handler] = {
    "copy": _copy,
    "enter": lambda each, batch, group: batch.spin_detectors.pop(each.attributes["target"], None),
    "llvm.load": memory_ops.load,
    "llvm.store": memory_ops.store,
    "llvm.alloca": lambda each, batch, group: batch.open_registers(each),
    "llvm.mlir.addressof": lambda each, batch, group: np.int64(memory.SHARED_POOL),
    "nvvm.barrier0": barriers.barrier,
    **_WARP_OPS,
    "activemask": lambda each, batch, group: warps.ballot(group.mask),
    "clock": _clock,
    "shared_bytes": lambda each, batch, group: np.int32(batch.pool.end - each.attributes["less"]),
    "save": recursion.save,
    "restore": recursion.restore,
    "vprintf": c_library.printf,
    "__assertfail": c_library.fail_assertion,
    "trap": c_library.trap,
    # Every write is seen at once here, so a fence has nothing to do.
    **dict.fromkeys(["llvm.fence", "nvvm.memory.barrier"], do_nothing),
    **dict.fromkeys(["llvm.intr.assume", "nvvm.nanosleep", "nvvm.pmevent"], do_nothing),
    "fail": lambda each, batch, group: batch.simulation.fail(each, group, batch.who),
    "failing": lambda each, batch, group: batch.simulation.note_failure(),
    "emit": lambda each, batch, group: batch.simulation.emit(each, group, batch.who),
    "claim": lambda each, batch, group: batch.simulation.claim(each, group, batch.who),
    "poll": do_nothing,  # The scheduler looks for a failure whenever a loop repeats.
    **handlers.HANDLERS,
}


def _handler(instruction: Instruction) -> Handler | None:
    op, attributes = instruction.op, instruction.attributes
    if instruction.function:
        return None
    if "atomic" in attributes:
        return memory_ops.atomic if attributes["atomic"] in (*atomics.UPDATES, "load") else None
    if "buffer" in attributes:
        return lambda each, batch, group: batch.open_buffer(each, group.values[each.operands[1]])
    if "constants" in attributes:
        return lambda each, batch, group: batch.open_constants(each)
    if (name := op.removeprefix(SPECIAL_REGISTER)) in SPECIAL_REGISTERS:
        return lambda each, batch, group: batch.special_register(name)
    return HANDLERS.get(op)


def can_run(instruction: Instruction) -> bool:
    known = instruction.op == "nvvm.exit" or _handler(instruction) or operations.find(instruction)
    return bool(known)


def assign(values: dict[int, Value], results: list[int], result: Value) -> None:
    if len(results) == 1:
        values[results[0]] = result
    elif results:
        values.update(zip(results, result, strict=True))


def step_of(instruction: Instruction, carried: Collection[int] = ()) -> Step:
    """The `carried` values have tickets (hardware/accumulators.py), which die with them."""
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
        assign(values, results, result)
        for number in dead:
            values.pop(number, None)

    return step


@dataclass(frozen=True)
class Block:
    """A basic block that is ready to run. Its `gate`, if any, gives the lanes that may enter."""

    instructions: list[Instruction]
    steps: list[Step]
    gate: Callable[[Batch, Group], Value] | None


def prepare(program: Program) -> list[Block]:
    blocks, carried = [], accumulators.carriers(program)
    for instructions in program.blocks:
        first = instructions[0]
        gate = functools.partial(SYNC_OPS[first.op], first) if first.op in SYNC_OPS else None
        steps: list[Step] = []
        for each in instructions[:-1]:
            if carried and (watch := accumulators.watcher(each, carried)):
                steps.append(watch)
            steps.append(step_of(each, carried))
        blocks.append(Block(instructions, steps, gate))
    return blocks
