"""Marks where our own compiler's PTX reports to the host, or polls for the order to stop.

Those atomics neither release nor acquire. And a spin loop that counts its iterations until the next
poll is still a spin loop. The engine is also told when a check fails, since whatever goes wrong
after that may be only its effect.
"""

from __future__ import annotations

from playground.sim.loader.bodies import bookkeeping
from playground.sim.program import Instruction


def mark(blocks: list[list[Instruction]], address_lines: set[int]) -> None:
    """`address_lines` are the PTX lines that read the record's address from the parameters."""
    instructions = [each for block in blocks for each in block]
    users: dict[int, list[Instruction]] = {}
    waiting: list[int] = []
    for each in instructions:
        for number in each.operands:
            users.setdefault(number, []).append(each)
        if each.attributes["ptx_line"] in address_lines:
            waiting += each.results
        elif each.attributes.get("function") in ("pg_fail", "pg_emit", "pg_claim"):
            _mark_access(each)
    while waiting:
        for each in users.pop(waiting.pop(), ()):
            if each.function:
                waiting += each.results
            else:
                _mark_access(each)
    for block in blocks:
        for position, each in enumerate(block):
            if each.attributes.get("function") == "pg_fail" and _is_poll(each):
                block.insert(position, bookkeeping(each, "failing"))
                break
    polls = [any(_is_poll(each) for each in block) for block in blocks]
    for block in blocks:
        if block[-1].op == "branch" and any(polls[k] for k in block[-1].attributes["targets"]):
            block[-1].attributes["status"] = True


def _mark_access(instruction: Instruction) -> None:
    if "atomic" in instruction.attributes:
        instruction.attributes |= {"observed": False, "status": True}


def _is_poll(instruction: Instruction) -> bool:
    return "status" in instruction.attributes and instruction.attributes.get("atomic") == "load"
